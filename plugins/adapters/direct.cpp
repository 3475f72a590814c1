// What fusedet calls itself, with no TensorRT: see service/fusedet/ops/library.py.
#include <cstdio>

#include "direct.h"

using namespace fusedet;

namespace {

void checkOutput(const Operator& op, int index, const Tensor& output, const Tensors& in) {
  const Tensor& first = in.at(0);
  const std::vector<Extent> shape = op.outputShape(index, first.rank);
  require(static_cast<int>(shape.size()) == output.rank, "the operator declares another rank");
  for (int axis = 0; axis < output.rank; ++axis) {
    const Extent& e = shape[axis];
    const int size = e.inputAxis < 0 ? e.factor : (e.factor * in.at(e.input).shape[e.inputAxis] + e.offset) / e.divisor;
    require(size == output.shape[axis], "the operator declares another shape");
  }
  require(op.outputType(index, first.format.type) == output.format.type, "the operator declares another type");
}

void run(const Operator& op, const Tensor* host, int inputCount, int outputCount) {
  require(outputCount == op.outputCount(), "the operator declares another number of outputs");
  std::vector<std::shared_ptr<void>> owned;
  Tensors in, out;
  for (int i = 0; i < inputCount + outputCount; ++i) {
    Tensor tensor = host[i];
    require(op.accepts(i, tensor.format, host[0].format), "the operator refuses this format");
    if (i > 0 && i < inputCount && tensor.data == host[0].data && bytesOf(tensor) > 0) {
      tensor.data = in[0].data;
    } else {
      tensor.data = owned.emplace_back(allocate(bytesOf(tensor))).get();
      check(cudaMemcpy(tensor.data, host[i].data, bytesOf(tensor), cudaMemcpyHostToDevice));
    }
    if (i >= inputCount) checkOutput(op, i - inputCount, tensor, in);
    (i < inputCount ? in : out).push_back(tensor);
  }
  const auto workspace = allocate(op.workspaceBytes(in));
  check(op.run(in, out, workspace.get(), nullptr));
  for (size_t i = 0; i < out.size(); ++i) {
    check(cudaMemcpy(host[inputCount + i].data, out[i].data, bytesOf(out[i]), cudaMemcpyDeviceToHost));
  }
}

std::string asJson(const std::string& text) {
  std::string out = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') out += '\\';
    out += letter;
  }
  return out + '"';
}

std::string describe(const Declaration& each) {
  std::string attributes;
  for (const auto& [name, kind] : each.attributes) {
    attributes += (attributes.empty() ? "" : ",") + asJson(name) + ":" + std::to_string(static_cast<int>(kind));
  }
  return "{\"name\":" + asJson(each.name) + ",\"version\":" + asJson(each.version) + ",\"attributes\":{" + attributes +
         "},\"reference\":" + asJson(each.reference) + ",\"elementwise\":" + std::to_string(each.elementwise) +
         ",\"takes_half\":" + std::to_string(each.takesHalf) + "}";
}

using Watcher = void (*)(const char* name, const void* attributes, size_t attributeBytes);
Watcher watcher = nullptr;
using ErrorHandler = void (*)(const char* message);
ErrorHandler errorHandler = nullptr;

}  // namespace

int fusedet::tensorrtMajor = 0;

void fusedet::reportError(const std::string& message) {
  if (errorHandler) errorHandler(message.c_str());
  else std::fprintf(stderr, "%s\n", message.c_str());
}

FUSEDET_EXPORT void fusedetSetErrorHandler(ErrorHandler given) { errorHandler = given; }

void fusedet::reportRestored(const Declaration& declaration, const Attributes& attributes) {
  if (!watcher) return;
  const std::string stored = attributes.serialize();
  watcher(declaration.name, stored.data(), stored.size());
}

FUSEDET_EXPORT void fusedetWatchRestores(Watcher given) { watcher = given; }

// JSON, except that line breaks are not escaped.
FUSEDET_EXPORT const char* fusedetDescribe() {
  static const std::string description = [] {
    std::string all;
    for (const Declaration& each : declarations()) all += (all.empty() ? "" : ",") + describe(each);
    return "{\"tensorrt_major\":" + std::to_string(tensorrtMajor) + ",\"declarations\":[" + all + "]}";
  }();
  return description.c_str();
}

// These take attributes as a plan stores them. An operator that cannot be made accepts anything,
// so that `fusedetRun` gets to say why.
FUSEDET_EXPORT int fusedetAccepts(const char* name, const void* attributes, size_t attributeBytes, int position,
                                  Format format, Format firstInput) {
  try {
    return create(name, attributes, attributeBytes)->accepts(position, format, firstInput);
  } catch (const std::exception&) {
    return true;
  }
}

// On host arrays: the inputs, then the outputs. Returns the error's text, or null.
FUSEDET_EXPORT const char* fusedetRun(const char* name, const void* attributes, size_t attributeBytes,
                                      const Tensor* tensors, int inputCount, int outputCount) {
  return errorOf([&] { run(*create(name, attributes, attributeBytes), tensors, inputCount, outputCount); });
}
