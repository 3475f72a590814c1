#include "sigmoid_mul.h"

#include "common.cuh"

namespace fusedet {
namespace {

constexpr int kThreads = 256;

template <typename T>
struct Arguments {
  const T *a, *b;
  T* out;
  int64_t count;
};

__device__ __forceinline__ float gate(float a, float b) { return sigmoid(a) * b; }

__device__ __forceinline__ __half gate(__half a, __half b) {
  return __float2half(__fdividef(__half2float(b), 1.0f + __expf(-__half2float(a))));
}

template <typename T, int Width>
__global__ void sigmoidMulKernel(Arguments<T> p) {
  using Values = Vector<T, Width>;
  const int64_t first = (static_cast<int64_t>(blockIdx.x) * kThreads + threadIdx.x) * Width;
  if (first + Width > p.count) {
    for (int64_t i = first; i < p.count; ++i) p.out[i] = gate(p.a[i], p.b[i]);
    return;
  }
  const Values a = load<Values>(p.a + first);
  Values b = p.a == p.b ? a : load<Values>(p.b + first);
#pragma unroll
  for (int i = 0; i < Width; ++i) b.at[i] = gate(a.at[i], b.at[i]);
  store(p.out + first, b);
}

template <typename T>
cudaError_t run(const Arguments<T>& p, cudaStream_t stream) {
  constexpr int kWidth = 16 / sizeof(T);
  const auto bits = [](const T* address) { return reinterpret_cast<uintptr_t>(address); };
  const bool aligned = (bits(p.a) | bits(p.b) | bits(p.out)) % 16 == 0;
  const dim3 grid(divideUp<int64_t>(p.count, kThreads * (aligned ? kWidth : 1)));
  const auto kernel = aligned ? sigmoidMulKernel<T, kWidth> : sigmoidMulKernel<T, 1>;
  return launch(kernel, grid, kThreads, 0, stream, p);
}

}  // namespace

cudaError_t sigmoidMul(const float* a, const float* b, float* out, int64_t count,
                       cudaStream_t stream) {
  return run<float>({a, b, out, count}, stream);
}

cudaError_t sigmoidMul(const __half* a, const __half* b, __half* out, int64_t count,
                       cudaStream_t stream) {
  return run<__half>({a, b, out, count}, stream);
}

}  // namespace fusedet
