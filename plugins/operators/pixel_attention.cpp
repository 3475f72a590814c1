#include <fusedet/operator.h>

#include "attention.h"

namespace fusedet {
namespace {

struct PixelAttention : FeatureMapOperator {
  explicit PixelAttention(const Attributes& a) : heads(a.integer("heads")), scale(a.number("scale")) {}

  std::vector<Extent> outputShape(int, int) const override {
    return {kBatch, {heads * kValueChannels}, {1, 2}, {1, 3}};
  }

  cudaError_t run(const Tensors& in, const Tensors& out, void*, cudaStream_t stream) const override {
    const int32_t* size = in[0].shape;
    require(size[1] == heads * (2 * kKeyChannels + kValueChannels), "each head needs 128 channels");
    return attend({in[0].as<__half>(), out[0].as<__half>(), size[0], size[2] * size[3], heads, scale}, stream);
  }

  int heads;
  float scale;
};

const Declare<PixelAttention> declared("PixelAttention_TRT", "1", {{"heads", Kind::kInt}, {"scale", Kind::kFloat}});

}  // namespace
}  // namespace fusedet
