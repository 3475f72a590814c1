// Included with angle brackets, so that an emulation can stand in for it where there is no GPU.
#pragma once
#include <cuda_runtime.h>

namespace fusedet {

// An empty grid does nothing, where CUDA would fail.
template <typename Arguments>
cudaError_t launch(void (*kernel)(Arguments), dim3 grid, int threads, size_t sharedBytes,
                   cudaStream_t stream, const Arguments& arguments) {
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return cudaSuccess;
  kernel<<<grid, threads, sharedBytes, stream>>>(arguments);
  return cudaGetLastError();
}

}  // namespace fusedet
