// What a custom operator is, with no TensorRT in it. The adapters make plugins of these.
#pragma once
#include <cuda_runtime.h>

#include <algorithm>
#include <memory>

#include "attributes.h"

namespace fusedet {

// TensorRT has no kDouble, so only `fusedet ops check` runs that.
enum class Type : int32_t { kFloat, kHalf, kInt32, kDouble, kOther };

// kChannelLast is TensorRT's HWC8: the shape reads [N, C, H, W], the memory is [N, H, W, C], and C
// is padded to a multiple of 8.
enum class Layout : int32_t { kLinear, kChannelLast, kOther };

struct Format {
  Type type;
  Layout layout;
  bool operator==(const Format& other) const { return type == other.type && layout == other.layout; }
};

constexpr Format kFloats{Type::kFloat, Layout::kLinear}, kInts{Type::kInt32, Layout::kLinear};
constexpr Format kFeatureMap{Type::kHalf, Layout::kChannelLast};

constexpr int paddedChannels(int channels) { return (channels + 7) / 8 * 8; }

struct Tensor {
  void* data;
  Format format;
  int32_t rank;
  int32_t shape[8];

  template <typename T>
  T* as() const { return static_cast<T*>(data); }

  bool hasShapeOf(const Tensor& other) const { return std::equal(shape, shape + rank, other.shape, other.shape + other.rank); }

  // Padding included.
  int64_t storedValues() const {
    int64_t count = 1;
    for (int axis = 0; axis < rank; ++axis) {
      const bool padded = format.layout == Layout::kChannelLast && axis == rank - 3;
      count *= padded ? paddedChannels(shape[axis]) : shape[axis];
    }
    return count;
  }
};

using Tensors = std::vector<Tensor>;

// One axis of an output: (factor * an input's axis + offset) / divisor, rounded down.
// With no axis named, it is `factor`.
struct Extent {
  int factor;
  int inputAxis = -1;
  int input = 0;
  int offset = 0;
  int divisor = 1;
};

constexpr Extent kBatch{1, 0};

// Immutable once made, and shared by all copies of its plugin.
// Unless it says otherwise, it has one output like its first input, and takes linear FP32.
class Operator {
 public:
  static constexpr bool kElementwise = false;
  static constexpr bool kTakesHalf = false;  // whether an FP16 build may narrow its float tensors

  virtual ~Operator() = default;
  virtual int outputCount() const { return 1; }
  virtual std::vector<Extent> outputShape(int /*output*/, int firstInputRank) const {
    std::vector<Extent> shape;
    for (int axis = 0; axis < firstInputRank; ++axis) shape.push_back({1, axis});
    return shape;
  }
  virtual Type outputType(int /*output*/, Type firstInput) const { return firstInput; }
  // `position` counts inputs, then outputs.
  virtual bool accepts(int /*position*/, Format format, Format /*firstInput*/) const { return format == kFloats; }
  virtual size_t workspaceBytes(const Tensors& /*largestInputs*/) const { return 0; }
  virtual cudaError_t run(const Tensors& in, const Tensors& out, void* workspace, cudaStream_t) const = 0;
};

// For operators that read and write what TensorRT's FP16 convolutions do.
struct FeatureMapOperator : Operator {
  static constexpr bool kTakesHalf = true;
  bool accepts(int, Format format, Format) const override { return format == kFeatureMap; }
};

using AttributeKinds = std::vector<std::pair<const char*, Kind>>;

struct Declaration {
  const char* name;
  const char* version;
  AttributeKinds attributes;
  const char* reference;
  bool elementwise, takesHalf;
  std::shared_ptr<const Operator> (*create)(const Attributes&);
};

// The operators of this library. Hidden, or the loader would merge the lists of two libraries.
__attribute__((visibility("hidden"))) inline std::vector<Declaration>& declarations() {
  static std::vector<Declaration> all;
  return all;
}

// A static one of these puts an operator in the library. `reference` is what it computes, in ONNX's
// text syntax: "(x) => (y) { y = Relu (x) }". The CPU runs that, and the kernel is checked against it.
template <typename T>
struct Declare {
  Declare(const char* name, const char* version, AttributeKinds attributes = {}, const char* reference = "") {
    const auto create = [](const Attributes& values) -> std::shared_ptr<const Operator> {
      return std::make_shared<const T>(values);
    };
    declarations().push_back({name, version, std::move(attributes), reference, T::kElementwise, T::kTakesHalf, create});
  }
};

inline void require(bool condition, const char* problem) {
  if (!condition) throw std::invalid_argument(problem);
}

}  // namespace fusedet
