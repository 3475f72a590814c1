// Multi-scale deformable attention. ops/deformable_attention.py describes the tensors.
#pragma once
#include <cuda_fp16.h>
#include <cuda_runtime.h>

namespace fusedet {

constexpr int kMaxSampledLevels = 5, kSampledChannels = 8;  // A thread sums that many channels.

struct SampledLevel {
  int height, width, points;
};

template <typename T>
struct DeformableAttention {
  const T *values, *weights;
  const float* grid;
  T* out;
  int batch, cells, queries, points, heads, channels, levelCount;
  SampledLevel levels[kMaxSampledLevels];
};

// For float and __half. The sums are FP32 either way.
template <typename T>
cudaError_t attendDeformably(const DeformableAttention<T>&, cudaStream_t);

}  // namespace fusedet
