// Makes the kept boxes' masks as runtime/cpu/masks.py does, with one bit for each cell of a box's
// window.
#include "mask_job.cuh"

// Mirrors RENDER_MASKS in runtime/gpu/kernel_arguments.py.
struct RenderMasks {
  const MaskJob* jobs;
  const float* prototypes;  // [batch, channels, height, width]
  const float* detections;  // gather.cu's rows: six columns, and then a coefficient for each channel
  unsigned char* bits;      // out
  int channels, height, width, stride;
};

// A block of 256 threads fills a tile of this many cells, and each thread fills 32 of them.
constexpr int kTileWidth = 256, kTileHeight = 32, kTileWords = kTileWidth / 32;
constexpr int kMaxPrototypes = 1024;

// Where a cell's centre lies among the prototypes' pixels: past `pixel`, by `fraction` of one.
struct Between {
  int pixel;
  float fraction;
};

__device__ Between locate(int cell, float shrink) {
  const float position = fmaxf((cell + 0.5f) * shrink - 0.5f, 0);
  const int pixel = static_cast<int>(position);
  return {pixel, position - pixel};
}

// Grid: a mask in x. The blocks in y share its tiles.
extern "C" __global__ void render_masks(const RenderMasks p) {
  __shared__ float logits[(kTileWidth + 2) * (kTileHeight + 2)], coefficients[kMaxPrototypes];
  __shared__ MaskJob job;
  if (threadIdx.x == 0) job = p.jobs[blockIdx.x];  // It is in the host's memory.
  __syncthreads();
  const int across = (job.width + kTileWidth - 1) / kTileWidth;
  const int tiles = across * ((job.height + kTileHeight - 1) / kTileHeight);
  if (blockIdx.y >= tiles) return;
  const float* detection = p.detections + static_cast<long long>(job.row) * (6 + p.channels);
  for (int c = threadIdx.x; c < p.channels; c += blockDim.x) coefficients[c] = detection[6 + c];
  const int plane = p.height * p.width;
  const float* prototypes = p.prototypes + static_cast<long long>(job.image) * p.channels * plane;
  const float shrink = static_cast<float>(job.step) / p.stride;

  for (int tile = blockIdx.y; tile < tiles; tile += gridDim.y) {
    const int x = tile % across * kTileWidth, y = tile / across * kTileHeight;
    const int endX = min(x + kTileWidth, job.width), endY = min(y + kTileHeight, job.height);
    // The sum of the prototypes is needed only at their own, coarse pixels around the tile.
    const int left = locate(job.left + x, shrink).pixel, top = locate(job.top + y, shrink).pixel;
    const int columns = locate(job.left + endX - 1, shrink).pixel + 2 - left;
    const int rows = locate(job.top + endY - 1, shrink).pixel + 2 - top;
    __syncthreads();
    for (int i = threadIdx.x; i < rows * columns; i += blockDim.x) {
      const float* values = prototypes + min(top + i / columns, p.height - 1) * p.width + min(left + i % columns, p.width - 1);
      float sum = 0;
#pragma unroll 16
      for (int c = 0; c < p.channels; ++c) sum += coefficients[c] * values[c * plane];
      logits[i] = sum;
    }
    __syncthreads();

    const int ownX = x + threadIdx.x % kTileWords * 32, ownY = y + threadIdx.x / kTileWords;
    if (ownX >= endX || ownY >= endY) continue;
    const Between down = locate(job.top + ownY, shrink);
    unsigned word = 0;
    for (int bit = 0; bit < min(32, endX - ownX); ++bit) {
      const Between along = locate(job.left + ownX + bit, shrink);
      const float *upper = logits + (down.pixel - top) * columns + along.pixel - left, *lower = upper + columns;
      const float above = upper[0] + (upper[1] - upper[0]) * along.fraction;
      const float below = lower[0] + (lower[1] - lower[0]) * along.fraction;
      word |= static_cast<unsigned>(above + (below - above) * down.fraction > 0) << bit;
    }
    reinterpret_cast<unsigned*>(p.bits + job.offset)[ownY * ((job.width + 31) / 32) + ownX / 32] = word;
  }
}
