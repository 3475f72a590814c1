// What a custom operator is, with no TensorRT in it. The adapters make plugins of these.
#pragma once
#include <cuda_runtime.h>

#include <memory>

#include "attributes.h"

namespace fusedet {

enum class Type : int32_t { kFloat, kHalf, kInt32, kOther };

// kChannelLast is TensorRT's HWC8: the shape reads [N, C, H, W], the memory is [N, H, W, C], and C
// is padded to a multiple of 8.
enum class Layout : int32_t { kLinear, kChannelLast, kOther };

struct Format {
  Type type;
  Layout layout;
  bool operator==(const Format& other) const { return type == other.type && layout == other.layout; }
};

constexpr Format kFeatureMap{Type::kHalf, Layout::kChannelLast};

constexpr int paddedChannels(int channels) { return (channels + 7) / 8 * 8; }

struct Tensor {
  void* data;
  Format format;
  int32_t rank;
  int32_t shape[8];

  template <typename T>
  T* as() const { return static_cast<T*>(data); }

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

// One axis of an output: `factor`, times an axis of the first input if one is named.
struct Extent {
  int factor;
  int inputAxis = -1;
};

constexpr Extent kBatch{1, 0};

// Immutable once made, and shared by all copies of its plugin.
class Operator {
 public:
  virtual ~Operator() = default;
  virtual int outputCount() const { return 1; }
  virtual std::vector<Extent> outputShape(int output, int firstInputRank) const = 0;
  virtual Type outputType(int /*output*/, Type firstInput) const { return firstInput; }
  // `position` counts inputs, then outputs.
  virtual bool accepts(int /*position*/, Format format, Format /*firstInput*/) const {
    return format == kFeatureMap;
  }
  virtual size_t workspaceBytes(const Tensors& /*largestInputs*/) const { return 0; }
  virtual cudaError_t run(const Tensors& in, const Tensors& out, void* workspace, cudaStream_t) const = 0;
};

struct Declaration {
  const char* name;
  const char* version;
  std::vector<std::pair<const char*, Kind>> attributes;
  std::shared_ptr<const Operator> (*create)(const Attributes&);
};

// The operators of this library.
inline std::vector<Declaration>& declarations() {
  static std::vector<Declaration> all;
  return all;
}

// A static one of these puts an operator in the library.
template <typename T>
struct Declare {
  Declare(const char* name, const char* version, std::vector<std::pair<const char*, Kind>> attributes = {}) {
    const auto create = [](const Attributes& values) -> std::shared_ptr<const Operator> {
      return std::make_shared<const T>(values);
    };
    declarations().push_back({name, version, std::move(attributes), create});
  }
};

inline void require(bool condition, const char* problem) {
  if (!condition) throw std::invalid_argument(problem);
}

}  // namespace fusedet
