#include "tiled_kernel.cuh"

fusedet::TiledKernel fusedet::stemKernel(int channels, int rowTiles) {
  return findKernel<Form::kStem, 32, 64>(channels, rowTiles);
}
