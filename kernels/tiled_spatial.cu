#include "tiled_kernel.cuh"

fusedet::TiledKernel fusedet::spatialKernel(int channels, int rowTiles) {
  return findKernel<Form::kSpatial, 16, 32, 64, 128>(channels, rowTiles);
}
