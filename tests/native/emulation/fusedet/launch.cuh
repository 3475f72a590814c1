// plugins/include/fusedet/launch.cuh for the CPU.
#pragma once
#include <cuda_runtime.h>

namespace fusedet {

inline uint4 sharedMemory[227 * 1024 / sizeof(uint4)];  // Hopper's, for a kernel that asks for it

template <typename Arguments>
cudaError_t launch(void (*kernel)(Arguments), dim3 grid, int threads, size_t sharedBytes, cudaStream_t,
                   const Arguments& arguments) {
  if (sharedBytes > 48 * 1024) return cudaErrorInvalidValue;
  emulation::runGrid(grid, threads, [&] { kernel(arguments); });
  return cudaSuccess;
}

}  // namespace fusedet
