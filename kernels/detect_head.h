// From a YOLO head's raw convolution outputs to each image's final detections.
#pragma once
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>

namespace fusedet {

constexpr int kMaxLevels = 5;
constexpr int kMaxDetections = 1000;

// Both tensors are channel-last, padded to a multiple of 8 channels.
struct HeadLevel {
  const __half* distances;  // left, top, right, bottom: `bins` values each
  const __half* logits;
  int height, width;
  float stride;
};

struct DetectHead {
  HeadLevel levels[kMaxLevels];
  int batch, anchors, classes;
  int bins;  // 1 where distances are plain numbers, not distributions
  int slots;  // output rows for each image, at most kMaxDetections
  const float *conf, *iou;
  const int32_t *maxDetections, *agnostic;
  const int32_t* classMask;  // [batch, classes]
  int32_t* selected;         // [batch * slots, 3]: image, class row, slot; -1 in unused slots
  float* boxes;              // [batch, slots, 4]; unused slots are not written
  float* scores;             // [batch, slots, classes]; likewise
  void* workspace;
};

size_t detectHeadWorkspaceBytes(int batch, int anchors);
cudaError_t detect(const DetectHead&, cudaStream_t);

}  // namespace fusedet
