// A warp takes 16 channels of a few pooled rows from left to right, so the convolution's own result
// is never stored. One matrix step covers half a row of the window: 4 pixels of 4 bytes.
//
// The weights hold the normalisation. The padding is zero after it, so the mean cannot go into the
// bias. A pixel's fourth byte says whether it is inside the image, and carries the mean instead.
#include "resnet_stem.h"

#include "common.cuh"

namespace fusedet {
namespace {

constexpr int kWarps = 4, kWindow = 7, kSteps = 2 * kWindow;
constexpr int kPooledRows = 4, kRows = 2 * kPooledRows + 1, kPixelRows = 2 * (kRows - 1) + kWindow;
// Bytes count from the middle level, which halves the effect of rounding the weights.
constexpr int kMiddle = 128;
constexpr uint32_t kOutside = kMiddle * 0x01010101u, kInside = 0xFF000000;

// Two bytes less kMiddle, as two halves: 0x6400 + n is the half 1024 + n, and 0xE480 is -1152.
__device__ __forceinline__ uint32_t centre(uint32_t pixel, uint32_t selector) {
  return addHalves(__byte_perm(pixel, 0x64646464, selector), 0xE480E480);
}

__global__ void __launch_bounds__(kWarps * 32) resNetStemKernel(const Stem p) {
  const int lane = threadIdx.x % 32, part = lane % 4, group = blockIdx.y * kWarps + threadIdx.x / 32;
  if (group * 16 >= p.channels) return;
  const int height = (p.height + 1) / 2, width = (p.width + 1) / 2;
  const int pooledHeight = (height + 1) / 2, pooledWidth = (width + 1) / 2;
  const int pooledTop = blockIdx.x * kPooledRows, top = 2 * pooledTop - 1, pixelTop = 2 * top - kWindow / 2;
  const int channel = group * 16 + lane / 4 * 2;
  const float2 bias = load<float2>(p.bias + channel);
  uint4 weights[kSteps];
#pragma unroll
  for (int step = 0; step < kSteps; ++step) weights[step] = load<uint4>(p.weights + ((group * kSteps + step) * 32 + lane) * 8);
  const int64_t image = blockIdx.z;
  const uint32_t* pixels = p.pixels + image * p.height * p.width;
  __half* out = p.out + (image * pooledHeight + pooledTop) * pooledWidth * p.channels + channel;

  uint32_t carried[kPooledRows] = {};  // the right column of the tile before
  for (int left = 0; left < width; left += 8) {
    float sums[kRows][4] = {};
#pragma unroll
    for (int i = 0; i < 2 * kPixelRows; ++i) {
      const int y = pixelTop + i / 2, x = 2 * (left + lane / 4) - kWindow / 2 + i % 2 * 4 + part;
      const bool inside = x >= 0 && x < p.width && y >= 0 && y < p.height;
      const uint32_t pixel = inside ? __ldg(pixels + y * p.width + x) | kInside : kOutside;
      const uint32_t low = centre(pixel, 0x4140), high = centre(pixel, 0x4342);
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        if (const int step = i - 4 * row; step >= 0 && step < kSteps) multiplyTiles(sums[row], weights[step], low, high);
      }
    }
#pragma unroll
    for (int pooled = 0; pooled < kPooledRows; ++pooled) {
      float peaks[4] = {};  // Starting from zero is the ReLU.
#pragma unroll
      for (int i = 0; i < 12; ++i) {
        const int row = 2 * pooled + i / 4, value = i % 4;
        if (top + row >= 0 && top + row < height && left + 2 * part + value % 2 < width) {
          peaks[value] = fmaxf(peaks[value], fmaf(sums[row][value], 1.0f / 255, value < 2 ? bias.x : bias.y));
        }
      }
      // A thread has two columns, and the one before them is its left neighbour's.
      const uint32_t right = packHalves(peaks[1], peaks[3]);
      const float2 before = unpackHalves(__shfl_sync(~0u, part == 3 ? carried[pooled] : right, lane - part + (part + 3) % 4));
      carried[pooled] = right;
      if (const int x = left / 2 + part; x < pooledWidth && pooledTop + pooled < pooledHeight) {
        store(out + (pooled * pooledWidth + x) * p.channels,
              packHalves(fmaxf(before.x, fmaxf(peaks[0], peaks[1])), fmaxf(before.y, fmaxf(peaks[2], peaks[3]))));
      }
    }
  }
}

}  // namespace

std::vector<__half> packResNetStem(const float* weights, int channels, const float* mean, const float* deviation) {
  std::vector<__half> packed(channels / 16 * kSteps * 256, __float2half(0.0f));
  for (size_t i = 0; i < packed.size(); ++i) {
    const int value = i % 8, lane = i / 8 % 32, step = i / 256 % kSteps, group = i / 256 / kSteps;
    const int channel = group * 16 + lane / 4 * 2 + value / 2 % 2;
    const int row = step / 2, column = step % 2 * 4 + lane % 4, byte = value / 4 * 2 + value % 2;
    if (column == kWindow) continue;
    const auto weight = [&](int colour) {
      return weights[((channel * 3 + colour) * kWindow + row) * kWindow + column] / deviation[colour];
    };
    float ofInside = 0;
    for (int colour = 0; colour < 3; ++colour) ofInside += weight(colour) * (kMiddle - 255 * mean[colour]) / (255 - kMiddle);
    packed[i] = __float2half(byte < 3 ? weight(byte) : ofInside);
  }
  return packed;
}

cudaError_t convolveAndPoolPixels(const Stem& p, cudaStream_t stream) {
  const dim3 grid(divideUp(p.height, 4 * kPooledRows), divideUp(p.channels, 16 * kWarps), p.batch);
  return launch(resNetStemKernel, grid, kWarps * 32, 0, stream, p);
}

}  // namespace fusedet
