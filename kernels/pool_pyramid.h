// Three chained max pools of stride 1 over a channel-last tensor, their results concatenated.
#pragma once
#include <cuda_fp16.h>
#include <cuda_runtime.h>

namespace fusedet {

struct PoolPyramid {
  const __half* in;
  __half* out;               // 3 * channels a pixel
  int batch, height, width;  // at most 1,536 pixels, which shared memory holds twice
  int channels;              // a multiple of 8
  int radius;
};

cudaError_t poolPyramid(const PoolPyramid&, cudaStream_t);

}  // namespace fusedet
