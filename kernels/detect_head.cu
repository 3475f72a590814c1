// Two kernels: one scores every anchor and decodes the boxes that pass their image's filters, the
// other sorts and suppresses them, a block for each image. No candidate is dropped to save room.
#include "detect_head.h"

#include "head_anchors.cuh"

namespace fusedet {
namespace {

constexpr int kThreads = 256;
constexpr int kSharedKeys = 1024;
using Key = unsigned long long;  // confidence, then the anchor inverted: the best sorts highest

struct Arguments {
  DetectHead head;
  float4* boxes;       // [batch, anchors], valid for candidates
  int* rows;           // likewise: the class row that a candidate competes in
  float* confidences;  // [batch, anchors], negative for all others
  Key* keys;           // [batch, 2 * anchors]: room to pad to a power of two
};

__global__ void __launch_bounds__(kThreads) scoreAnchorsKernel(const Arguments p) {
  const DetectHead& head = p.head;
  const int image = blockIdx.y, index = blockIdx.x * kThreads + threadIdx.x;
  if (index >= head.anchors) return;
  const Anchor anchor = findAnchor(head, image, index);
  const BestClass best = findBestClass(head, image, anchor);
  const int slot = image * head.anchors + index;
  p.confidences[slot] = best.passes ? best.confidence : -1.0f;
  if (!best.passes) return;
  float sides[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) sides[i] = distance(anchor.distances + i * head.bins, head.bins);
  p.boxes[slot] = make_float4((anchor.x - sides[0]) * anchor.stride, (anchor.y - sides[1]) * anchor.stride,
                              (anchor.x + sides[2]) * anchor.stride, (anchor.y + sides[3]) * anchor.stride);
  p.rows[slot] = head.agnostic[image] ? 0 : best.id;
}

__device__ bool overlaps(float4 a, float4 b, float threshold) {
  const float width = fminf(a.z, b.z) - fmaxf(a.x, b.x), height = fminf(a.w, b.w) - fmaxf(a.y, b.y);
  if (width <= 0 || height <= 0) return false;
  const float shared = width * height;
  return shared / ((a.z - a.x) * (a.w - a.y) + (b.z - b.x) * (b.w - b.y) - shared) > threshold;
}

// A bitonic sort by the whole block; `size` is a power of two.
__device__ void sortFalling(Key* keys, int size) {
  for (int run = 2; run <= size; run *= 2) {
    for (int gap = run / 2; gap > 0; gap /= 2) {
      for (int pair = threadIdx.x; pair < size / 2; pair += kThreads) {
        const int i = 2 * pair - (pair & (gap - 1));
        const Key a = keys[i], b = keys[i + gap];
        if ((a < b) == ((i & run) == 0)) keys[i] = b, keys[i + gap] = a;
      }
      __syncthreads();
    }
  }
}

struct Kept {
  float4 boxes[kMaxDetections];
  int rows[kMaxDetections], anchors[kMaxDetections];
  int count;
};

// The next candidates in order of confidence, one for each thread.
struct Round {
  float4 boxes[kThreads];
  int rows[kThreads];  // -1 once suppressed
  int anchors[kThreads];
  uint32_t beatenBy[kThreads / 32][kThreads];  // bits of the earlier candidates that overlap it
};

// Greedy suppression: overlaps are found in parallel, and one thread then walks the round in order.
__device__ void suppress(const Arguments& p, const Key* keys, int count, Kept& kept, Round& round) {
  const int image = blockIdx.x, me = threadIdx.x;
  const int limit = min(p.head.maxDetections[image], p.head.slots);
  const float iou = p.head.iou[image];
  for (int first = 0; first < count && kept.count < limit; first += kThreads) {
    const int size = min(kThreads, count - first);
    float4 box = {};
    int row = -1;
    if (me < size) {
      round.anchors[me] = ~static_cast<uint32_t>(keys[first + me]);
      const int slot = image * p.head.anchors + round.anchors[me];
      box = p.boxes[slot], row = p.rows[slot];
      for (int i = 0; i < kept.count && row >= 0; ++i) {
        if (kept.rows[i] == row && overlaps(kept.boxes[i], box, iou)) row = -1;
      }
      round.boxes[me] = box, round.rows[me] = row;
    }
    __syncthreads();
    for (int word = 0; word < kThreads / 32 && row >= 0; ++word) {
      uint32_t bits = 0;
      for (int i = word * 32; i < min(me, word * 32 + 32); ++i) {
        if (round.rows[i] == row && overlaps(round.boxes[i], box, iou)) bits |= 1u << i % 32;
      }
      round.beatenBy[word][me] = bits;
    }
    __syncthreads();
    if (me == 0) {
      uint32_t winners[kThreads / 32] = {};
      int total = kept.count;
#pragma unroll
      for (int word = 0; word < kThreads / 32; ++word) {
        for (int i = word * 32; i < min(size, word * 32 + 32) && total < limit; ++i) {
          if (round.rows[i] < 0) continue;
          uint32_t beaten = 0;
#pragma unroll
          for (int w = 0; w <= word; ++w) beaten |= round.beatenBy[w][i] & winners[w];
          if (beaten) continue;
          winners[word] |= 1u << i % 32;
          kept.boxes[total] = round.boxes[i], kept.rows[total] = round.rows[i];
          kept.anchors[total++] = round.anchors[i];
        }
      }
      kept.count = total;
    }
    __syncthreads();
  }
}

// A mask's coefficient as it is, or one of a keypoint's x, y and confidence.
__device__ float decodeExtra(const DetectHead& head, const Anchor& anchor, int index) {
  const float value = __half2float(anchor.extras[index]);
  if (!head.keypointSize) return value;
  const int axis = index % head.keypointSize;
  if (axis == 2) return sigmoid(value);
  return ((head.isDirect ? value : 2 * value - 0.5f) + (axis ? anchor.y : anchor.x)) * anchor.stride;
}

__device__ void writeDetections(const DetectHead& head, const Kept& kept) {
  const int image = blockIdx.x;
  const int64_t first = static_cast<int64_t>(image) * head.slots;
  for (int slot = threadIdx.x; slot < head.slots; slot += kThreads) {
    int32_t* row = head.selected + (first + slot) * 3;
    const bool used = slot < kept.count;
    row[0] = used ? image : -1, row[1] = used ? kept.rows[slot] : -1, row[2] = used ? slot : -1;
    if (used) store(head.boxes + (first + slot) * 4, kept.boxes[slot]);
  }
  for (int slot = threadIdx.x / 32; slot < kept.count; slot += kThreads / 32) {
    const Anchor anchor = findAnchor(head, image, kept.anchors[slot]);
    for (int i = threadIdx.x % 32; i < head.classes; i += 32) {
      head.scores[(first + slot) * head.classes + i] = sigmoid(__half2float(anchor.logits[i]));
    }
    for (int i = threadIdx.x % 32; i < head.extraWidth; i += 32) {
      head.extras[(first + slot) * head.extraWidth + i] = decodeExtra(head, anchor, i);
    }
  }
}

__global__ void __launch_bounds__(kThreads) selectKernel(const Arguments p) {
  __shared__ Key sharedKeys[kSharedKeys];
  __shared__ Kept kept;
  __shared__ Round round;
  __shared__ int count;
  const int anchors = p.head.anchors;
  if (threadIdx.x == 0) count = 0, kept.count = 0;
  __syncthreads();

  Key* allKeys = p.keys + static_cast<int64_t>(blockIdx.x) * 2 * anchors;
#pragma unroll 4
  for (int i = threadIdx.x; i < anchors; i += kThreads) {
    const float confidence = __ldg(p.confidences + blockIdx.x * anchors + i);
    if (confidence < 0) continue;
    allKeys[atomicAdd(&count, 1)] = static_cast<Key>(__float_as_uint(confidence)) << 32 | ~static_cast<uint32_t>(i);
  }
  __syncthreads();

  int size = 1;
  while (size < count) size *= 2;
  Key* keys = size <= kSharedKeys ? sharedKeys : allKeys;
  for (int i = threadIdx.x; i < size; i += kThreads) keys[i] = i < count ? allKeys[i] : 0;
  __syncthreads();
  sortFalling(keys, size);
  suppress(p, keys, count, kept, round);
  writeDetections(p.head, kept);
}

}  // namespace

size_t detectHeadWorkspaceBytes(int batch, int anchors) {
  return static_cast<size_t>(batch) * anchors * (sizeof(float4) + 2 * sizeof(Key) + sizeof(int) + sizeof(float));
}

cudaError_t detect(const DetectHead& head, cudaStream_t stream) {
  const size_t slots = static_cast<size_t>(head.batch) * head.anchors;
  Arguments p{head, static_cast<float4*>(head.workspace), nullptr, nullptr, nullptr};
  p.keys = reinterpret_cast<Key*>(p.boxes + slots);
  p.rows = reinterpret_cast<int*>(p.keys + 2 * slots);
  p.confidences = reinterpret_cast<float*>(p.rows + slots);
  const dim3 grid(divideUp(head.anchors, kThreads), head.batch);
  const cudaError_t status = launch(scoreAnchorsKernel, grid, kThreads, 0, stream, p);
  return status != cudaSuccess ? status : launch(selectKernel, dim3(head.batch), kThreads, 0, stream, p);
}

}  // namespace fusedet
