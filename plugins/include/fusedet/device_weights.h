#pragma once
#include <cuda_runtime.h>

#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

namespace fusedet {

// Constants that move to the GPU on first use, so that a plugin can be made with no GPU present.
// The first use must therefore come before any CUDA graph capture.
class DeviceWeights {
 public:
  template <typename T>
  explicit DeviceWeights(const std::vector<T>& values)
      : host_(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)) {}
  ~DeviceWeights() {
    if (device_) cudaFree(device_);
  }

  template <typename T>
  const T* get(cudaStream_t stream) const {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (!host_.empty()) {
      if (!device_) check(cudaMalloc(&device_, host_.size()));
      check(cudaMemcpyAsync(device_, host_.data(), host_.size(), cudaMemcpyHostToDevice, stream));
      check(cudaStreamSynchronize(stream));
      std::string().swap(host_);
    }
    return static_cast<const T*>(device_);
  }

 private:
  static void check(cudaError_t status) {
    if (status == cudaSuccess) return;
    throw std::runtime_error(std::string("cannot copy weights to the GPU: ") + cudaGetErrorString(status));
  }

  mutable std::mutex mutex_;
  mutable std::string host_;
  mutable void* device_ = nullptr;
};

}  // namespace fusedet
