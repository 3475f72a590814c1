// MYPLUGIN(x, a, c) = x + a. `c` and the attributes only show how each kind reaches an operator.
#include <fusedet/operator.h>

#include <fusedet/launch.cuh>

namespace {

using namespace fusedet;

struct Arguments {
  const float* x;
  const int32_t* a;
  float* y;
  int64_t count;
};

__global__ void addScalar(Arguments p) {
  const int64_t i = blockIdx.x * 256ll + threadIdx.x;
  if (i < p.count) p.y[i] = p.x[i] + *p.a;
}

struct MyPlugin : Operator {
  explicit MyPlugin(const Attributes& given)
      : attr1(given.text("attr1")), attr2(given.ints("attr2")), attr3(given.number("attr3")) {}

  bool accepts(int position, Format format, Format) const override {
    return format == (position == 1 || position == 2 ? kInts : kFloats);
  }

  cudaError_t run(const Tensors& in, const Tensors& out, void*, cudaStream_t stream) const override {
    require(in[1].storedValues() == 1, "a must be one number");
    const Arguments p{in[0].as<float>(), in[1].as<int32_t>(), out[0].as<float>(), in[0].storedValues()};
    return launch(addScalar, dim3((p.count + 255) / 256), 256, 0, stream, p);
  }

  std::string attr1;
  std::vector<int32_t> attr2;
  float attr3;
};

const Declare<MyPlugin> declared(
    "MYPLUGIN", "1", {{"attr1", Kind::kText}, {"attr2", Kind::kInts}, {"attr3", Kind::kFloat}}, R"(
    (x, a, c) => (y) { shift = Cast <to = 1> (a)  y = Add (x, shift) })");

}  // namespace
