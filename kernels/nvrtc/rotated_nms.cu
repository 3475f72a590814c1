// Selects oriented boxes as runtime/cpu/rotated_nms.py does. NVRTC compiles this, so it includes nothing.
//
// This is Fast NMS, in which a dropped box still suppresses others. So each box is judged on its
// own, and nothing needs sorting. The three kernels run in turn, each on the same grid: a thread for
// each anchor in x, and an image in y.

// A box as a Gaussian: its mean, its covariance, and the root of that one's determinant.
struct Gaussian {
  float x, y, xx, yy, xy, root;
};

// CONTENDER_BYTES in runtime/gpu/rotated_nms.py is its size.
struct Contender {
  unsigned long long key;  // confidence, then the anchor inverted: the best is highest
  int row;                 // the class row that it competes in
  int survives;
  Gaussian shape;
};

// Mirrors ROTATED_NMS in runtime/gpu/kernel_arguments.py.
struct RotatedNms {
  const float* boxes;   // [batch, anchors, 4]: centre and size
  const float* scores;  // [batch, anchors, classes]; an anchor whose first is negative is skipped
  const float* angles;
  const float *conf, *iou;
  const int *agnostic, *classMask;
  int* counts;            // [batch]: of contenders, and 0 at the start
  Contender* contenders;  // [batch, anchors], in no order
  int* selected;          // out: [batch * anchors, 3] as gather.cu reads it, padded with -1
  int anchors, classes;
};

__device__ Gaussian gaussianOf(float4 box, float angle) {
  const float along = box.z * box.z / 12, across = box.w * box.w / 12, cosine = cosf(angle), sine = sinf(angle);
  return {box.x, box.y, along * cosine * cosine + across * sine * sine, along * sine * sine + across * cosine * cosine,
          (along - across) * cosine * sine, fabsf(box.z * box.w) / 12};
}

// One minus the Hellinger distance.
__device__ float probIou(const Gaussian& a, const Gaussian& b) {
  constexpr float kEpsilon = 1e-7f;
  const float x = a.x - b.x, y = a.y - b.y, xx = a.xx + b.xx, yy = a.yy + b.yy, xy = a.xy + b.xy;
  const float determinant = fmaxf(xx * yy - xy * xy, 0);
  const float apart = (xx * y * y + yy * x * x - 2 * xy * x * y) / (determinant + kEpsilon) / 4;
  const float distance = apart + logf(determinant / (4 * a.root * b.root + kEpsilon) + kEpsilon) / 2;
  return 1 - sqrtf(1 - expf(distance < kEpsilon ? -kEpsilon : -distance) + kEpsilon);
}

extern "C" __global__ void list_rotated(const RotatedNms p) {
  const int image = blockIdx.y, anchor = blockIdx.x * blockDim.x + threadIdx.x;
  if (anchor >= p.anchors) return;
  const long long first = static_cast<long long>(image) * p.anchors, box = first + anchor;
  for (int column = 0; column < 3; ++column) p.selected[box * 3 + column] = -1;
  const float* scores = p.scores + box * p.classes;
  float confidence = scores[0];
  if (confidence < 0) return;
  int best = 0;
#pragma unroll 8
  for (int c = 1; c < p.classes; ++c) {
    if (scores[c] > confidence) confidence = scores[c], best = c;
  }
  if (!(confidence > p.conf[image] && p.classMask[image * p.classes + best])) return;
  p.contenders[first + atomicAdd(p.counts + image, 1)] = {
      static_cast<unsigned long long>(__float_as_uint(confidence)) << 32 | ~static_cast<unsigned>(anchor),
      p.agnostic[image] ? 0 : best, 1, gaussianOf(reinterpret_cast<const float4*>(p.boxes)[box], p.angles[box])};
}

extern "C" __global__ void suppress_rotated(const RotatedNms p) {
  const int image = blockIdx.y, index = blockIdx.x * blockDim.x + threadIdx.x, count = p.counts[image];
  if (index >= count) return;
  Contender* all = p.contenders + static_cast<long long>(image) * p.anchors;
  const Contender own = all[index];
  const float iou = p.iou[image];
  for (int i = 0; i < count; ++i) {
    if (all[i].row == own.row && all[i].key > own.key && probIou(own.shape, all[i].shape) > iou) {
      all[index].survives = 0;
      return;
    }
  }
}

extern "C" __global__ void rank_rotated(const RotatedNms p) {
  const int image = blockIdx.y, index = blockIdx.x * blockDim.x + threadIdx.x, count = p.counts[image];
  const long long first = static_cast<long long>(image) * p.anchors;
  const Contender* all = p.contenders + first;
  if (index >= count || !all[index].survives) return;
  const unsigned long long key = all[index].key;
  int rank = 0;
#pragma unroll 8
  for (int i = 0; i < count; ++i) rank += all[i].survives & (all[i].key > key);
  int* row = p.selected + (first + rank) * 3;
  row[0] = image, row[1] = all[index].row, row[2] = ~static_cast<unsigned>(key);
}
