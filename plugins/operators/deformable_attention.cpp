#include "deformable_attention.h"

#include <fusedet/operator.h>

namespace fusedet {
namespace {

class DeformableAttentionOperator : public Operator {
  enum Input { kValues, kWeights, kGrid };

 public:
  static constexpr bool kTakesHalf = true;

  explicit DeformableAttentionOperator(const Attributes& a) : heads_(a.integer("heads")), channels_(a.integer("channels")) {
    const auto flat = a.ints("levels");
    require(!flat.empty() && flat.size() % 3 == 0 && flat.size() <= 3 * kMaxSampledLevels,
            "levels needs a height, a width and a number of points for each of 1 to 5 levels");
    require(*std::min_element(flat.begin(), flat.end()) > 0, "every value in levels must be positive");
    require(heads_ > 0 && channels_ > 0 && channels_ % kSampledChannels == 0,
            "heads must be positive, and channels a multiple of 8");
    for (size_t i = 0; i < flat.size(); i += 3) {
      levels_.push_back({flat[i], flat[i + 1], flat[i + 2]});
      cells_ += flat[i] * flat[i + 1], points_ += flat[i + 2];
    }
  }

  std::vector<Extent> outputShape(int, int) const override { return {kBatch, {1, 1, kGrid}, {heads_ * channels_}}; }

  bool accepts(int position, Format format, Format values) const override {
    if (position == kGrid) return format == kFloats;
    return format == values && (format == kFloats || format == Format{Type::kHalf, Layout::kLinear});
  }

  cudaError_t run(const Tensors& in, const Tensors& out, void*, cudaStream_t stream) const override {
    const int batch = in[kValues].shape[0], queries = in.at(kGrid).shape[1], rows = batch * heads_;
    require(hasShape(in[kValues], {batch, cells_, heads_, channels_}) && hasShape(in[kWeights], {rows, 1, queries, points_}) &&
                hasShape(in[kGrid], {rows, queries, points_, 2}),
            "the shapes of values, weights and grid must fit levels, heads and channels");
    return in[kValues].format == kFloats ? attend<float>(in, out[0], stream) : attend<__half>(in, out[0], stream);
  }

 private:
  static bool hasShape(const Tensor& tensor, std::initializer_list<int> shape) {
    return std::equal(tensor.shape, tensor.shape + tensor.rank, shape.begin(), shape.end());
  }

  template <typename T>
  cudaError_t attend(const Tensors& in, const Tensor& out, cudaStream_t stream) const {
    DeformableAttention<T> p{};
    p.values = in[kValues].as<T>(), p.weights = in[kWeights].as<T>(), p.grid = in[kGrid].as<float>(), p.out = out.as<T>();
    p.batch = in[kValues].shape[0], p.cells = cells_, p.queries = in[kGrid].shape[1], p.points = points_;
    p.heads = heads_, p.channels = channels_, p.levelCount = levels_.size();
    std::copy(levels_.begin(), levels_.end(), p.levels);
    return attendDeformably(p, stream);
  }

  std::vector<SampledLevel> levels_;
  int heads_, channels_, cells_ = 0, points_ = 0;
};

const Declare<DeformableAttentionOperator> declared(
    "DeformableAttention_TRT", "1", {{"levels", Kind::kInts}, {"heads", Kind::kInt}, {"channels", Kind::kInt}});

}  // namespace
}  // namespace fusedet
