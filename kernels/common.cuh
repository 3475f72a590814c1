#pragma once
#include <hardware.cuh>

namespace fusedet {

template <typename T>
__host__ __device__ constexpr T divideUp(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

// Neighbouring values that move in one load or store.
template <typename T, int Count>
struct alignas(sizeof(T) * Count) Vector {
  T at[Count];
};

template <typename V, typename T>
__device__ __forceinline__ V load(const T* address) {
  return *reinterpret_cast<const V*>(address);
}

template <typename V, typename T>
__device__ __forceinline__ void store(T* address, const V& value) {
  *reinterpret_cast<V*>(address) = value;
}

__device__ __forceinline__ uint32_t packHalves(float low, float high) {
  const __half2 pair = __floats2half2_rn(low, high);
  return reinterpret_cast<const uint32_t&>(pair);
}

__device__ __forceinline__ float2 unpackHalves(uint32_t bits) {
  return __half22float2(reinterpret_cast<const __half2&>(bits));
}

__device__ __forceinline__ uint32_t addHalves(uint32_t a, uint32_t b) {
  const __half2 sum = __hadd2(reinterpret_cast<const __half2&>(a), reinterpret_cast<const __half2&>(b));
  return reinterpret_cast<const uint32_t&>(sum);
}

__device__ __forceinline__ float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }

__device__ __forceinline__ float silu(float x) {
  const float halved = 0.5f * x;
  return fmaf(halved, fastTanh(halved), halved);
}

// Division of numbers below 2^31 by a multiplication and a shift.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(uint32_t value) : shift_(31) {
    while ((1ull << (shift_ - 31)) < value) ++shift_;
    magic_ = static_cast<uint32_t>(divideUp<uint64_t>(1ull << shift_, value));
  }
  __device__ __forceinline__ int divide(uint32_t n) const {
    return static_cast<int>((static_cast<uint64_t>(n) * magic_) >> shift_);
  }

 private:
  uint32_t magic_, shift_;
};

}  // namespace fusedet
