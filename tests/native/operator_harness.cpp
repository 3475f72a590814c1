// Runs any declared operator on host arrays, with no TensorRT, for tests/native/harness.py.
#include <fusedet/operator.h>

using namespace fusedet;

namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

size_t bytesOf(const Tensor& tensor) { return tensor.storedValues() * (tensor.format.type == Type::kHalf ? 2 : 4); }

std::shared_ptr<void> allocate(size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  return {memory, [](void* address) { cudaFree(address); }};
}

void checkOutput(const Operator& op, int index, const Tensor& output, const Tensor& first) {
  const std::vector<Extent> shape = op.outputShape(index, first.rank);
  require(static_cast<int>(shape.size()) == output.rank, "the operator declares another rank");
  for (int axis = 0; axis < output.rank; ++axis) {
    const int size = shape[axis].factor * (shape[axis].inputAxis < 0 ? 1 : first.shape[shape[axis].inputAxis]);
    require(size == output.shape[axis], "the operator declares another shape");
  }
  require(op.outputType(index, first.format.type) == output.format.type, "the operator declares another type");
}

void run(const Operator& op, const Tensor* host, int inputCount) {
  std::vector<std::shared_ptr<void>> owned;
  Tensors in, out;
  for (int i = 0; i < inputCount + op.outputCount(); ++i) {
    Tensor tensor = host[i];
    require(op.accepts(i, tensor.format, host[0].format), "the operator refuses this format");
    if (i > 0 && i < inputCount && tensor.data == host[0].data) {
      tensor.data = in[0].data;
    } else {
      tensor.data = owned.emplace_back(allocate(bytesOf(tensor))).get();
      check(cudaMemcpy(tensor.data, host[i].data, bytesOf(tensor), cudaMemcpyHostToDevice));
    }
    if (i >= inputCount) checkOutput(op, i - inputCount, tensor, host[0]);
    (i < inputCount ? in : out).push_back(tensor);
  }
  const auto workspace = allocate(op.workspaceBytes(in));
  check(op.run(in, out, workspace.get(), nullptr));
  for (size_t i = 0; i < out.size(); ++i) {
    check(cudaMemcpy(host[inputCount + i].data, out[i].data, bytesOf(out[i]), cudaMemcpyDeviceToHost));
  }
}

}  // namespace

// Takes attributes as a plan stores them. Returns the error's text, or null.
extern "C" const char* runOperator(const char* name, const void* attributes, size_t attributeBytes,
                                   const Tensor* tensors, int inputCount) {
  static std::string message;
  try {
    for (const Declaration& declaration : declarations()) {
      if (std::string(declaration.name) != name) continue;
      run(*declaration.create(Attributes::deserialize(attributes, attributeBytes)), tensors, inputCount);
      return nullptr;
    }
    return "no such operator";
  } catch (const std::exception& error) {
    return (message = error.what()).c_str();
  }
}
