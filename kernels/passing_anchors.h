#pragma once
#include <cuda_fp16.h>
#include <cuda_runtime.h>

namespace fusedet {

struct PassingAnchors {
  const __half* logits;  // [batch, anchors, classes padded to a multiple of 8]
  const float* conf;     // [batch]
  int* out;              // [batch, anchors]: 1 where a class score may pass conf, and otherwise 0
  int batch, anchors, classes;
};

cudaError_t markPassingAnchors(const PassingAnchors&, cudaStream_t);

}  // namespace fusedet
