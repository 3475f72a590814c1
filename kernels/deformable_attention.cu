#include "deformable_attention.h"

#include <fusedet/launch.cuh>

#include "common.cuh"

namespace fusedet {
namespace {

constexpr int kThreads = 128;

// Grid: threads over an image's output in x, and an image in y. Neighbouring threads read
// neighbouring channels of the same cells.
template <typename T>
__global__ void __launch_bounds__(kThreads) deformableAttentionKernel(const DeformableAttention<T> p) {
  using Channels = Vector<T, kSampledChannels>;
  const int rowSize = p.heads * p.channels, first = (blockIdx.x * kThreads + threadIdx.x) * kSampledChannels;
  const int query = first / rowSize, column = first % rowSize;
  if (query >= p.queries) return;
  const int64_t image = blockIdx.y;
  int64_t point = ((image * p.heads + column / p.channels) * p.queries + query) * p.points;
  const T* cells = p.values + image * p.cells * rowSize + column;
  float sums[kSampledChannels] = {};

#pragma unroll
  for (int index = 0; index < kMaxSampledLevels; ++index) {
    if (index == p.levelCount) break;
    const SampledLevel level = p.levels[index];
    for (const int64_t end = point + level.points; point < end; ++point) {
      const float2 place = load<float2>(p.grid + 2 * point);
      const float x = ((place.x + 1) * level.width - 1) / 2, y = ((place.y + 1) * level.height - 1) / 2;
      if (!(x > -1 && x < level.width && y > -1 && y < level.height)) continue;  // also for NaN
      const float left = floorf(x), top = floorf(y), weight = static_cast<float>(p.weights[point]);
#pragma unroll
      for (int corner = 0; corner < 4; ++corner) {
        const int cellX = static_cast<int>(left) + corner % 2, cellY = static_cast<int>(top) + corner / 2;
        if (cellX < 0 || cellX >= level.width || cellY < 0 || cellY >= level.height) continue;
        const float share = weight * (1 - fabsf(x - cellX)) * (1 - fabsf(y - cellY));
        const Channels values = load<Channels>(cells + (cellY * level.width + cellX) * rowSize);
#pragma unroll
        for (int c = 0; c < kSampledChannels; ++c) sums[c] += share * static_cast<float>(values.at[c]);
      }
    }
    cells += level.height * level.width * rowSize;
  }

  Channels result;
#pragma unroll
  for (int c = 0; c < kSampledChannels; ++c) result.at[c] = static_cast<T>(sums[c]);
  store(p.out + image * p.queries * rowSize + first, result);
}

}  // namespace

template <typename T>
cudaError_t attendDeformably(const DeformableAttention<T>& p, cudaStream_t stream) {
  const int threads = p.queries * p.heads * p.channels / kSampledChannels;
  return launch(deformableAttentionKernel<T>, dim3(divideUp(threads, kThreads), p.batch), kThreads, 0, stream, p);
}

template cudaError_t attendDeformably(const DeformableAttention<float>&, cudaStream_t);
template cudaError_t attendDeformably(const DeformableAttention<__half>&, cudaStream_t);

}  // namespace fusedet
