// Self-attention among the pixels of a channel-last feature map.
#pragma once
#include <cuda_fp16.h>
#include <cuda_runtime.h>

namespace fusedet {

constexpr int kKeyChannels = 32, kValueChannels = 64;

struct Attention {
  const __half* in;  // for each pixel and head: query, key, value
  __half* out;       // for each pixel and head: the mixed values
  int batch, pixels, heads;
  float scale;
};

cudaError_t attend(const Attention&, cudaStream_t);

}  // namespace fusedet
