// ResNet's first layers on 8-bit pixels: normalise, 7 x 7 convolution of stride 2, ReLU, and
// 3 x 3 max pooling of stride 2.
#pragma once
#include "stem.h"

namespace fusedet {

// `mean` and `deviation` have three values each, for levels from 0 to 1.
std::vector<__half> packResNetStem(const float* weights, int channels, const float* mean, const float* deviation);
// The weights come from packResNetStem, and the channels are a multiple of 16.
cudaError_t convolveAndPoolPixels(const Stem&, cudaStream_t);

}  // namespace fusedet
