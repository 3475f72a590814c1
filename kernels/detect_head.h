// From a YOLO head's raw convolution outputs to each image's final detections.
#pragma once
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>

namespace fusedet {

constexpr int kMaxLevels = 5;
constexpr int kMaxDetections = 1000;

// The tensors are channel-last, padded to a multiple of 8 channels. Distances and extras are read
// only at anchors that pass their image's `conf` and class mask.
struct HeadLevel {
  const __half* distances;  // left, top, right, bottom: `bins` values each
  const __half* logits;
  int height, width;
  float stride;
  const __half* extras;  // mask coefficients, keypoints or an angle, if the head has any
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
  int extraWidth;    // values for each anchor, or 0
  int keypointSize;  // 2 or 3 if the extras are keypoints, or else 0
  bool isDirect;     // as in YOLO26: an angle, or a keypoint's offset from the anchor, is given as it is
  float* extras;     // [batch, slots, extraWidth]; unused slots are not written
};

size_t detectHeadWorkspaceBytes(int batch, int anchors);
cudaError_t detect(const DetectHead&, cudaStream_t);

// Decodes oriented boxes as centre and size, with their angles in `extras`, and suppresses none.
// The outputs have a row for each anchor. For one that fails the filters, only the first score is
// written, as -1.
cudaError_t decodeOriented(const DetectHead&, cudaStream_t);

}  // namespace fusedet
