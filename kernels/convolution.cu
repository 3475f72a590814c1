// An implicit matrix product on tensor cores, with weights as the A operand and pixels as B.
//
// The order of a sum's terms and of the output channels is free, so the weights are packed in the
// order that lets every lane load its fragments, and store its results, as whole vectors straight
// from global memory. The L1 cache does the sharing; the main loop has no barrier.
#include "convolution.h"

#include "common.cuh"

namespace fusedet {
namespace {

constexpr int kWarps = 4;
constexpr int kGroup = 8;          // channels in one 16-byte load
constexpr int kGroupsPerStep = 4;  // one for each lane of a quad

// A warp computes this many tiles of 16 output channels.
int channelTiles(int outChannels) {
  const int tiles = divideUp(outChannels, 16);
  if (tiles <= 5) return tiles;
  return tiles % 4 != 0 && tiles % 3 == 0 ? 3 : 4;
}

// The leading tiles whose results a lane stores as one vector. At most one tile is left over.
__host__ __device__ constexpr int joinedTiles(int tiles) { return tiles >= 4 ? 4 : tiles >= 2 ? 2 : 1; }

int stepCount(int inChannels, int kernel) {
  return divideUp(kernel * kernel * inChannels / kGroup, kGroupsPerStep);
}

struct Arguments {
  Convolution conv;
  Divisor byWidth, byHeight, byGroups, byBlocksAcross;
  int steps, pixels, warpsAcross, blocksAcross;
};

// Where one group of 8 terms is found, relative to a pixel.
struct alignas(16) Term {
  const char* data;
  int pixelBytes;
  uint32_t flag;  // 3 x 3: the tap's bit. 1 x 1: whether the source is upsampled.
};

template <bool Spatial>
__device__ Term findTerm(const Arguments& p, int index) {
  const Convolution& c = p.conv;
  const int tap = p.byGroups.divide(index);
  int channel = index * kGroup - tap * c.inChannels;
  ChannelRange source = c.sources[0];
#pragma unroll
  for (int s = 1; s < kMaxSources; ++s) {
    if (channel < source.channels) break;
    channel -= source.channels;
    source = c.sources[s];
  }
  // Terms past the last tap have zero weights: they read valid data (1 x 1) or nothing (3 x 3).
  const int shift = Spatial ? (tap / 3 - 1) * c.inWidth + tap % 3 - 1 : 0;
  const uint32_t flag = Spatial ? (tap < 9 ? 1u << tap : 0) : source.upsampled;
  return {reinterpret_cast<const char*>(source.data + shift * source.pixelStride + channel),
          source.pixelStride * 2, flag};
}

struct Pixel {
  int index;       // in the input
  uint32_t extra;  // 3 x 3: the taps inside the picture. 1 x 1: the index in an upsampled source.
};

template <bool Spatial>
__device__ __forceinline__ Pixel findPixel(const Arguments& p, int output) {
  const Convolution& c = p.conv;
  const int line = p.byWidth.divide(output);
  if (!Spatial) {
    const int x = output - line * c.outWidth;
    return {output, static_cast<uint32_t>((line >> 1) * (c.outWidth >> 1) + (x >> 1))};
  }
  const int image = p.byHeight.divide(line);
  const int x = (output - line * c.outWidth) * c.stride;
  const int y = (line - image * c.outHeight) * c.stride;
  const uint32_t columns = (x > 0 ? 1 : 0) | 2 | (x + 1 < c.inWidth ? 4 : 0);
  const uint32_t rows = (y > 0 ? 1 : 0) | 8 | (y + 1 < c.inHeight ? 64 : 0);
  return {(image * c.inHeight + y) * c.inWidth + x, columns * rows};
}

template <bool Spatial>
__device__ __forceinline__ uint4 loadTerm(const Term& term, const Pixel& pixel) {
  if (Spatial && !(pixel.extra & term.flag)) return make_uint4(0, 0, 0, 0);
  const int index = !Spatial && term.flag ? pixel.extra : pixel.index;
  return __ldg(reinterpret_cast<const uint4*>(term.data + static_cast<int64_t>(index) * term.pixelBytes));
}

// Finishes and stores `Count` tiles from `First` on: 2 * Count neighbouring channels a lane.
template <int First, int Count, int Tiles, int PixelTiles>
__device__ __forceinline__ void finish(const Arguments& p, const float (&sums)[Tiles][PixelTiles][4],
                                       int firstChannel, int firstPixel, int lane) {
  using Pairs = Vector<uint32_t, Count>;
  const Convolution& c = p.conv;
  const int channel = firstChannel + First * 16 + lane / 4 * 2 * Count;
  if (channel >= c.outChannels) return;
  float2 bias[Count];
#pragma unroll
  for (int t = 0; t < Count; ++t) bias[t] = load<float2>(c.bias + channel + 2 * t);
#pragma unroll
  for (int i = 0; i < PixelTiles; ++i) {
    const int64_t pixel = firstPixel + i * 8 + lane % 4 * 2;
    Pairs residual[2] = {};
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      if (c.residual.data && pixel + side < p.pixels) {
        residual[side] = load<Pairs>(c.residual.data + (pixel + side) * c.residual.pixelStride + channel);
      }
    }
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      Pairs result;
#pragma unroll
      for (int t = 0; t < Count; ++t) {
        float low = sums[First + t][i][side] + bias[t].x;
        float high = sums[First + t][i][side + 2] + bias[t].y;
        if (c.silu) low = silu(low), high = silu(high);
        result.at[t] = addHalves(packHalves(low, high), residual[side].at[t]);
      }
      if (pixel + side < p.pixels) store(c.out + (pixel + side) * c.outChannels + channel, result);
    }
  }
}

template <int Tiles, int PixelTiles, bool Spatial>
__global__ void __launch_bounds__(kWarps * 32) convolutionKernel(const Arguments p) {
  // One step more than is summed, since each step loads the next one's operands.
  Term* terms = dynamicShared<Term>();
  for (int i = threadIdx.x; i < (p.steps + 1) * kGroupsPerStep; i += kWarps * 32) {
    terms[i] = findTerm<Spatial>(p, i);
  }
  __syncthreads();

  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int blockDown = p.byBlocksAcross.divide(blockIdx.x);
  const int blockAcross = blockIdx.x - blockDown * p.blocksAcross;
  const int acrossShift = p.warpsAcross >> 1;  // log2 of 1, 2 or 4
  const int channelBlock = blockAcross * p.warpsAcross + (warp & (p.warpsAcross - 1));
  const int firstPixel = ((blockDown * kWarps + warp) >> acrossShift) * PixelTiles * 8;
  if (firstPixel >= p.pixels || channelBlock * Tiles * 16 >= p.conv.outChannels) return;

  const uint4* weights =
      static_cast<const uint4*>(p.conv.weights) + channelBlock * p.steps * Tiles * 64 + lane;
  uint4 weight[Tiles][2];
#pragma unroll
  for (int t = 0; t < 2 * Tiles; ++t) weight[t / 2][t % 2] = __ldg(weights + t * 32);

  terms += lane % 4;
  Pixel pixels[PixelTiles];
  uint4 next[PixelTiles];
#pragma unroll
  for (int i = 0; i < PixelTiles; ++i) {
    pixels[i] = findPixel<Spatial>(p, min(firstPixel + i * 8 + lane / 4, p.pixels - 1));
    next[i] = loadTerm<Spatial>(terms[0], pixels[i]);
  }

  float sums[Tiles][PixelTiles][4] = {};
#pragma unroll 2
  for (int step = 1; step <= p.steps; ++step) {
    const Term term = terms[step * kGroupsPerStep];
    uint4 values[PixelTiles];
#pragma unroll
    for (int i = 0; i < PixelTiles; ++i) {
      values[i] = next[i];
      next[i] = loadTerm<Spatial>(term, pixels[i]);
    }
    weights += Tiles * 64;
#pragma unroll
    for (int t = 0; t < Tiles; ++t) {
#pragma unroll
      for (int i = 0; i < PixelTiles; ++i) multiplyTiles(sums[t][i], weight[t][0], values[i].x, values[i].y);
      weight[t][0] = __ldg(weights + t * 64);
#pragma unroll
      for (int i = 0; i < PixelTiles; ++i) multiplyTiles(sums[t][i], weight[t][1], values[i].z, values[i].w);
      weight[t][1] = __ldg(weights + t * 64 + 32);
    }
  }

  constexpr int kJoined = joinedTiles(Tiles);
  finish<0, kJoined>(p, sums, channelBlock * Tiles * 16, firstPixel, lane);
  if constexpr (kJoined < Tiles) finish<kJoined, 1>(p, sums, channelBlock * Tiles * 16, firstPixel, lane);
}

using Kernel = void (*)(Arguments);

template <int Tiles, bool Spatial>
Kernel kernelFor(int pixelTiles) {
  if constexpr (Tiles <= 4) {  // More would not fit in the registers.
    if (pixelTiles == 8) return convolutionKernel<Tiles, 8, Spatial>;
  }
  if (pixelTiles == 4) return convolutionKernel<Tiles, 4, Spatial>;
  return pixelTiles == 2 ? convolutionKernel<Tiles, 2, Spatial> : nullptr;
}

template <bool Spatial>
Kernel kernelFor(int tiles, int pixelTiles) {
  switch (tiles) {
    case 1: return kernelFor<1, Spatial>(pixelTiles);
    case 2: return kernelFor<2, Spatial>(pixelTiles);
    case 3: return kernelFor<3, Spatial>(pixelTiles);
    case 4: return kernelFor<4, Spatial>(pixelTiles);
    default: return kernelFor<5, Spatial>(pixelTiles);
  }
}

}  // namespace

std::vector<__half> packConvolution(const float* weights, int out, int in, int kernel) {
  const int tiles = channelTiles(out), joined = joinedTiles(tiles);
  const int steps = stepCount(in, kernel), taps = kernel * kernel;
  const size_t fragments = static_cast<size_t>(divideUp(out, 16 * tiles)) * steps * tiles * 2;
  // The order is [channel block][step][tile][half of the step][lane][8 values], and one spare step.
  std::vector<__half> packed((fragments + tiles * 2) * 256, __float2half(0.0f));
  for (size_t i = 0; i < fragments * 256; ++i) {
    const int value = i % 8, lane = i / 8 % 32, half = i / 256 % 2, tile = i / 512 % tiles;
    const int step = i / 512 / tiles % steps, block = i / 512 / tiles / steps;
    const int first = tile < joined ? 0 : joined, count = tile < joined ? joined : 1;
    const int channel =
        (block * tiles + first) * 16 + lane / 4 * 2 * count + (tile - first) * 2 + value / 2 % 2;
    const int term = (step * kGroupsPerStep + lane % 4) * kGroup + half * 4 + value / 4 * 2 + value % 2;
    if (channel < out && term < taps * in) {
      packed[i] = __float2half(weights[(static_cast<size_t>(channel) * in + term % in) * taps + term / in]);
    }
  }
  return packed;
}

Tiling chooseTiling(const Convolution& c) {
  const int tiles = channelTiles(c.outChannels), across = divideUp(c.outChannels, 16 * tiles);
  const int64_t work = static_cast<int64_t>(c.batch) * c.outHeight * c.outWidth * across;
  const int warpsAcross = across % 2 == 0 ? 2 : 1;
  // Measured on an H100. Little work must be spread thinly, and large maps wait for memory.
  if (work < 24 * 1024) return {2, warpsAcross};
  if (work >= 128 * 1024) return {c.kernel == 1 || c.stride == 2 ? 2 : 4, warpsAcross};
  const bool longSums = tiles == 4 && c.kernel * c.kernel * c.inChannels >= 256;
  return {longSums && work >= 48 * 1024 ? 8 : 4, warpsAcross};
}

cudaError_t convolve(const Convolution& c, Tiling tiling, cudaStream_t stream) {
  const int tiles = channelTiles(c.outChannels);
  const Kernel kernel = c.kernel == 3 ? kernelFor<true>(tiles, tiling.pixelTiles)
                                      : kernelFor<false>(tiles, tiling.pixelTiles);
  if (!kernel) return cudaErrorInvalidValue;
  const int blocksAcross = divideUp(c.outChannels, 16 * tiles * tiling.warpsAcross);
  const Arguments p{c,
                    Divisor(c.outWidth),
                    Divisor(c.outHeight),
                    Divisor(c.inChannels / kGroup),
                    Divisor(blocksAcross),
                    stepCount(c.inChannels, c.kernel),
                    c.batch * c.outHeight * c.outWidth,
                    tiling.warpsAcross,
                    blocksAcross};
  const int blocksDown = divideUp(p.pixels, 8 * tiling.pixelTiles * kWarps / tiling.warpsAcross);
  const size_t sharedBytes = (p.steps + 1) * kGroupsPerStep * sizeof(Term);
  return launch(kernel, dim3(blocksDown * blocksAcross), kWarps * 32, sharedBytes, stream, p);
}

}  // namespace fusedet
