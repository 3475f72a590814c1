// kernels/hardware.cuh for the CPU.
#pragma once
#include <fusedet/launch.cuh>

#include "cuda_fp16.h"

namespace fusedet {

// Lane 4 * g + t holds, of A, rows g and g + 8 at depths 2t, 2t + 1 (x, y) and those plus 8 (z, w);
// of B, column g at the same depths; of the sum, rows g and g + 8 in columns 2t and 2t + 1.
inline void multiplyTiles(float (&sum)[4], uint4 a, uint32_t b0, uint32_t b1) {
  const auto* lanes = emulation::exchangeInWarp({{a.x, a.y, a.z, a.w, b0, b1}});
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  const auto pair = [lanes](int lane, int word) {
    return __half22float2(reinterpret_cast<const __half2&>(lanes[lane].words[word]));
  };
  for (int i = 0; i < 4; ++i) {
    for (int depth = 0; depth < 8; ++depth) {
      const float2 left = pair(4 * g + depth % 4, depth / 4 * 2 + i / 2);
      const float2 right = pair(4 * (2 * t + i % 2) + depth % 4, 4 + depth / 4);
      sum[i] += left.x * right.x + left.y * right.y;
    }
  }
}

inline float fastTanh(float x) { return std::tanh(x); }

template <typename T>
T* dynamicShared() { return reinterpret_cast<T*>(sharedMemory); }

}  // namespace fusedet
