// Follows `selected_indices` into `boxes`, `scores` and any `extras`, and writes each image's best
// detections one after the other. NVRTC compiles this at start-up, so it includes nothing.

// Mirrors GATHER in runtime/gpu/kernel_arguments.py.
struct Gather {
  const int* selected;  // rows of (image, class row, box), by image and then by falling score
  const float *boxes, *scores, *extras;
  const int* maxDetections;
  int* counts;        // out: [batch]
  float* detections;  // out: rows of x1, y1, x2, y2, confidence, class, and the extras
  int rows;           // of `selected`
  int wordsPerIndex;  // 2 for int64, of which the low word is enough
  int slotted;        // each image has `candidates` rows of its own, padded with -1
  int candidates, classes, extraWidth;
};

__device__ int selectedAt(const Gather& p, int row, int column) {
  return p.selected[(row * 3 + column) * p.wordsPerIndex];
}

// The first row from `low` on that is padding, or belongs to `image` or a later one.
__device__ int firstRowFrom(const Gather& p, int image, int low, int high) {
  while (low < high) {
    const int middle = (low + high) / 2, owner = selectedAt(p, middle, 0);
    if (owner >= 0 && owner < image) low = middle + 1;
    else high = middle;
  }
  return low;
}

// In one write where the address allows it, since each goes to the host.
__device__ void storePair(float* out, float first, float second) {
  if (reinterpret_cast<unsigned long long>(out) % 8 == 0) *reinterpret_cast<float2*>(out) = make_float2(first, second);
  else out[0] = first, out[1] = second;
}

// Grid: a block for each image.
extern "C" __global__ void gather(const Gather p) {
  __shared__ int rowsBefore, first, count;
  const int image = blockIdx.x;
  if (threadIdx.x == 0) rowsBefore = 0;
  __syncthreads();
  for (int other = threadIdx.x; other <= image; other += blockDim.x) {
    const int begin = p.slotted ? other * p.candidates : firstRowFrom(p, other, 0, p.rows);
    const int end = firstRowFrom(p, other + 1, begin, p.slotted ? begin + p.candidates : p.rows);
    const int kept = min(end - begin, p.maxDetections[other]);
    if (other < image) atomicAdd(&rowsBefore, kept);
    else first = begin, count = kept, p.counts[image] = kept;
  }
  __syncthreads();

  const long long firstBox = static_cast<long long>(image) * p.candidates;
  const int columns = 6 + p.extraWidth;
  float* rows = p.detections + static_cast<long long>(rowsBefore) * columns;
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    const long long box = firstBox + selectedAt(p, first + i, 2);
    const float* scores = p.scores + box * p.classes;
    // An agnostic image's class row is 0, whatever the class: the scores tell which it is.
    int best = selectedAt(p, first + i, 1);
    float confidence = scores[best];
#pragma unroll 16
    for (int c = 0; c < p.classes; ++c) {
      if (scores[c] > confidence) confidence = scores[c], best = c;
    }
    const float4 corners = reinterpret_cast<const float4*>(p.boxes)[box];
    float* out = rows + i * columns;
    storePair(out, corners.x, corners.y);
    storePair(out + 2, corners.z, corners.w);
    storePair(out + 4, confidence, best);
  }
  for (int i = threadIdx.x; i < count * p.extraWidth; i += blockDim.x) {
    const int row = i / p.extraWidth, column = i % p.extraWidth;
    rows[row * columns + 6 + column] = p.extras[(firstBox + selectedAt(p, first + row, 2)) * p.extraWidth + column];
  }
}
