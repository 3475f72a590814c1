// Gives the host each mask's outline, the same as vision/masks.py would trace. A mask whose outline
// is not wanted, or is too intricate, goes there as bits.
#include "mask_job.cuh"

// Mirrors TRACE_OUTLINES in runtime/gpu/kernel_arguments.py.
struct TraceOutlines {
  const MaskJob* jobs;
  const unsigned char* bits;  // from render_masks
  unsigned char* out;         // with the same offsets
  int* points;                // out: how many each outline has, or -1 for bits
};

constexpr int kMaxStarts = 256, kMaxParts = 32, kMaxPoints = 3072, kMaxSteps = 16384;

struct alignas(4) Point {
  short x, y;
};

struct Cells {
  const unsigned* words;
  int across, height;  // in words, and in rows

  __device__ unsigned word(int column, int y) const {
    return column >= 0 && column < across && y >= 0 && y < height ? words[y * across + column] : 0;
  }
  __device__ bool isSet(int x, int y) const { return word(x >> 5, y) >> (x & 31) & 1; }
};

// Directions count anticlockwise from the east, in eighths of a turn.
__device__ __forceinline__ int stepAcross(int direction) { return (0x21000122 >> 4 * (direction & 7) & 3) - 1; }
__device__ __forceinline__ int stepDown(int direction) { return stepAcross(direction + 2); }

// Follows a border as Suzuki and Abe do, and writes the cells where it turns, unless `out` is null.
// Returns their number: 0 if the border has an earlier cell than `start`, and -1 if it is too long.
__device__ __forceinline__ int followBorder(const Cells& cells, Point start, Point* out) {
  int x = start.x, y = start.y, back = 0, count = 0;
  while (back > -4 && !cells.isSet(x + stepAcross(back), y + stepDown(back))) --back;
  if (back == -4) {
    if (out) out[0] = start;
    return 1;
  }
  const int lastStep = (back + 4) & 7;
  for (int steps = 0, previous = lastStep; steps < kMaxSteps; ++steps) {
    int direction = previous + 5;
    while (!cells.isSet(x + stepAcross(direction), y + stepDown(direction))) ++direction;
    direction &= 7;
    if (direction != previous && out) out[count] = {static_cast<short>(x), static_cast<short>(y)};
    count += direction != previous;
    x += stepAcross(direction), y += stepDown(direction), previous = direction;
    if (y < start.y || (y == start.y && x < start.x)) return 0;
    if (x == start.x && y == start.y && direction == lastStep) return count;
  }
  return -1;
}

__device__ bool encloses(const Point* polygon, int count, Point p) {
  bool inside = false;
  for (int i = 0, j = count - 1; i < count; j = i++) {
    const Point a = polygon[j], b = polygon[i];
    if ((a.y > p.y) != (b.y > p.y)) inside ^= ((b.x - a.x) * (p.y - a.y) > (p.x - a.x) * (b.y - a.y)) == (b.y > a.y);
  }
  return inside;
}

// The whole block calls this. Returns the index of the first of the nearest points.
__device__ int nearest(const Point* points, int count, Point p) {
  __shared__ unsigned long long best;
  unsigned long long own = ~0ull;
  __syncthreads();
  if (threadIdx.x == 0) best = own;
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    const int x = points[i].x - p.x, y = points[i].y - p.y;
    own = min(own, static_cast<unsigned long long>(x * x + y * y) << 32 | i);
  }
  if (threadIdx.x < count) atomicMin(&best, own);
  __syncthreads();
  return static_cast<unsigned>(best);
}

// The outer borders of a mask's parts. Each begins at its first cell in reading order.
struct Borders {
  Point starts[kMaxStarts], points[kMaxPoints];
  int firsts[kMaxStarts], counts[kMaxStarts];  // among `points`
  int order[kMaxParts];                        // the borders with the most points, the most first
  int number, used, parts, failed;
};

// The whole block calls this. A part's first cell has no neighbour to its left or above it.
__device__ void findStarts(const Cells& cells, Borders& borders) {
  for (int index = threadIdx.x; index < cells.across * cells.height; index += blockDim.x) {
    const int column = index % cells.across, y = index / cells.across;
    const unsigned own = cells.words[index], above = cells.word(column, y - 1);
    const unsigned left = (own | above) << 1 | (cells.word(column - 1, y) | cells.word(column - 1, y - 1)) >> 31;
    for (unsigned found = own & ~(left | above | above >> 1 | cells.word(column + 1, y - 1) << 31); found; found &= found - 1) {
      const int at = atomicAdd(&borders.number, 1);
      if (at < kMaxStarts) borders.starts[at] = {static_cast<short>(32 * column + __ffs(found) - 1), static_cast<short>(y)};
    }
  }
}

// The whole block calls this, and each thread follows one start. Returns whether there was room.
__device__ bool findBorders(const Cells& cells, Borders& b) {
  const int own = threadIdx.x;
  if (own == 0) b.number = b.used = b.parts = b.failed = 0;
  __syncthreads();
  findStarts(cells, b);
  __syncthreads();
  if (b.number > kMaxStarts) return false;
  const Point start = own < b.number ? b.starts[own] : Point{};
  int count = own < b.number ? followBorder(cells, start, nullptr) : 0;
  if (count > 0) b.firsts[own] = atomicAdd(&b.used, count);
  if (count < 0) b.failed = 1;
  b.counts[own] = count;
  __syncthreads();
  if (b.failed || b.used + 2 * kMaxParts > kMaxPoints) return false;
  if (count) followBorder(cells, start, b.points + b.firsts[own]);
  __syncthreads();

  // An outline covers its holes, and so any parts in them.
  for (int other = 0; count && other < b.number; ++other) {
    if (other != own && b.counts[other] && encloses(b.points + b.firsts[other], b.counts[other], start)) count = 0;
  }
  __syncthreads();
  b.counts[own] = count;
  __syncthreads();
  int rank = 0;
  for (int other = 0; count && other < b.number; ++other) {
    const Point its = b.starts[other];
    rank += b.counts[other] > count || (b.counts[other] == count && (its.y << 16 | its.x) < (start.y << 16 | start.x));
  }
  if (count && rank < kMaxParts) b.order[rank] = own, atomicAdd(&b.parts, 1);
  __syncthreads();
  return true;
}

// The whole block calls this. Goes round `part` from a near point of `outline`, and back again.
__device__ int join(const Point* outline, int count, const Point* part, int added, Point* out) {
  const int its = nearest(part, added, outline[nearest(outline, count, part[0])]);
  const int own = nearest(outline, count, part[its]);
  for (int i = threadIdx.x; i < count + added + 2; i += blockDim.x) {
    out[i] = i <= own ? outline[i] : i <= own + added + 1 ? part[(its + i - own - 1) % added] : outline[i - added - 2];
  }
  __syncthreads();
  return count + added + 2;
}

// Grid: a block of kMaxStarts threads for each mask.
extern "C" __global__ void trace_outlines(const TraceOutlines p) {
  __shared__ MaskJob job;
  __shared__ Borders borders;
  __shared__ Point joined[2][kMaxPoints];
  if (threadIdx.x == 0) job = p.jobs[blockIdx.x];  // It is in the host's memory.
  __syncthreads();
  const Cells cells = {reinterpret_cast<const unsigned*>(p.bits + job.offset), (job.width + 31) / 32, job.height};
  const Point* outline = nullptr;
  int count = -1;
  if (job.maxPoints && findBorders(cells, borders)) {
    count = 0;
    for (int rank = 0; rank < borders.parts; ++rank) {
      const Point* part = borders.points + borders.firsts[borders.order[rank]];
      const int added = borders.counts[borders.order[rank]];
      count = rank ? join(outline, count, part, added, joined[rank % 2]) : added;
      outline = rank ? joined[rank % 2] : part;
    }
  }
  if (count > job.maxPoints) count = -1;
  if (threadIdx.x == 0) p.points[blockIdx.x] = count;
  const unsigned* words = count < 0 ? cells.words : reinterpret_cast<const unsigned*>(outline);
  for (int i = threadIdx.x; i < (count < 0 ? cells.across * cells.height : count); i += blockDim.x) {
    reinterpret_cast<unsigned*>(p.out + job.offset)[i] = words[i];
  }
}
