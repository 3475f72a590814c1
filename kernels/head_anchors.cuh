// Reads one anchor of a YOLO head's raw convolution outputs.
#pragma once
#include "common.cuh"
#include "detect_head.h"

namespace fusedet {

__device__ __forceinline__ int padded(int channels) { return divideUp(channels, 8) * 8; }

struct Anchor {
  const __half *distances, *logits, *extras;
  float x, y, stride;
};

__device__ __forceinline__ Anchor findAnchor(const DetectHead& head, int image, int index) {
  HeadLevel level = head.levels[0];
#pragma unroll
  for (int i = 1; i < kMaxLevels; ++i) {
    if (index < level.height * level.width) break;
    index -= level.height * level.width;
    level = head.levels[i];
  }
  const int64_t pixel = static_cast<int64_t>(image) * level.height * level.width + index;
  return {level.distances + pixel * padded(4 * head.bins), level.logits + pixel * padded(head.classes),
          level.extras + pixel * padded(head.extraWidth), index % level.width + 0.5f, index / level.width + 0.5f,
          level.stride};
}

// The mean of the softmax over the bins.
__device__ __forceinline__ float distance(const __half* values, int bins) {
  if (bins == 1) return __half2float(values[0]);
  float peak = -INFINITY, total = 0, moment = 0;
#pragma unroll 8
  for (int i = 0; i < bins; ++i) peak = fmaxf(peak, __half2float(values[i]));
#pragma unroll 8
  for (int i = 0; i < bins; ++i) {
    const float weight = __expf(__half2float(values[i]) - peak);
    total += weight;
    moment += weight * i;
  }
  return moment / total;
}

struct BestClass {
  int id;
  float confidence;
  bool passes;  // the image's filters
};

__device__ __forceinline__ BestClass findBestClass(const DetectHead& head, int image, const Anchor& anchor) {
  float best = -INFINITY;
  int id = 0;
#pragma unroll 5
  for (int first = 0; first < head.classes; first += 8) {
    const auto logits = load<Vector<__half, 8>>(anchor.logits + first);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float logit = __half2float(logits.at[i]);
      if (logit > best && first + i < head.classes) best = logit, id = first + i;
    }
  }
  const float confidence = sigmoid(best);
  return {id, confidence, confidence > head.conf[image] && head.classMask[image * head.classes + id]};
}

}  // namespace fusedet
