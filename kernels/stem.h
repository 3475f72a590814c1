// A network's first layer on 8-bit pixels: divide by 255, 3 x 3 convolution of stride 2, SiLU.
#pragma once
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <vector>

namespace fusedet {

struct Stem {
  const uint32_t* pixels;  // [batch, height, width]; red is the lowest byte
  const __half* weights;   // from packStem
  const float* bias;
  __half* out;  // channel-last
  int batch, height, width;
  int channels;  // a multiple of 8
};

std::vector<__half> packStem(const float* weights, int channels);
cudaError_t convolvePixels(const Stem&, cudaStream_t);

}  // namespace fusedet
