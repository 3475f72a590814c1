#include <fusedet/device_weights.h>
#include <fusedet/operator.h>

#include "stem.h"

namespace fusedet {
namespace {

class PixelStem : public FeatureMapOperator {
 public:
  explicit PixelStem(const Attributes& a) : shape_(a.ints("out_shape")), bias_(a.floats("bias")) {
    const std::vector<float> weights = a.floats("weights");
    require(shape_.size() == 3 && shape_[0] % 8 == 0, "out_shape needs 3 values, the first a multiple of 8");
    const size_t channels = shape_[0];
    require(weights.size() == channels * 27 && a.floats("bias").size() == channels,
            "weights or bias have the wrong size");
    weights_ = std::make_unique<DeviceWeights>(packStem(weights.data(), channels));
  }

  std::vector<Extent> outputShape(int, int) const override {
    return {kBatch, {shape_[0]}, {shape_[1]}, {shape_[2]}};
  }

  Type outputType(int, Type) const override { return Type::kHalf; }

  bool accepts(int position, Format format, Format) const override {
    return format == (position == 0 ? kInts : kFeatureMap);
  }

  cudaError_t run(const Tensors& in, const Tensors& out, void*, cudaStream_t stream) const override {
    const int32_t* size = in[0].shape;
    return convolvePixels({in[0].as<uint32_t>(), weights_->get<__half>(stream), bias_.get<float>(stream),
                           out[0].as<__half>(), size[0], size[1], size[2], shape_[0]},
                          stream);
  }

 private:
  std::vector<int32_t> shape_;
  DeviceWeights bias_;
  std::unique_ptr<DeviceWeights> weights_;
};

const Declare<PixelStem> declared("PixelStem_TRT", "1",
                                  {{"out_shape", Kind::kInts}, {"weights", Kind::kFloats}, {"bias", Kind::kFloats}});

}  // namespace
}  // namespace fusedet
