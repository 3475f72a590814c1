// Decodes the oriented boxes that pass their image's filters. rotated_nms.cu then selects among them.
#include "head_anchors.cuh"

namespace fusedet {
namespace {

constexpr int kThreads = 256;
constexpr float kPi = 3.14159265f;

__global__ void __launch_bounds__(kThreads) decodeOrientedKernel(const DetectHead head) {
  const int image = blockIdx.y, index = blockIdx.x * kThreads + threadIdx.x;
  if (index >= head.anchors) return;
  const Anchor anchor = findAnchor(head, image, index);
  const int64_t row = static_cast<int64_t>(image) * head.anchors + index;
  float* scores = head.scores + row * head.classes;
  if (!findBestClass(head, image, anchor).passes) {
    scores[0] = -1;
    return;
  }
  for (int i = 0; i < head.classes; ++i) scores[i] = sigmoid(__half2float(anchor.logits[i]));
  float sides[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) sides[i] = distance(anchor.distances + i * head.bins, head.bins);
  const float value = __half2float(anchor.extras[0]);
  const float angle = head.isDirect ? value : (sigmoid(value) - 0.25f) * kPi;
  const float along = (sides[2] - sides[0]) / 2, across = (sides[3] - sides[1]) / 2;
  const float cosine = cosf(angle), sine = sinf(angle), stride = anchor.stride;
  store(head.boxes + row * 4, make_float4((anchor.x + along * cosine - across * sine) * stride,
                                          (anchor.y + along * sine + across * cosine) * stride,
                                          (sides[0] + sides[2]) * stride, (sides[1] + sides[3]) * stride));
  head.extras[row] = angle;
}

}  // namespace

cudaError_t decodeOriented(const DetectHead& head, cudaStream_t stream) {
  return launch(decodeOrientedKernel, dim3(divideUp(head.anchors, kThreads), head.batch), kThreads, 0, stream, head);
}

}  // namespace fusedet
