// y = 1 / x. TensorRT has no FP64, so that type runs only as a kernel.
#include <fusedet/elementwise.cuh>

namespace {

struct Invert {
  explicit Invert(const fusedet::Attributes&) {}

  template <typename T>
  __device__ T operator()(T x) const { return 1 / x; }
};

using Reciprocal = fusedet::Elementwise<Invert, /*inputs*/ 1, __half, float, double>;

const fusedet::Declare<Reciprocal> declared("Reciprocal_TRT", "1", /*attributes*/ {}, R"(
    (x) => (y) { y = Reciprocal (x) })");

}  // namespace
