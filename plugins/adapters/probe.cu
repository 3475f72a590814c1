// Lets fusedet ask whether this library can run on the present GPU and driver, before TensorRT does.
#include "host.h"

namespace {
__global__ void nothing() {}
}  // namespace

// Returns the error's text, or null.
FUSEDET_EXPORT const char* fusedetProbe() {
  cudaFuncAttributes attributes;
  const cudaError_t status = cudaFuncGetAttributes(&attributes, nothing);
  cudaGetLastError();  // or the next launch would report it
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}
