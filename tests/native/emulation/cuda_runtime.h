// Just enough of CUDA for the kernels to compile as C++ and run on the CPU. Device memory is host
// memory; blocks run one after another, and a block's threads are coroutines (threads.cpp).
#pragma once
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <functional>

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __grid_constant__
#define __shared__ static

struct alignas(16) uint4 { uint32_t x, y, z, w; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(8) float2 { float x, y; };
struct dim3 {
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  unsigned x, y, z;
};
inline uint4 make_uint4(uint32_t x, uint32_t y, uint32_t z, uint32_t w) { return {x, y, z, w}; }
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
inline float2 make_float2(float x, float y) { return {x, y}; }

using cudaStream_t = void*;
enum cudaError_t { cudaSuccess, cudaErrorInvalidValue };
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
inline const char* cudaGetErrorString(cudaError_t) { return "invalid value"; }
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaFree(void* memory) { return std::free(memory), cudaSuccess; }
inline cudaError_t cudaMalloc(void** memory, size_t bytes) {
  *memory = std::memset(std::malloc(bytes + 1), 0xFF, bytes);  // NaN, to expose unwritten memory
  return cudaSuccess;
}
inline cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind) {
  return std::memcpy(to, from, bytes), cudaSuccess;
}
inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t) {
  return cudaMemcpy(to, from, bytes, kind);
}

inline dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulation {
void runGrid(dim3 grid, int threads, const std::function<void()>& kernel);
// Every lane of the warp gives a value and gets all 32, valid until its next call.
struct LaneValue { uint32_t words[6]; };
const LaneValue* exchangeInWarp(const LaneValue& own);
}  // namespace emulation

void __syncthreads();

using std::max;
using std::min;
template <typename T>
T __ldg(const T* address) { return *address; }
#define __expf expf
inline float __fdividef(float a, float b) { return a / b; }
inline int __float2int_rn(float x) { return std::lrint(x); }
inline uint32_t __float_as_uint(float x) { return reinterpret_cast<uint32_t&>(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline void atomicMin(unsigned long long* address, unsigned long long value) { *address = min(*address, value); }
inline int atomicAdd(int* address, int value) { return (*address += value) - value; }

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selector) {
  const uint64_t bytes = static_cast<uint64_t>(high) << 32 | low;
  uint32_t out = 0;
  for (int i = 0; i < 4; ++i) out |= (bytes >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
  return out;
}

inline uint32_t __shfl_sync(unsigned, uint32_t value, int lane) { return emulation::exchangeInWarp({{value}})[lane].words[0]; }

inline float __shfl_xor_sync(unsigned lanes, float value, int mask) {
  const uint32_t bits = __shfl_sync(lanes, __float_as_uint(value), threadIdx.x % 32 ^ mask);
  return reinterpret_cast<const float&>(bits);
}
