#include "tiled_kernel.cuh"

fusedet::TiledKernel fusedet::separableKernel(int channels, int rowTiles) {
  return findKernel<Form::kSeparable, 64, 80, 128, 256>(channels, rowTiles);
}
