// out = sigmoid(a) * b, for tensors of one shape.
#include <fusedet/elementwise.cuh>

namespace fusedet {
namespace {

struct Gate {
  explicit Gate(const Attributes&) {}
  __device__ float operator()(float a, float b) const { return __fdividef(b, 1.0f + __expf(-a)); }
};

struct SigmoidMul : Elementwise<Gate, 2, __half, float> {
  using Elementwise::Elementwise;

  // Also as convolutions store their results, since the zeros that pad those stay zeros.
  bool accepts(int position, Format format, Format first) const override {
    return (position == 0 && format == kFeatureMap) || Elementwise::accepts(position, format, first);
  }
};

const Declare<SigmoidMul> declared("SigmoidMul_TRT", "1", {}, R"(
    (a, b) => (out) { gate = Sigmoid (a)  out = Mul (b, gate) })");

}  // namespace
}  // namespace fusedet
