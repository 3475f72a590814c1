// An operator from a function of one value of each input. All its tensors have one shape and type.
#pragma once
#include <cuda_fp16.h>

#include <fusedet/launch.cuh>
#include <type_traits>
#include <utility>

#include "operator.h"

namespace fusedet {
namespace detail {

constexpr int kThreads = 256;

template <typename T>
constexpr Type kTypeOf = std::is_same_v<T, __half>    ? Type::kHalf
                         : std::is_same_v<T, float>   ? Type::kFloat
                         : std::is_same_v<T, double>  ? Type::kDouble
                         : std::is_same_v<T, int32_t> ? Type::kInt32
                                                      : Type::kOther;

template <typename Function, typename T, int Inputs>
struct Mapping {
  Function function;
  const T* in[Inputs];
  T* out;
  int64_t count;
};

// Neighbouring values that move in one load or store.
template <typename T, int Width>
struct alignas(sizeof(T) * Width) Run {
  T at[Width];
};

template <int Width, typename Function, typename T, int Inputs, size_t... Input>
__device__ __forceinline__ void mapRun(const Mapping<Function, T, Inputs>& p, int64_t first,
                                       std::index_sequence<Input...>) {
  using Values = Run<T, Width>;
  using Computed = std::conditional_t<std::is_same_v<T, __half>, float, T>;
  const Values in[] = {*reinterpret_cast<const Values*>(p.in[Input] + first)...};
  Values out;
#pragma unroll
  for (int i = 0; i < Width; ++i) out.at[i] = static_cast<T>(p.function(static_cast<Computed>(in[Input].at[i])...));
  *reinterpret_cast<Values*>(p.out + first) = out;
}

template <int Width, typename Function, typename T, int Inputs>
__global__ void mapKernel(Mapping<Function, T, Inputs> p) {
  const int64_t first = (static_cast<int64_t>(blockIdx.x) * kThreads + threadIdx.x) * Width;
  if (first + Width <= p.count) return mapRun<Width>(p, first, std::make_index_sequence<Inputs>());
  for (int64_t i = first; i < p.count; ++i) mapRun<1>(p, i, std::make_index_sequence<Inputs>());
}

}  // namespace detail

// `Function` is made from the node's Attributes and copied to the GPU, so it holds plain values.
// It is called with `Inputs` values of one of `Types`, except that __half is computed as float.
template <typename Function, int Inputs, typename... Types>
class Elementwise : public Operator {
 public:
  static constexpr bool kElementwise = true;
  static constexpr bool kTakesHalf = (std::is_same_v<Types, __half> || ...);

  explicit Elementwise(const Attributes& attributes) : function_(attributes) {}

  bool accepts(int position, Format format, Format first) const override {
    if (position > 0) return format == first;
    return format.layout == Layout::kLinear && ((format.type == detail::kTypeOf<Types>) || ...);
  }

  cudaError_t run(const Tensors& in, const Tensors& out, void*, cudaStream_t stream) const override {
    require(in.size() == Inputs, "the node has the wrong number of inputs");
    for (const Tensor& each : in) require(each.hasShapeOf(in[0]), "the inputs differ in shape; expand them first");
    cudaError_t status = cudaErrorInvalidValue;
    ((in[0].format.type == detail::kTypeOf<Types> ? void(status = runAs<Types>(in, out[0], stream)) : void()), ...);
    return status;
  }

 private:
  template <typename T>
  cudaError_t runAs(const Tensors& in, const Tensor& out, cudaStream_t stream) const {
    constexpr int kWidth = 16 / sizeof(T);
    detail::Mapping<Function, T, Inputs> p{function_, {}, out.as<T>(), out.storedValues()};
    uintptr_t addresses = reinterpret_cast<uintptr_t>(p.out);
    for (int i = 0; i < Inputs; ++i) addresses |= reinterpret_cast<uintptr_t>(p.in[i] = in[i].as<T>());
    const bool aligned = addresses % 16 == 0;
    const int64_t perBlock = detail::kThreads * (aligned ? kWidth : 1);
    const auto kernel = aligned ? detail::mapKernel<kWidth, Function, T, Inputs> : detail::mapKernel<1, Function, T, Inputs>;
    return launch(kernel, dim3((p.count + perBlock - 1) / perBlock), detail::kThreads, 0, stream, p);
  }

  Function function_;
};

}  // namespace fusedet
