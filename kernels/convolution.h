// FP16 convolutions over channel-last tensors, with their neighbours folded in: the input is a
// concatenation of channel ranges, and the output gets bias, SiLU and a residual in that order.
#pragma once
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <vector>

namespace fusedet {

constexpr int kMaxSources = 8;

// A range of channels of a tensor. Its start, length and stride are multiples of 8.
struct ChannelRange {
  const __half* data;
  int pixelStride;
  int channels;
  bool upsampled;  // The tensor has half the height and width; 1 x 1 kernels only.
};

struct Convolution {
  ChannelRange sources[kMaxSources];
  ChannelRange residual;  // data is null where there is none
  const void* weights;    // as packed below
  const float* bias;      // padded with zeros to a multiple of 8
  __half* out;
  int batch, inHeight, inWidth, inChannels;
  int outHeight, outWidth, outChannels;  // outChannels is padded to a multiple of 8
  int kernel, stride;                    // 1 or 3, padded by kernel / 2
  bool silu;
};

// How the work is divided. It changes the speed, never the result.
struct Tiling {
  int pixelTiles;   // A warp computes 8 times this many pixels: 2, 4 or 8.
  int warpsAcross;  // This many of a block's 4 warps share pixels; the others share weights.
};

// Both take ONNX's [out, in, row, column] order.
std::vector<__half> packConvolution(const float* weights, int out, int in, int kernel);
std::vector<float> packDepthwise(const float* weights, int channels);

Tiling chooseTiling(const Convolution&);
cudaError_t convolve(const Convolution&, Tiling, cudaStream_t);
cudaError_t convolveDepthwise(const Convolution&, cudaStream_t);  // 3 x 3, stride 1

}  // namespace fusedet
