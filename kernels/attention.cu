// A warp takes 16 queries through all keys, 16 at a time, with a running softmax. The matrix of
// weights is never stored.
#include "attention.h"

#include "common.cuh"

namespace fusedet {
namespace {

constexpr int kWarps = 4;
using Pairs = Vector<uint32_t, 4>;

// `HeadStride` is the distance between two heads in each input.
template <int ValueChannels, int HeadStride>
__global__ void __launch_bounds__(kWarps * 32) attentionKernel(const Attention p) {
  constexpr int kTiles = ValueChannels / 8;
  using Values = Vector<uint32_t, kTiles / 2>;
  const int row = threadIdx.x % 32 / 4, part = threadIdx.x % 4;
  const int firstQuery = (blockIdx.x * kWarps + threadIdx.x / 32) * 16;
  if (firstQuery >= p.queryCount) return;
  const int64_t image = blockIdx.z;
  const auto token = [&](const __half* tensor, int count, int index) {
    return tensor + (image * count * p.heads + blockIdx.y) * HeadStride + min(index, count - 1) * p.heads * HeadStride;
  };

  const Pairs upper = load<Pairs>(token(p.queries, p.queryCount, firstQuery + row) + part * 8);
  const Pairs lower = load<Pairs>(token(p.queries, p.queryCount, firstQuery + row + 8) + part * 8);
  const uint4 queries[2] = {make_uint4(upper.at[0], lower.at[0], upper.at[1], lower.at[1]),
                            make_uint4(upper.at[2], lower.at[2], upper.at[3], lower.at[3])};
  float mixed[kTiles][4] = {}, peak[2] = {-INFINITY, -INFINITY}, total[2] = {};

  for (int firstKey = 0; firstKey < p.keyCount; firstKey += 16) {
    float weights[2][4] = {};
    Values values[2][2];
#pragma unroll
    for (int tile = 0; tile < 2; ++tile) {
      const Pairs key = load<Pairs>(token(p.keys, p.keyCount, firstKey + tile * 8 + row) + part * 8);
      const int ownKey = firstKey + tile * 8 + part * 2;
      values[tile][0] = load<Values>(token(p.values, p.keyCount, ownKey) + row * kTiles);
      values[tile][1] = load<Values>(token(p.values, p.keyCount, ownKey + 1) + row * kTiles);
      multiplyTiles(weights[tile], queries[0], key.at[0], key.at[1]);
      multiplyTiles(weights[tile], queries[1], key.at[2], key.at[3]);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        weights[tile][i] = ownKey + i % 2 < p.keyCount ? weights[tile][i] * p.scale : -INFINITY;
      }
    }
#pragma unroll
    for (int q = 0; q < 2; ++q) {
      float highest = peak[q];
#pragma unroll
      for (int i = 0; i < 4; ++i) highest = fmaxf(highest, weights[i / 2][2 * q + i % 2]);
      highest = fmaxf(highest, __shfl_xor_sync(~0u, highest, 1));
      highest = fmaxf(highest, __shfl_xor_sync(~0u, highest, 2));
      const float decay = __expf(peak[q] - highest);
      peak[q] = highest;
      total[q] *= decay;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float& weight = weights[i / 2][2 * q + i % 2];
        weight = __expf(weight - highest);
        total[q] += weight;
      }
#pragma unroll
      for (int i = 0; i < 2 * kTiles; ++i) mixed[i / 2][2 * q + i % 2] *= decay;
    }
    const uint4 packed =
        make_uint4(packHalves(weights[0][0], weights[0][1]), packHalves(weights[0][2], weights[0][3]),
                   packHalves(weights[1][0], weights[1][1]), packHalves(weights[1][2], weights[1][3]));
#pragma unroll
    for (int c = 0; c < kTiles; ++c) {  // Tile c holds channel c of each group of kTiles.
      const uint32_t selector = c % 2 ? 0x7632 : 0x5410;
      multiplyTiles(mixed[c], packed, __byte_perm(values[0][0].at[c / 2], values[0][1].at[c / 2], selector),
                    __byte_perm(values[1][0].at[c / 2], values[1][1].at[c / 2], selector));
    }
  }

#pragma unroll
  for (int q = 0; q < 2; ++q) {
    total[q] += __shfl_xor_sync(~0u, total[q], 1);
    total[q] += __shfl_xor_sync(~0u, total[q], 2);
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int query = firstQuery + row + i / 2 * 8;
    if (query >= p.queryCount) break;
    const float share = 1.0f / total[i / 2];
    Values result;
#pragma unroll
    for (int c = 0; c < kTiles / 2; ++c) result.at[c] = packHalves(mixed[2 * c][i] * share, mixed[2 * c + 1][i] * share);
    __half* out = p.out + ((image * p.queryCount + query) * p.heads + blockIdx.y) * ValueChannels;
    store(out + (part * 2 + i % 2) * kTiles, result);
  }
}

template <int ValueChannels, int HeadStride>
cudaError_t attend(const Attention& p, cudaStream_t stream) {
  const dim3 grid(divideUp(p.queryCount, 16 * kWarps), p.heads, p.batch);
  return launch(attentionKernel<ValueChannels, HeadStride>, grid, kWarps * 32, 0, stream, p);
}

}  // namespace

cudaError_t attendToTokens(const Attention& p, cudaStream_t stream) { return attend<kKeyChannels, kKeyChannels>(p, stream); }

cudaError_t attendToPixels(const Attention& p, cudaStream_t stream) {
  return attend<kPixelValueChannels, kPixelHeadChannels>(p, stream);
}

}  // namespace fusedet
