#include <fusedet/device_weights.h>

#include "../adapters/timing.h"
#include "conv_shape.h"
#include "tiled_convolution.h"

namespace fusedet {
namespace {

struct Choice {
  int32_t maxBatch;
  Tactic tactic;
};

// service/fusedet/ops/tiled_conv.py describes the attributes.
class TiledConv : public FeatureMapOperator, public Tunable {
 public:
  explicit TiledConv(const Attributes& a)
      : shape_(a), input_(static_cast<Input>(a.integer("before"))), channels_(a.integer("channels")),
        after_(a.integer("after")), reach_(a.integer("reach")) {
    const bool fitsInput = input_ == Input::kFeatures || (input_ == Input::kDepthwise && shape_.kernel == 1) ||
                           (input_ == Input::kPixels && shape_.stride == 2);
    require(fitsInput, "`before` does not suit this kernel and stride");
    require(channels_ > 0 && (after_ || channels_ == shape_.out[0]), "channels and out_shape disagree");
    require(reach_ <= 0 || shape_.kernel == 3, "only a 3 x 3 kernel takes a reach above 0");
    const std::vector<int32_t> values = a.ints("tactics");
    choices_.resize(values.size() * 4 / sizeof(Choice));
    require(!values.empty() && choices_.size() * sizeof(Choice) == values.size() * 4, "tactics come in rows of 8");
    std::memcpy(choices_.data(), values.data(), values.size() * 4);
    const TiledWeights weights = splitWeights(a.floats("weights"), a.floats("bias"));
    for (const Choice& each : choices_) {
      const int channels = each.tactic.channels;
      require(channels > 0 && channels % 16 == 0, "a tactic's channels must be a multiple of 16");
      if (!packed_.count(channels)) packed_[channels] = std::make_unique<DeviceWeights>(packTiled(weights, channels));
    }
    for (size_t i = 0; i < shape_.sources.size(); i += 4) neededAt_ = std::max(neededAt_, shape_.sources[i] + 1);
    neededAt_ = reach_ < 0 ? -1 : std::max(neededAt_, shape_.residual[0] + 1);
  }

  std::vector<Extent> outputShape(int, int) const override { return shape_.outputShape(); }
  Type outputType(int, Type) const override { return Type::kHalf; }

  bool accepts(int position, Format format, Format) const override {
    const bool isInts = position == neededAt_ || (position == 0 && input_ == Input::kPixels);
    return format == (isInts ? kInts : kFeatureMap);
  }

  cudaError_t run(const Tensors& in, const Tensors& out, void*, cudaStream_t stream) const override {
    for (const auto& each : packed_) each.second->get<void>(stream);  // None may be left for a graph's capture.
    size_t index = 0;
    while (index + 1 < choices_.size() && in[0].shape[0] > choices_[index].maxBatch) ++index;
    return runTactic(index, in, out, stream);
  }

  int tacticCount() const override { return choices_.size(); }

  cudaError_t runTactic(int index, const Tensors& in, const Tensors& out, cudaStream_t stream) const override {
    const Tactic& tactic = choices_[index].tactic;
    TiledConvolution layer{shape_.bind(in, out[0]), input_, nullptr, channels_, after_ > 0, after_ == 2, nullptr, 0};
    layer.conv.weights = packed_.at(tactic.channels)->get<void>(stream);
    if (reach_ >= 0) layer.needed = in.at(neededAt_).as<int32_t>(), layer.reach = reach_;
    if (input_ == Input::kPixels) {
      if (in[0].shape[1] != 4 * shape_.out[1] || in[0].shape[2] != 4 * shape_.out[2]) return cudaErrorInvalidValue;
      layer.pixels = in[0].as<uint32_t>();
      layer.conv.inHeight = in[0].shape[1] / 2, layer.conv.inWidth = in[0].shape[2] / 2;
    }
    return convolveTiled(layer, tactic, stream);
  }

 private:
  TiledWeights splitWeights(const std::vector<float>& weights, const std::vector<float>& bias) const {
    size_t weightsAt = 0, biasAt = 0;
    const auto take = [&](size_t out, size_t terms) {
      weightsAt += out * terms, biasAt += out;
      require(weightsAt <= weights.size() && biasAt <= bias.size(), "weights or bias have the wrong size");
      const float *weightsEnd = weights.data() + weightsAt, *biasEnd = bias.data() + biasAt;
      return Layer{{weightsEnd - out * terms, weightsEnd}, {biasEnd - out, biasEnd}};
    };
    const int in = shape_.inChannels, kernel = shape_.kernel;
    TiledWeights split{input_, in, kernel, take(input_ == Input::kFeatures ? 0 : in, input_ == Input::kPixels ? 27 : 9),
                       take(channels_, in * kernel * kernel), take(after_ ? shape_.out[0] : 0, channels_)};
    require(weightsAt == weights.size() && biasAt == bias.size(), "weights or bias have the wrong size");
    return split;
  }

  ConvShape shape_;
  Input input_;
  int channels_, after_, reach_, neededAt_ = 0;
  std::vector<Choice> choices_;
  std::map<int, std::unique_ptr<DeviceWeights>> packed_;  // by the channels of a block
};

const Declare<TiledConv> declared("TiledConv_TRT", "1",
                                  {{"sources", Kind::kInts},
                                   {"residual", Kind::kInts},
                                   {"out_shape", Kind::kInts},
                                   {"kernel", Kind::kInt},
                                   {"stride", Kind::kInt},
                                   {"silu", Kind::kInt},
                                   {"before", Kind::kInt},
                                   {"channels", Kind::kInt},
                                   {"after", Kind::kInt},
                                   {"reach", Kind::kInt},
                                   {"tactics", Kind::kInts},
                                   {"weights", Kind::kFloats},
                                   {"bias", Kind::kFloats}});

}  // namespace
}  // namespace fusedet
