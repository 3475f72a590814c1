// Convolutions that stage tiles of pixels and weights in shared memory, for Ampere and later GPUs.
// One kernel can also compute the layer before it and the layer after it, whose tensors then never
// reach global memory.
#pragma once
#include <cstdint>

#include "convolution.h"

namespace fusedet {

// What the kernel makes its input from. Plans hold these numbers.
enum class Input : int32_t {
  kFeatures = 0,
  kDepthwise = 1,  // features, through a 3 x 3 depthwise convolution and SiLU; for 1 x 1 kernels
  kPixels = 2,     // packed 8-bit pixels, through the layer of stem.h; for 3 x 3 kernels at stride 2
};

// How the work is divided. At most it changes the order of a sum. Plans hold these in this order.
struct Tactic {
  int32_t channels;    // of the output, for a block: 16, 32, 64, 80, 128 or 256
  int32_t rowTiles;    // A warp computes 16 times this many pixels: 1 or 2.
  int32_t warpGroups;  // of four warps, in a block
  int32_t tileWidth;   // in pixels; a plain 1 x 1 kernel takes them in order, and ignores this
  int32_t depth;       // input channels in a stage: a power of two from 16 on
  int32_t stages;      // 2 to 5
  int32_t resident;    // whether all weights stay in shared memory, or come with each stage
};

// Weights in ONNX's order, and biases.
struct Layer {
  std::vector<float> weights, bias;
};

struct TiledWeights {
  Input input;
  int inChannels, kernel;
  Layer before, main, after;  // `after` is a 1 x 1 convolution, or empty
};

struct TiledConvolution {
  Convolution conv;  // It has the weights from `packTiled`, no bias, and the last layer's output.
  Input input;
  const uint32_t* pixels;  // for kPixels, at twice conv's inHeight and inWidth
  int mainChannels;        // the output channels of `main`
  bool hasAfter, afterSilu;
  // If given, only pixels within `reach` of a nonzero value are sure to be written. It has a value
  // for each output pixel. A plain 1 x 1 kernel takes a reach of 0 alone.
  const int32_t* needed;
  int reach;
};

std::vector<char> packTiled(const TiledWeights&, int blockChannels);

// Returns cudaErrorInvalidValue, and starts nothing, if the tactic fits neither the layer nor the GPU.
cudaError_t convolveTiled(const TiledConvolution&, const Tactic&, cudaStream_t);

}  // namespace fusedet
