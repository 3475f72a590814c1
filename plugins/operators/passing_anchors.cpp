#include <fusedet/operator.h>

#include "passing_anchors.h"

namespace fusedet {
namespace {

struct PassingAnchorsOperator : Operator {
  explicit PassingAnchorsOperator(const Attributes&) {}
  std::vector<Extent> outputShape(int, int) const override { return {kBatch, {1, 2}, {1, 3}}; }
  Type outputType(int, Type) const override { return Type::kInt32; }

  bool accepts(int position, Format format, Format) const override {
    return format == (position == 0 ? kFeatureMap : position == 1 ? kFloats : kInts);
  }

  cudaError_t run(const Tensors& in, const Tensors& out, void*, cudaStream_t stream) const override {
    const int32_t* size = in[0].shape;
    return markPassingAnchors(
        {in[0].as<__half>(), in[1].as<float>(), out[0].as<int>(), size[0], size[2] * size[3], size[1]}, stream);
  }
};

const Declare<PassingAnchorsOperator> declared("PassingAnchors_TRT", "1");

}  // namespace
}  // namespace fusedet
