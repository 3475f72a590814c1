#pragma once
#include "cuda_runtime.h"

using __half = _Float16;
struct alignas(4) __half2 { __half x, y; };
inline __half __float2half(float x) { return static_cast<__half>(x); }
inline float __half2float(__half x) { return x; }
inline __half2 __floats2half2_rn(float x, float y) { return {__float2half(x), __float2half(y)}; }
inline float2 __half22float2(__half2 pair) { return {pair.x, pair.y}; }
inline __half2 __hadd2(__half2 a, __half2 b) { return __floats2half2_rn(float(a.x) + b.x, float(a.y) + b.y); }
