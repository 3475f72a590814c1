#include <fusedet/device_weights.h>
#include <fusedet/operator.h>

#include "convolution.h"

namespace fusedet {
namespace {

// service/fusedet/ops/fused_conv.py describes the attributes.
class FusedConv : public FeatureMapOperator {
 public:
  explicit FusedConv(const Attributes& a)
      : sources_(a.ints("sources")), residual_(a.ints("residual")), shape_(a.ints("out_shape")),
        kernel_(a.integer("kernel")), stride_(a.integer("stride")),
        depthwise_(a.integer("depthwise")), silu_(a.integer("silu")) {
    require(shape_.size() == 3 && residual_.size() == 2, "out_shape needs 3 values and residual 2");
    require(sources_.size() % 4 == 0 && !sources_.empty() && sources_.size() <= 4 * kMaxSources,
            "sources needs 4 values for each of 1 to 8 sources");
    require(kernel_ == 3 || (kernel_ == 1 && stride_ == 1 && !depthwise_), "unsupported kernel or stride");
    for (size_t i = 0; i < sources_.size(); i += 4) {
      require(sources_[i + 1] % 8 == 0 && sources_[i + 2] % 8 == 0, "channel ranges must be multiples of 8");
      inChannels_ += sources_[i + 2];
    }
    const std::vector<float> weights = a.floats("weights");
    std::vector<float> bias = a.floats("bias");
    const size_t out = shape_[0], perChannel = kernel_ * kernel_ * (depthwise_ ? 1 : inChannels_);
    require(weights.size() == out * perChannel && bias.size() == out, "weights or bias have the wrong size");
    bias.resize(paddedChannels(out));
    bias_ = std::make_unique<DeviceWeights>(bias);
    weights_ = depthwise_
                   ? std::make_unique<DeviceWeights>(packDepthwise(weights.data(), out))
                   : std::make_unique<DeviceWeights>(packConvolution(weights.data(), out, inChannels_, kernel_));
  }

  std::vector<Extent> outputShape(int, int) const override {
    return {kBatch, {shape_[0]}, {shape_[1]}, {shape_[2]}};
  }

  cudaError_t run(const Tensors& in, const Tensors& out, void*, cudaStream_t stream) const override {
    const auto range = [&in](int input, int start, int channels, bool upsampled) {
      const Tensor& tensor = in.at(input);
      return ChannelRange{tensor.as<__half>() + start, paddedChannels(tensor.shape[1]), channels, upsampled};
    };
    Convolution c{};
    for (size_t i = 0; i < sources_.size(); i += 4) {
      c.sources[i / 4] = range(sources_[i], sources_[i + 1], sources_[i + 2], sources_[i + 3]);
    }
    if (residual_[0] >= 0) c.residual = range(residual_[0], residual_[1], shape_[0], false);
    c.weights = weights_->get<void>(stream);
    c.bias = bias_->get<float>(stream);
    c.out = out[0].as<__half>();
    const Tensor& first = in.at(sources_[0]);
    const int scale = c.sources[0].upsampled ? 2 : 1;
    c.batch = first.shape[0];
    c.inChannels = inChannels_, c.inHeight = first.shape[2] * scale, c.inWidth = first.shape[3] * scale;
    c.outChannels = paddedChannels(shape_[0]), c.outHeight = shape_[1], c.outWidth = shape_[2];
    c.kernel = kernel_, c.stride = stride_, c.silu = silu_;
    return depthwise_ ? convolveDepthwise(c, stream) : convolve(c, chooseTiling(c), stream);
  }

 private:
  std::vector<int32_t> sources_, residual_, shape_;
  int kernel_, stride_, inChannels_ = 0;
  bool depthwise_, silu_;
  std::unique_ptr<DeviceWeights> weights_, bias_;
};

const Declare<FusedConv> declared("FusedConv_TRT", "1",
                                  {{"sources", Kind::kInts},
                                   {"residual", Kind::kInts},
                                   {"out_shape", Kind::kInts},
                                   {"kernel", Kind::kInt},
                                   {"stride", Kind::kInt},
                                   {"depthwise", Kind::kInt},
                                   {"silu", Kind::kInt},
                                   {"weights", Kind::kFloats},
                                   {"bias", Kind::kFloats}});

}  // namespace
}  // namespace fusedet
