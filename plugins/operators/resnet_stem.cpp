#include "resnet_stem.h"

#include <fusedet/device_weights.h>
#include <fusedet/operator.h>

namespace fusedet {
namespace {

class ResNetStem : public FeatureMapOperator {
 public:
  explicit ResNetStem(const Attributes& a) : channels_(a.floats("bias").size()), bias_(a.floats("bias")) {
    const std::vector<float> weights = a.floats("weights"), mean = a.floats("mean"), deviation = a.floats("std");
    require(channels_ % 16 == 0 && weights.size() == channels_ * size_t{3 * 7 * 7},
            "it needs a multiple of 16 channels, each with a bias and 3 x 7 x 7 weights");
    require(mean.size() == 3 && deviation.size() == 3, "mean and std need 3 values each");
    weights_ = std::make_unique<DeviceWeights>(packResNetStem(weights.data(), channels_, mean.data(), deviation.data()));
  }

  std::vector<Extent> outputShape(int, int) const override { return {kBatch, {channels_}, {1, 1, 0, 3, 4}, {1, 2, 0, 3, 4}}; }

  Type outputType(int, Type) const override { return Type::kHalf; }

  bool accepts(int position, Format format, Format) const override { return format == (position == 0 ? kInts : kFeatureMap); }

  cudaError_t run(const Tensors& in, const Tensors& out, void*, cudaStream_t stream) const override {
    const int32_t* size = in[0].shape;
    return convolveAndPoolPixels({in[0].as<uint32_t>(), weights_->get<__half>(stream), bias_.get<float>(stream),
                                  out[0].as<__half>(), size[0], size[1], size[2], channels_},
                                 stream);
  }

 private:
  int channels_;
  DeviceWeights bias_;
  std::unique_ptr<DeviceWeights> weights_;
};

const Declare<ResNetStem> declared(
    "ResNetStem_TRT", "1", {{"mean", Kind::kFloats}, {"std", Kind::kFloats}, {"weights", Kind::kFloats}, {"bias", Kind::kFloats}});

}  // namespace
}  // namespace fusedet
