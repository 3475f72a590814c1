#include "pool_pyramid.h"

#include <fusedet/operator.h>

namespace fusedet {
namespace {

struct PoolPyramidOperator : Operator {
  explicit PoolPyramidOperator(const Attributes& a) : radius(a.integer("kernel") / 2) {}

  std::vector<Extent> outputShape(int, int) const override { return {kBatch, {3, 1}, {1, 2}, {1, 3}}; }

  cudaError_t run(const Tensors& in, const Tensors& out, void*, cudaStream_t stream) const override {
    const int32_t* size = in[0].shape;
    require(size[1] % 8 == 0, "the channels must be a multiple of 8");
    return poolPyramid({in[0].as<__half>(), out[0].as<__half>(), size[0], size[2], size[3], size[1], radius}, stream);
  }

  int radius;
};

const Declare<PoolPyramidOperator> declared("PoolPyramid_TRT", "1", {{"kernel", Kind::kInts}});

}  // namespace
}  // namespace fusedet
