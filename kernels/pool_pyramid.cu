#include "pool_pyramid.h"

#include "common.cuh"

namespace fusedet {
namespace {

constexpr int kThreads = 256;
using Channels = Vector<__half2, 4>;

// The maximum over a line of `length` pixels, `stride` apart, around the one at `position`.
__device__ Channels maximumAround(const Channels* centre, int position, int length, int stride, int radius) {
  Channels best = *centre;
  for (int d = -min(radius, position); d <= min(radius, length - 1 - position); ++d) {
    const Channels other = centre[d * stride];
#pragma unroll
    for (int i = 0; i < 4; ++i) best.at[i] = __hmax2(best.at[i], other.at[i]);
  }
  return best;
}

// A block pools 8 channels of one image, along rows and then along columns.
__global__ void __launch_bounds__(kThreads) poolPyramidKernel(const PoolPyramid p) {
  const int pixels = p.height * p.width, channel = blockIdx.x * 8;
  const int64_t first = static_cast<int64_t>(blockIdx.y) * pixels;
  Channels* pooled = dynamicShared<Channels>();
  Channels* rows = pooled + pixels;
  for (int i = threadIdx.x; i < pixels; i += kThreads) {
    pooled[i] = load<Channels>(p.in + (first + i) * p.channels + channel);
  }
  for (int level = 0; level < 3; ++level) {
    __syncthreads();
    for (int i = threadIdx.x; i < pixels; i += kThreads) {
      rows[i] = maximumAround(pooled + i, i % p.width, p.width, 1, p.radius);
    }
    __syncthreads();
    for (int i = threadIdx.x; i < pixels; i += kThreads) {
      pooled[i] = maximumAround(rows + i, i / p.width, p.height, p.width, p.radius);
      store(p.out + ((first + i) * 3 + level) * p.channels + channel, pooled[i]);
    }
  }
}

}  // namespace

cudaError_t poolPyramid(const PoolPyramid& p, cudaStream_t stream) {
  const size_t sharedBytes = 2 * p.height * p.width * sizeof(Channels);
  return launch(poolPyramidKernel, dim3(p.channels / 8, p.batch), kThreads, sharedBytes, stream, p);
}

}  // namespace fusedet
