// What the adapters that run an operator with no TensorRT have in common.
#pragma once
#include "host.h"

namespace fusedet {
namespace {

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

inline size_t bytesOf(const Tensor& tensor) {
  const Type type = tensor.format.type;
  return tensor.storedValues() * (type == Type::kHalf ? 2 : type == Type::kDouble ? 8 : 4);
}

inline std::shared_ptr<void> allocate(size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  return {memory, [](void* address) { cudaFree(address); }};
}

inline std::shared_ptr<const Operator> create(const std::string& name, const void* attributes,
                                              size_t attributeBytes) {
  for (const Declaration& declaration : declarations()) {
    if (declaration.name == name) return declaration.create(Attributes::deserialize(attributes, attributeBytes));
  }
  throw std::invalid_argument("the library has no such operator");
}

// For an exported function, which must not throw. Returns the error's text, or null.
template <typename Work>
const char* errorOf(Work work) {
  thread_local std::string message;
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    return (message = error.what()).c_str();
  }
}

}  // namespace
}  // namespace fusedet
