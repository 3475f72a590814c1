// A thread computes 8 channels of a few pixels in a column, so that their rows are loaded once.
#include "common.cuh"
#include "convolution.h"

namespace fusedet {
namespace {

constexpr int kThreads = 128;
constexpr int kRows = 4;
using Pairs = Vector<uint32_t, 4>;

struct Arguments {
  Convolution conv;
  Divisor byGroups, byWidth, byStrips;
  int strips, threads;
};

__global__ void __launch_bounds__(kThreads) depthwiseKernel(const Arguments p) {
  const Convolution& c = p.conv;
  const int thread = blockIdx.x * kThreads + threadIdx.x;
  if (thread >= p.threads) return;
  const int column = p.byGroups.divide(thread), channel = thread * 8 - column * c.inChannels;
  const int strip = p.byWidth.divide(column), x = column - strip * c.inWidth;
  const int image = p.byStrips.divide(strip), top = (strip - image * p.strips) * kRows;
  const int64_t pixel = (static_cast<int64_t>(image) * c.inHeight + top) * c.inWidth + x;

  ChannelRange source = c.sources[0];
  int sourceChannel = channel;
#pragma unroll
  for (int s = 1; s < kMaxSources; ++s) {
    if (sourceChannel < source.channels) break;
    sourceChannel -= source.channels;
    source = c.sources[s];
  }
  const __half* centre = source.data + pixel * source.pixelStride + sourceChannel;

  Pairs in[3][kRows + 2] = {};
#pragma unroll
  for (int dx = -1; dx <= 1; ++dx) {
#pragma unroll
    for (int dy = -1; dy <= kRows; ++dy) {
      if (x + dx >= 0 && x + dx < c.inWidth && top + dy >= 0 && top + dy < c.inHeight) {
        in[dx + 1][dy + 1] = load<Pairs>(centre + (dy * c.inWidth + dx) * source.pixelStride);
      }
    }
  }

  Pairs results[kRows];
#pragma unroll
  for (int pair = 0; pair < 4; ++pair) {
    const float2* weights = static_cast<const float2*>(c.weights) + pair * 9 * (c.inChannels / 8) + channel / 8;
    float2 sums[kRows];
#pragma unroll
    for (int row = 0; row < kRows; ++row) sums[row] = load<float2>(c.bias + channel + 2 * pair);
#pragma unroll
    for (int tap = 0; tap < 9; ++tap) {
      const float2 weight = __ldg(weights + tap * (c.inChannels / 8));
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const float2 value = unpackHalves(in[tap % 3][row + tap / 3].at[pair]);
        sums[row].x = fmaf(value.x, weight.x, sums[row].x);
        sums[row].y = fmaf(value.y, weight.y, sums[row].y);
      }
    }
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const float2 sum = sums[row];
      results[row].at[pair] = c.silu ? packHalves(silu(sum.x), silu(sum.y)) : packHalves(sum.x, sum.y);
    }
  }

#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    if (top + row >= c.inHeight) break;
    const int64_t here = pixel + row * c.inWidth;
    if (c.residual.data) {
      const Pairs residual = load<Pairs>(c.residual.data + here * c.residual.pixelStride + channel);
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        results[row].at[pair] = addHalves(results[row].at[pair], residual.at[pair]);
      }
    }
    store(c.out + here * c.outChannels + channel, results[row]);
  }
}

}  // namespace

std::vector<float> packDepthwise(const float* weights, int channels) {
  // [pair of a group][tap][group][2], so that neighbouring threads read neighbouring weights.
  std::vector<float> packed(channels * 9);
  for (int channel = 0; channel < channels; ++channel) {
    for (int tap = 0; tap < 9; ++tap) {
      const int line = channel % 8 / 2 * 9 + tap;
      packed[(line * (channels / 8) + channel / 8) * 2 + channel % 2] = weights[channel * 9 + tap];
    }
  }
  return packed;
}

cudaError_t convolveDepthwise(const Convolution& c, cudaStream_t stream) {
  const int groups = c.inChannels / 8, strips = divideUp(c.inHeight, kRows);
  const Arguments p{c, Divisor(groups), Divisor(c.inWidth), Divisor(strips), strips,
                    c.batch * strips * c.inWidth * groups};
  return launch(depthwiseKernel, dim3(divideUp(p.threads, kThreads)), kThreads, 0, stream, p);
}

}  // namespace fusedet
