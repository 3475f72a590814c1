#include "tiled_kernel.cuh"

fusedet::TiledKernel fusedet::pointwiseKernel(int channels, int rowTiles) {
  return findKernel<Form::kPointwise, 32, 64, 80, 128, 256>(channels, rowTiles);
}
