#include <fusedet/operator.h>

#include "attention.h"

namespace fusedet {
namespace {

struct MultiHeadAttention : Operator {
  enum Input { kQueries, kKeys, kValues };
  static constexpr bool kTakesHalf = true;

  explicit MultiHeadAttention(const Attributes& a) : heads(a.integer("heads")), scale(a.number("scale")) {}

  bool accepts(int, Format format, Format) const override { return format == Format{Type::kHalf, Layout::kLinear}; }

  cudaError_t run(const Tensors& in, const Tensors& out, void*, cudaStream_t stream) const override {
    const Tensor &queries = in[kQueries], &keys = in.at(kKeys), &values = in.at(kValues);
    const auto fits = [&](const Tensor& tensor) {
      return tensor.rank == 3 && tensor.shape[0] == queries.shape[0] && tensor.shape[2] == heads * kKeyChannels;
    };
    require(fits(queries) && fits(keys) && values.hasShapeOf(keys),
            "each input must be [batch, tokens, 32 * heads], with as many values as keys");
    const Attention p{queries.as<__half>(), keys.as<__half>(), values.as<__half>(), out[0].as<__half>(),
                      queries.shape[0],     queries.shape[1],  keys.shape[1],       heads, scale};
    return attendToTokens(p, stream);
  }

  int heads;
  float scale;
};

const Declare<MultiHeadAttention> declared("MultiHeadAttention_TRT", "1", {{"heads", Kind::kInt}, {"scale", Kind::kFloat}});

}  // namespace
}  // namespace fusedet
