// One matrix step covers a row of the window: 4 pixels of 4 bytes, the last of each with no weight.
#include "stem.h"

#include "common.cuh"

namespace fusedet {
namespace {

constexpr int kWarps = 4;
constexpr int kTiles = 4;  // of 8 pixels, loaded before any is used

// Two bytes as two halves: 0x6400 + n is the half 1024 + n, and 0xE400 is -1024.
__device__ __forceinline__ uint32_t widen(uint32_t pixel, uint32_t selector) {
  return addHalves(__byte_perm(pixel, 0x64646464, selector), 0xE400E400);
}

// A warp computes 16 channels of one output row.
__global__ void __launch_bounds__(kWarps * 32) stemKernel(const Stem p) {
  const int outHeight = (p.height + 1) / 2, outWidth = (p.width + 1) / 2;
  const int lane = threadIdx.x % 32, y = blockIdx.x * kWarps + threadIdx.x / 32;
  if (y >= outHeight) return;
  const int channel = blockIdx.y * 16 + lane / 4 * 2;
  const float2 bias = load<float2>(p.bias + min(channel, p.channels - 2));
  uint4 weights[3];
#pragma unroll
  for (int row = 0; row < 3; ++row) {
    weights[row] = load<uint4>(p.weights + ((blockIdx.y * 3 + row) * 32 + lane) * 8);
  }
  const int64_t image = blockIdx.z;
  const uint32_t* top = p.pixels + (image * p.height + 2 * y - 1) * p.width;
  __half* out = p.out + (image * outHeight + y) * outWidth * p.channels + channel;

  for (int left = 0; left < outWidth; left += 8 * kTiles) {
    uint32_t pixels[kTiles][3];
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const int x = 2 * (left + tile * 8 + lane / 4) - 1 + lane % 4;
#pragma unroll
      for (int row = 0; row < 3; ++row) {
        const bool inside = x >= 0 && x < p.width && 2 * y + row >= 1 && 2 * y + row <= p.height;
        pixels[tile][row] = inside ? __ldg(top + row * p.width + x) : 0;
      }
    }
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      float sum[4] = {};
#pragma unroll
      for (int row = 0; row < 3; ++row) {
        multiplyTiles(sum, weights[row], widen(pixels[tile][row], 0x4140), widen(pixels[tile][row], 0x4342));
      }
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        const int x = left + tile * 8 + lane % 4 * 2 + side;
        const float low = fmaf(sum[side], 1.0f / 255, bias.x), high = fmaf(sum[side + 2], 1.0f / 255, bias.y);
        const uint32_t result = packHalves(silu(low), silu(high));
        if (x < outWidth && channel < p.channels) store(out + x * p.channels, result);
      }
    }
  }
}

}  // namespace

std::vector<__half> packStem(const float* weights, int channels) {
  std::vector<__half> packed(divideUp(channels, 16) * 3 * 256, __float2half(0.0f));
  for (size_t i = 0; i < packed.size(); ++i) {
    const int value = i % 8, lane = i / 8 % 32, row = i / 256 % 3, tile = i / 768;
    const int channel = tile * 16 + lane / 4 * 2 + value / 2 % 2;
    const int column = lane % 4, colour = value / 4 * 2 + value % 2;
    if (channel < channels && column < 3 && colour < 3) {
      packed[i] = __float2half(weights[((channel * 3 + colour) * 3 + row) * 3 + column]);
    }
  }
  return packed;
}

cudaError_t convolvePixels(const Stem& p, cudaStream_t stream) {
  const dim3 grid(divideUp((p.height + 1) / 2, kWarps), divideUp(p.channels, 16), p.batch);
  return launch(stemKernel, grid, kWarps * 32, 0, stream, p);
}

}  // namespace fusedet
