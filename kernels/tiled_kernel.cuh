// An implicit matrix product with pixels as the A operand, in registers, and weights as B, in shared
// memory. A block keeps one range of output channels, and works through tiles of pixels. The stages
// of the next tile are already loading while it finishes one.
//
// A 3 x 3 kernel loads a tile with its border, the halo, once for all nine taps. The images of a
// batch count as one tall image, whose rows are called lines.
#pragma once
#include <pipelining.cuh>

#include "common.cuh"
#include "tiled_layout.h"

namespace fusedet {

// Shared memory holds the barriers, 16 zero bytes, a flag for each of the block's first tiles that
// is needed, the constants, the stages and the stem's halo.
constexpr int kMaxStages = 5, kZerosAt = 64, kFlagsAt = 128, kFlags = 128, kConstantsAt = kFlagsAt + kFlags;

struct TiledArguments {
  TiledConvolution layer;
  Divisor byBlocksAcross, byTilesAcross, byTileWidth, byHaloWidth, byReachWidth, byPatchWidth, byWidth, byHeight;
  int blocksAcross, tiles, tilesAcross, tileWidth, tileHeight, lines;
  int haloWidth, haloPixels;
  int reachWidth, reachPixels;   // of a tile with its reach
  int patchWidth, patchVectors;  // of the stem's input, in vectors of 4 pixels
  int pitch;                     // An odd number of 16 bytes, which avoids bank conflicts.
  int groupShift;                // log2 of the 16-byte vectors of a pixel in a stage
  int steps, stepsInStage, stages;
  int headBytes, blockBytes, stagesAt, stageBytes, inputBytes, haloAt;
  bool resident;
};

// The more sums a thread holds, the fewer threads fit.
constexpr int maxThreads(int channels, int rowTiles) { return channels * rowTiles <= 128 ? 512 : 256; }

#ifndef FUSEDET_NO_PIPELINING

// sums[row] += a[i][row] * the i-th matrix from `b` on, for each i.
template <int Count, int Rows, int Tiles>
__device__ __forceinline__ void multiply(float (*sums)[Tiles][4], const uint4 (&a)[Count][Rows], uint32_t b) {
#ifdef FUSEDET_WGMMA
#pragma unroll
  for (int row = 0; row < Rows; ++row) pin(sums[row]);
  beginProducts();
#pragma unroll
  for (int i = 0; i < Count * Rows; ++i) {
    startProduct<Tiles>(sums[i % Rows], a[i / Rows][i % Rows], b + i / Rows * matrixBytes(8 * Tiles));
  }
  finishProducts();
#pragma unroll
  for (int row = 0; row < Rows; ++row) pin(sums[row]);
#else
#pragma unroll
  for (int i = 0; i < Count * Tiles; i += 2) {
    const uint4 weights = loadMatrices(b + i * 256 + threadIdx.x % 32 * 16);
#pragma unroll
    for (int row = 0; row < Rows; ++row) {
      multiplyTiles(sums[row][i % Tiles], a[i / Tiles][row], weights.x, weights.y);
      multiplyTiles(sums[row][i % Tiles + 1], a[i / Tiles][row], weights.z, weights.w);
    }
  }
#endif
}

__device__ __forceinline__ uint32_t activate(float low, float high, bool withSilu) {
  return withSilu ? packHalves(silu(low), silu(high)) : packHalves(low, high);
}

template <Form F, int Channels, int Rows>
class TiledBlock {
  static constexpr int kTiles = Channels / 8, kStepBytes = stepBytes(F, Channels);
  static constexpr int kLanesAt = tapsOf(F) * matrixBytes(Channels);
  using Sums = float[kTiles][4];

  struct Place {
    int line, x;
  };

  // A stage's work, and where it is kept. In each turn, a block takes one tile.
  struct Cursor {
    int turn, step, slot;
  };

 public:
  __device__ explicit TiledBlock(const TiledArguments& arguments)
      : p(arguments), c(arguments.layer.conv), shared_(dynamicShared<char>()), base_(sharedAddress(shared_)) {}

  __device__ __forceinline__ void run() {
    firstTile_ = p.byBlocksAcross.divide(blockIdx.x);
    across_ = blockIdx.x - firstTile_ * p.blocksAcross;
    tileStep_ = p.byBlocksAcross.divide(gridDim.x);
    initBarriers(base_, kMaxStages + 1);
    if (threadIdx.x == 0) store(shared_ + kZerosAt, make_uint4(0, 0, 0, 0));
    if (threadIdx.x < kFlags) shared_[kFlagsAt + threadIdx.x] = 0;
    __syncthreads();
    copyBulk(base_ + kConstantsAt, weights(), p.stagesAt - kConstantsAt, barrier(kMaxStages));
    commitCopies();
    if (p.layer.needed) flagNeededTiles();
    const int firstTurn = neededTurn(0);
    Cursor ahead{firstTurn, 0, 0};
    for (int i = 1; i < p.stages; ++i) startStage(ahead);
    waitForCopies(p.stages - 1);
    __syncthreads();
    waitForBulk(barrier(kMaxStages), 0);

    for (int turn = firstTurn, slot = 0, parity = 0; tileOf(turn) < p.tiles; turn = neededTurn(turn + 1)) {
      const int tile = tileOf(turn);
      const Place corner = cornerOf(tile);
      findRows(corner);
      Sums sums[Rows];
#pragma unroll
      for (int row = 0; row < Rows; ++row) setToBias(sums[row], kConstantsAt);
      for (int step = 0; step < p.steps; step += p.stepsInStage) {
        waitForCopies(p.stages - 2);
        __syncthreads();  // The stage has arrived, and nobody still reads the one before it.
        startStage(ahead);
        if (!p.resident) waitForBulk(barrier(slot), parity);
        const int input = p.stagesAt + slot * p.stageBytes;
        const int matrices = p.resident ? kConstantsAt + p.headBytes + step * kStepBytes : input + p.inputBytes;
        computeStage(sums, corner, input, matrices, min(p.stepsInStage, p.steps - step));
        if (++slot == p.stages) slot = 0, parity ^= 1;
      }
#pragma unroll
      for (int row = 0; row < Rows; ++row) finish(sums[row], corner, row);
    }
  }

 private:
  __device__ int lane() const { return threadIdx.x % 32; }
  __device__ uint32_t barrier(int index) const { return base_ + 8 * index; }
  __device__ const char* weights() const { return static_cast<const char*>(c.weights) + across_ * p.blockBytes; }

  __device__ int tileOf(int turn) const { return firstTile_ + turn * tileStep_; }

  __device__ int neededTurn(int turn) const {
    while (p.layer.needed && turn < kFlags && tileOf(turn) < p.tiles && !shared_[kFlagsAt + turn]) ++turn;
    return turn;
  }

  __device__ __forceinline__ void flagNeededTiles() {
    const int width = F == Form::kPointwise ? 1 : c.outWidth;
    for (int turn = threadIdx.x / 32; turn < kFlags && tileOf(turn) < p.tiles; turn += blockDim.x / 32) {
      const Place corner = cornerOf(tileOf(turn));
      int found = 0;
#pragma unroll 4
      for (int at = lane(); at < p.reachPixels; at += 32) {
        const int row = p.byReachWidth.divide(at);
        const int line = corner.line - p.layer.reach + row, x = corner.x - p.layer.reach + at - row * p.reachWidth;
        found |= p.layer.needed[min(max(line, 0), p.lines - 1) * width + min(max(x, 0), width - 1)];
      }
      if (found) shared_[kFlagsAt + turn] = 1;
    }
    __syncthreads();
  }

  // A plain 1 x 1 kernel sees a column of pixels, each with a line of its own.
  __device__ Place cornerOf(int tile) const {
    if (F == Form::kPointwise) return {tile * p.tileHeight, 0};
    const int down = p.byTilesAcross.divide(tile);
    return {down * p.tileHeight, (tile - down * p.tilesAcross) * p.tileWidth};
  }

  // The place in the tile of one of the 16 pixels in a row tile of this warp.
  __device__ Place placeOf(int row, int pixel) const {
    const int index = (threadIdx.x / 32 * Rows + row) * 16 + pixel;
    if (F == Form::kPointwise) return {index, 0};
    const int line = p.byTileWidth.divide(index);
    return {line, index - line * p.tileWidth};
  }

  __device__ int rowInImage(int line) const { return line - p.byHeight.divide(line) * c.outHeight; }

  // At stride 2, the halo keeps a row's even columns before its odd ones, to avoid bank conflicts.
  __device__ int placeOfColumn(int column) const {
    return c.stride == 2 ? column % 2 * (p.tileWidth + 1) + column / 2 : column;
  }

  __device__ __forceinline__ void startStage(Cursor& at) const {
    if (const int tile = tileOf(at.turn); tile < p.tiles) {
      const uint32_t to = base_ + p.stagesAt + at.slot * p.stageBytes;
      if (!p.resident) {
        const int bytes = min(p.stepsInStage, p.steps - at.step) * kStepBytes;
        copyBulk(to + p.inputBytes, weights() + p.headBytes + at.step * kStepBytes, bytes, barrier(at.slot));
      }
      if constexpr (F == Form::kStem) loadPatch(to, cornerOf(tile));
      else loadFeatures(to, cornerOf(tile), at.step);
      if ((at.step += p.stepsInStage) >= p.steps) at.step = 0, at.turn = neededTurn(at.turn + 1);
      if (++at.slot == p.stages) at.slot = 0;
    }
    commitCopies();
  }

  __device__ __forceinline__ void loadFeatures(uint32_t to, Place corner, int step) const {
    const int group = threadIdx.x & ((1 << p.groupShift) - 1), stride = blockDim.x >> p.groupShift;
    int channel = step * 16 + group * 8, index = 0;
    if (channel >= p.steps * 16) return;
    const bool exists = channel < c.inChannels;
    while (exists && channel >= c.sources[index].channels) channel -= c.sources[index++].channels;
    const ChannelRange& source = c.sources[index];
    const char* data = reinterpret_cast<const char*>(source.data + channel);
    const int64_t pixelBytes = source.pixelStride * 2;
    const bool upsampled = source.upsampled;
    to += group * 16;
#pragma unroll 2
    for (int at = threadIdx.x >> p.groupShift; at < p.haloPixels; at += stride) {
      if constexpr (F == Form::kPointwise) {
        int pixel = corner.line + at;
        const bool inside = exists && pixel < p.lines;
        if (upsampled) {
          const int line = p.byWidth.divide(pixel);
          pixel = (line >> 1) * (c.outWidth >> 1) + ((pixel - line * c.outWidth) >> 1);
        }
        copyAsync(to + at * p.pitch, data + pixel * pixelBytes, inside);
      } else {
        const int row = p.byHaloWidth.divide(at), column = at - row * p.haloWidth;
        const unsigned line = corner.line * c.stride - 1 + row, x = corner.x * c.stride - 1 + column;
        const bool inside = exists && line < unsigned(p.lines * c.stride) && x < unsigned(c.inWidth);
        copyAsync(to + (at - column + placeOfColumn(column)) * p.pitch,
                  data + static_cast<int>(line * c.inWidth + x) * pixelBytes, inside);
      }
    }
  }

  // The pixels under the halo. The first column is spare, so that vectors are aligned.
  __device__ __forceinline__ void loadPatch(uint32_t to, Place corner) const {
    const int firstRow = rowInImage(corner.line) == 0 ? 3 : 0;
    for (int at = threadIdx.x; at < p.patchVectors; at += blockDim.x) {
      const int row = p.byPatchWidth.divide(at), x = corner.x - 1 + at - row * p.patchWidth;
      const int64_t vector = (corner.line * 4 - 3 + row) * c.outWidth + x;
      copyAsync(to + at * 16, p.layer.pixels + vector * 4, row >= firstRow && x >= 0 && x < c.outWidth);
    }
  }

  // Where this lane's rows of the A operand start in a stage, and whether an image's edge hides
  // their upper or lower taps.
  __device__ __forceinline__ void findRows(Place corner) {
#pragma unroll
    for (int row = 0; row < Rows; ++row) {
      const Place place = placeOf(row, lane() % 16);
      if constexpr (F == Form::kPointwise) {
        rowAt_[row] = place.line * p.pitch + lane() / 16 * 16;
      } else {
        const int line = min(place.line, p.tileHeight - 1), y = rowInImage(corner.line + line);
        rowAt_[row] = (line * c.stride * p.haloWidth + place.x) * p.pitch + lane() / 16 * 16;
        isTop_[row] = y == 0;
        isBottom_[row] = y == c.outHeight - 1 && c.stride == 1;
      }
    }
  }

  __device__ __forceinline__ uint4 loadTap(int input, int row, int tap) const {
    const bool hidden = tap < 3 ? isTop_[row] : tap >= 6 && isBottom_[row];
    const int at = input + rowAt_[row] + (tap / 3 * p.haloWidth + placeOfColumn(tap % 3)) * p.pitch;
    return loadMatrices(base_ + (hidden ? kZerosAt : at));
  }

  __device__ __forceinline__ void computeStage(Sums (&sums)[Rows], Place corner, int input, int matrices, int steps) {
    if constexpr (F == Form::kStem) {
      for (int step = 0; step < steps; ++step) computeStem(corner, input, matrices + step * kStepBytes, step);
      __syncthreads();
      input = p.haloAt;
    }
    constexpr int kSteps = F == Form::kPointwise ? 2 : 1;
#pragma unroll 1
    for (int step = 0; step < steps; step += kSteps, input += 32 * kSteps, matrices += kSteps * kStepBytes) {
      if constexpr (F == Form::kPointwise) {
        uint4 a[2][Rows];
#pragma unroll
        for (int i = 0; i < 2 * Rows; ++i) a[i % 2][i / 2] = loadMatrices(base_ + input + rowAt_[i / 2] + i % 2 * 32);
        multiply(sums, a, base_ + matrices);
      } else if constexpr (F == Form::kSeparable) {
        uint4 a[1][Rows];
        computeDepthwise(a[0], input, matrices);
        multiply(sums, a, base_ + matrices);
      } else {
        constexpr int kTaps = Rows == 1 && Channels <= 80 ? 9 : 3;  // as many as the registers hold
#pragma unroll
        for (int tap = 0; tap < 9; tap += kTaps) {
          uint4 a[kTaps][Rows];
#pragma unroll
          for (int i = 0; i < kTaps * Rows; ++i) a[i / Rows][i % Rows] = loadTap(input, i % Rows, tap + i / Rows);
          multiply(sums, a, base_ + matrices + tap * matrixBytes(Channels));
        }
      }
    }
  }

  template <typename V>
  __device__ __forceinline__ V laneVector(int matrices, int index) const {
    return load<V>(shared_ + matrices + kLanesAt + index * 512 + lane() * 16);
  }

  // On the tensor cores, whose sums have the layout of the next product's A operand.
  __device__ __forceinline__ void computeDepthwise(uint4 (&a)[Rows], int input, int matrices) const {
    const float4 bias = laneVector<float4>(matrices, 0);
    Vector<uint32_t, 4> diagonals[5];
#pragma unroll
    for (int i = 0; i < 5; ++i) diagonals[i] = laneVector<Vector<uint32_t, 4>>(matrices, 1 + i);
#pragma unroll
    for (int row = 0; row < Rows; ++row) {
      float low[4] = {bias.x, bias.y, bias.x, bias.y}, high[4] = {bias.z, bias.w, bias.z, bias.w};
#pragma unroll
      for (int tap = 0; tap < 9; ++tap) {
        const uint4 values = loadTap(input, row, tap);
        multiplyHalfTiles(low, values.x, values.y, diagonals[tap / 2].at[tap % 2 * 2]);
        multiplyHalfTiles(high, values.z, values.w, diagonals[tap / 2].at[tap % 2 * 2 + 1]);
      }
      a[row] = make_uint4(activate(low[0], low[1], true), activate(low[2], low[3], true),
                          activate(high[0], high[1], true), activate(high[2], high[3], true));
    }
  }

  // Fills 16 channels of the halo. A byte n is read as the subnormal half n / 2^24.
  __device__ __forceinline__ void computeStem(Place corner, int patch, int matrices, int step) {
    constexpr float kScale = float{1 << 24} / 255;
    const auto bias = laneVector<Vector<float, 4>>(matrices, 0);
    uint4 kernel[3];
#pragma unroll
    for (int y = 0; y < 3; ++y) kernel[y] = laneVector<uint4>(matrices, 1 + y);
#pragma unroll 2
    for (int first = threadIdx.x / 32 * 16; first < p.haloPixels; first += blockDim.x / 2) {
      uint32_t pixels[2][3];
      bool isPadding[2];
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        const int at = min(first + side * 8 + lane() / 4, p.haloPixels - 1);
        const int row = p.byHaloWidth.divide(at), place = at - row * p.haloWidth;
        const int column = 2 * place - (place > p.tileWidth ? p.haloWidth : 0);
        const char* window = shared_ + patch + row * p.patchWidth * 32 + (2 * column + 1 + min(lane() % 4, 2)) * 4;
        isPadding[side] = (corner.x | column) == 0;
#pragma unroll
        for (int y = 0; y < 3; ++y) pixels[side][y] = load<uint32_t>(window + y * p.patchWidth * 16);
      }
      float sums[2][4] = {};
#pragma unroll
      for (int y = 0; y < 3; ++y) {
        const uint4 a = make_uint4(__byte_perm(pixels[0][y], 0, 0x4140), __byte_perm(pixels[1][y], 0, 0x4140),
                                   __byte_perm(pixels[0][y], 0, 0x4342), __byte_perm(pixels[1][y], 0, 0x4342));
        multiplyTiles(sums[0], a, kernel[y].x, kernel[y].y);
        multiplyTiles(sums[1], a, kernel[y].z, kernel[y].w);
      }
      char* out = shared_ + p.haloAt + (first + lane() / 4) * p.pitch + step * 32 + lane() % 4 * 4;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int half = i / 2, side = i % 2;
        const uint32_t pair = activate(fmaf(sums[half][2 * side], kScale, bias.at[2 * half]),
                                       fmaf(sums[half][2 * side + 1], kScale, bias.at[2 * half + 1]), true);
        store(out + side * 8 * p.pitch + half * 16, isPadding[side] ? 0u : pair);
      }
    }
  }

  // The first of this lane's two channels in a tile of 8 columns.
  __device__ int channelOf(int tile) const {
    return tile / 4 * 32 + lane() % 4 * (tile / 4 * 4 + 4 <= kTiles ? 8 : 4) + tile % 4 * 2;
  }

  __device__ __forceinline__ void setToBias(Sums& sums, int at) const {
#pragma unroll
    for (int tile = 0; tile < kTiles; tile += 2) {
      const float4 bias = load<float4>(shared_ + at + channelOf(tile) * 4);
      sums[tile][0] = sums[tile][2] = bias.x, sums[tile][1] = sums[tile][3] = bias.y;
      sums[tile + 1][0] = sums[tile + 1][2] = bias.z, sums[tile + 1][1] = sums[tile + 1][3] = bias.w;
    }
  }

  static __device__ __forceinline__ void applySilu(Sums& sums) {
#pragma unroll
    for (int i = 0; i < kTiles * 4; ++i) sums[i / 4][i % 4] = silu(sums[i / 4][i % 4]);
  }

  __device__ __forceinline__ void finish(Sums& sums, Place corner, int row) const {
    if (c.silu) applySilu(sums);
    if constexpr (Channels <= 128) {
      if (p.layer.hasAfter) {
        uint4 a[kTiles / 2][1];
#pragma unroll
        for (int i = 0; i < kTiles / 2; ++i) {
          const float *low = sums[2 * i], *high = sums[2 * i + 1];
          a[i][0] = make_uint4(packHalves(low[0], low[1]), packHalves(low[2], low[3]), packHalves(high[0], high[1]),
                               packHalves(high[2], high[3]));
        }
        Sums next;
        setToBias(next, kConstantsAt + Channels * 4);
        multiply(&next, a, base_ + kConstantsAt + biasBytes(Channels));
        if (p.layer.afterSilu) applySilu(next);
        return write(next, corner, row);
      }
    }
    write(sums, corner, row);
  }

  __device__ __forceinline__ void write(const Sums& sums, Place corner, int row) const {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const Place place = placeOf(row, side * 8 + lane() / 4);
      const int line = corner.line + place.line, x = corner.x + place.x;
      if (place.line >= p.tileHeight || line >= p.lines || x >= c.outWidth) continue;
      const int64_t pixel = F == Form::kPointwise ? line : line * c.outWidth + x;
      if constexpr (kTiles >= 4) writeRuns<4>(sums, side, pixel, 0, kTiles / 4 * 4);
      if constexpr (kTiles % 4 != 0) writeRuns<2>(sums, side, pixel, kTiles - 2, kTiles);
    }
  }

  // Each run of `Count` tiles is one vector.
  template <int Count>
  __device__ __forceinline__ void writeRuns(const Sums& sums, int side, int64_t pixel, int first, int end) const {
    using Pairs = Vector<uint32_t, Count>;
    const __half* residual = c.residual.data + pixel * c.residual.pixelStride;
#pragma unroll
    for (int tile = first; tile < end; tile += Count) {
      const int channel = across_ * Channels + channelOf(tile);
      if (channel >= c.outChannels) break;
      Pairs result;
#pragma unroll
      for (int i = 0; i < Count; ++i) result.at[i] = packHalves(sums[tile + i][2 * side], sums[tile + i][2 * side + 1]);
      if (c.residual.data) {
        const Pairs added = load<Pairs>(residual + channel);
#pragma unroll
        for (int i = 0; i < Count; ++i) result.at[i] = addHalves(result.at[i], added.at[i]);
      }
      store(c.out + pixel * c.outChannels + channel, result);
    }
  }

  const TiledArguments& p;
  const Convolution& c;
  char* const shared_;
  const uint32_t base_;
  int across_, firstTile_, tileStep_, rowAt_[Rows];
  bool isTop_[Rows], isBottom_[Rows];
};

#endif

template <Form F, int Channels, int Rows>
__global__ void __launch_bounds__(maxThreads(Channels, Rows)) tiledKernel(const __grid_constant__ TiledArguments p) {
#ifndef FUSEDET_NO_PIPELINING
  TiledBlock<F, Channels, Rows>(p).run();
#endif
}

using TiledKernel = void (*)(TiledArguments);

// Null if there is none. Each form has a file of its own, so that they compile in parallel.
TiledKernel pointwiseKernel(int channels, int rowTiles);
TiledKernel spatialKernel(int channels, int rowTiles);
TiledKernel separableKernel(int channels, int rowTiles);
TiledKernel stemKernel(int channels, int rowTiles);

template <Form F, int Channels, int... Others>
TiledKernel findKernel(int channels, int rowTiles) {
  if (channels == Channels && rowTiles == 1) return tiledKernel<F, Channels, 1>;
  if constexpr (Channels <= 128) {  // More would not fit in the registers.
    if (channels == Channels && rowTiles == 2) return tiledKernel<F, Channels, 2>;
  }
  if constexpr (sizeof...(Others) > 0) return findKernel<F, Others...>(channels, rowTiles);
  return nullptr;
}

}  // namespace fusedet
