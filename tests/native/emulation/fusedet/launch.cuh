// plugins/include/fusedet/launch.cuh for the CPU.
#pragma once
#include <cuda_runtime.h>

namespace fusedet {

inline uint4 sharedMemory[48 * 1024 / sizeof(uint4)];

template <typename Arguments>
cudaError_t launch(void (*kernel)(Arguments), dim3 grid, int threads, size_t sharedBytes, cudaStream_t,
                   const Arguments& arguments) {
  if (sharedBytes > sizeof sharedMemory) return cudaErrorInvalidValue;
  emulation::runGrid(grid, threads, [&] { kernel(arguments); });
  return cudaSuccess;
}

}  // namespace fusedet
