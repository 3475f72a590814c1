#include "sigmoid_mul.h"

#include <fusedet/operator.h>

namespace fusedet {
namespace {

// out = sigmoid(a) * b, for tensors of one shape.
struct SigmoidMul : Operator {
  explicit SigmoidMul(const Attributes&) {}

  std::vector<Extent> outputShape(int, int rank) const override {
    std::vector<Extent> shape;
    for (int axis = 0; axis < rank; ++axis) shape.push_back({1, axis});
    return shape;
  }

  bool accepts(int position, Format format, Format first) const override {
    if (position > 0) return format == first;
    const bool real = format.type == Type::kFloat || format.type == Type::kHalf;
    return format == kFeatureMap || (real && format.layout == Layout::kLinear);
  }

  cudaError_t run(const Tensors& in, const Tensors& out, void*, cudaStream_t stream) const override {
    const int64_t count = in[0].storedValues();
    require(in[1].storedValues() == count, "the inputs differ in shape; use Sigmoid and Mul to broadcast");
    if (in[0].format.type == Type::kHalf) {
      return sigmoidMul(in[0].as<__half>(), in[1].as<__half>(), out[0].as<__half>(), count, stream);
    }
    return sigmoidMul(in[0].as<float>(), in[1].as<float>(), out[0].as<float>(), count, stream);
  }
};

const Declare<SigmoidMul> declared("SigmoidMul_TRT", "1");

}  // namespace
}  // namespace fusedet
