#include <fusedet/device_weights.h>

#include "conv_shape.h"

namespace fusedet {
namespace {

class FusedConv : public FeatureMapOperator {
 public:
  explicit FusedConv(const Attributes& a) : shape_(a), depthwise_(a.integer("depthwise")) {
    const int kernel = shape_.kernel, in = shape_.inChannels;
    require(kernel == 3 || !depthwise_, "unsupported kernel or stride");
    const std::vector<float> weights = a.floats("weights");
    std::vector<float> bias = a.floats("bias");
    const size_t out = shape_.out[0], perChannel = kernel * kernel * (depthwise_ ? 1 : in);
    require(weights.size() == out * perChannel && bias.size() == out, "weights or bias have the wrong size");
    bias.resize(paddedChannels(out));
    bias_ = std::make_unique<DeviceWeights>(bias);
    weights_ = depthwise_ ? std::make_unique<DeviceWeights>(packDepthwise(weights.data(), out))
                          : std::make_unique<DeviceWeights>(packConvolution(weights.data(), out, in, kernel));
  }

  std::vector<Extent> outputShape(int, int) const override { return shape_.outputShape(); }

  cudaError_t run(const Tensors& in, const Tensors& out, void*, cudaStream_t stream) const override {
    Convolution c = shape_.bind(in, out[0]);
    c.weights = weights_->get<void>(stream);
    c.bias = bias_->get<float>(stream);
    return depthwise_ ? convolveDepthwise(c, stream) : convolve(c, chooseTiling(c), stream);
  }

 private:
  ConvShape shape_;
  bool depthwise_;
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
