// Four lanes share an anchor, so that a warp reads whole sectors.
#include "passing_anchors.h"

#include "common.cuh"

namespace fusedet {
namespace {

constexpr int kThreads = 256;
constexpr float kMargin = 1e-6f;  // The head compares again, and may round differently.

__global__ void __launch_bounds__(kThreads) passingAnchorsKernel(const PassingAnchors p) {
  const int index = (blockIdx.x * kThreads + threadIdx.x) / 4, part = threadIdx.x % 4;
  const int64_t anchor = static_cast<int64_t>(blockIdx.y) * p.anchors + min(index, p.anchors - 1);
  float best = -INFINITY;
#pragma unroll 3
  for (int first = part * 8; first < p.classes; first += 32) {
    const auto logits = load<Vector<__half, 8>>(p.logits + anchor * divideUp(p.classes, 8) * 8 + first);
#pragma unroll
    for (int i = 0; i < 8; ++i) best = first + i < p.classes ? fmaxf(best, __half2float(logits.at[i])) : best;
  }
  best = fmaxf(best, __shfl_xor_sync(~0u, best, 1));
  best = fmaxf(best, __shfl_xor_sync(~0u, best, 2));
  if (part == 0 && index < p.anchors) p.out[anchor] = sigmoid(best) + kMargin > p.conf[blockIdx.y];
}

}  // namespace

cudaError_t markPassingAnchors(const PassingAnchors& p, cudaStream_t stream) {
  return launch(passingAnchorsKernel, dim3(divideUp(4 * p.anchors, kThreads), p.batch), kThreads, 0, stream, p);
}

}  // namespace fusedet
