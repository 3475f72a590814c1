// For the mutation test: a SigmoidMul that forgets to multiply.
#include "common.cuh"
#include "sigmoid_mul.h"

namespace fusedet {

template <typename T>
__global__ void sigmoidAlone(const T* a, T* out, int64_t count) {
  const int64_t i = blockIdx.x * 256ll + threadIdx.x;
  if (i < count) out[i] = sigmoid(a[i]);
}

cudaError_t sigmoidMul(const float* a, const float*, float* out, int64_t count, cudaStream_t stream) {
  sigmoidAlone<<<count / 256 + 1, 256, 0, stream>>>(a, out, count);
  return cudaGetLastError();
}

cudaError_t sigmoidMul(const __half* a, const __half*, __half* out, int64_t count, cudaStream_t stream) {
  sigmoidAlone<<<count / 256 + 1, 256, 0, stream>>>(a, out, count);
  return cudaGetLastError();
}

}  // namespace fusedet
