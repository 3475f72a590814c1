// For the mutation test: a SigmoidMul that forgets to multiply.
#include <fusedet/elementwise.cuh>

namespace fusedet {
namespace {

struct SigmoidAlone {
  explicit SigmoidAlone(const Attributes&) {}
  __device__ float operator()(float a, float) const { return 1.0f / (1.0f + expf(-a)); }
};

struct Wrong : Elementwise<SigmoidAlone, 2, __half, float> {
  using Elementwise::Elementwise;
  bool accepts(int position, Format format, Format first) const override {
    return format == kFeatureMap || Elementwise::accepts(position, format, first);
  }
};

const Declare<Wrong> declared("SigmoidMul_TRT", "1");

}  // namespace
}  // namespace fusedet
