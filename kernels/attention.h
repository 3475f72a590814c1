// Scaled dot-product attention with several heads.
#pragma once
#include <cuda_fp16.h>
#include <cuda_runtime.h>

namespace fusedet {

constexpr int kKeyChannels = 32, kPixelValueChannels = 64;
constexpr int kPixelHeadChannels = 2 * kKeyChannels + kPixelValueChannels;

// Each tensor is [batch, tokens, heads, channels].
struct Attention {
  const __half *queries, *keys, *values;
  __half* out;
  int batch, queryCount, keyCount, heads;
  float scale;
};

// For three separate inputs, each with kKeyChannels for a head.
cudaError_t attendToTokens(const Attention&, cudaStream_t);
// For inputs that point into one feature map, where a head has a query, a key and a value in turn.
cudaError_t attendToPixels(const Attention&, cudaStream_t);

}  // namespace fusedet
