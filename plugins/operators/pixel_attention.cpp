#include <fusedet/operator.h>

#include "attention.h"

namespace fusedet {
namespace {

struct PixelAttention : FeatureMapOperator {
  explicit PixelAttention(const Attributes& a) : heads(a.integer("heads")), scale(a.number("scale")) {}

  std::vector<Extent> outputShape(int, int) const override {
    return {kBatch, {heads * kPixelValueChannels}, {1, 2}, {1, 3}};
  }

  cudaError_t run(const Tensors& in, const Tensors& out, void*, cudaStream_t stream) const override {
    const int32_t* size = in[0].shape;
    require(size[1] == heads * kPixelHeadChannels, "each head needs 128 channels");
    const __half *queries = in[0].as<__half>(), *keys = queries + kKeyChannels, *values = keys + kKeyChannels;
    const int pixels = size[2] * size[3];
    return attendToPixels({queries, keys, values, out[0].as<__half>(), size[0], pixels, pixels, heads, scale}, stream);
  }

  int heads;
  float scale;
};

const Declare<PixelAttention> declared("PixelAttention_TRT", "1", {{"heads", Kind::kInt}, {"scale", Kind::kFloat}});

}  // namespace
}  // namespace fusedet
