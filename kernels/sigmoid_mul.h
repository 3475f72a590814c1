#pragma once
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>

namespace fusedet {

// out = sigmoid(a) * b over `count` values. Any length and alignment; a and b may be one tensor.
cudaError_t sigmoidMul(const float* a, const float* b, float* out, int64_t count, cudaStream_t);
cudaError_t sigmoidMul(const __half* a, const __half* b, __half* out, int64_t count, cudaStream_t);

}  // namespace fusedet
