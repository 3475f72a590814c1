// How the weights of a tiled convolution are stored. Each block of output channels has a head, and
// then one part for each step of 16 input channels.
//
//   head: the biases, those of the layer after, and that layer's matrices
//   step: a matrix for each tap, then every lane's operands for the layer before
//
// A matrix has the block's channels as columns, and a depth of 16. It is stored as wgmma reads it:
// [8 columns][half of the depth][column][8 values].
#pragma once
#include "tiled_convolution.h"

namespace fusedet {

enum class Form { kPointwise, kSpatial, kSeparable, kStem };

constexpr Form formOf(Input input, int kernel) {
  if (input == Input::kFeatures) return kernel == 1 ? Form::kPointwise : Form::kSpatial;
  return input == Input::kDepthwise ? Form::kSeparable : Form::kStem;
}

__host__ __device__ constexpr int tapsOf(Form form) { return form == Form::kSpatial || form == Form::kStem ? 9 : 1; }
__host__ __device__ constexpr int matrixBytes(int channels) { return channels * 32; }
__host__ __device__ constexpr int biasBytes(int channels) { return channels * 8; }

// Each lane has this many vectors of 16 bytes in a step. The first holds its biases.
__host__ __device__ constexpr int laneVectors(Form form) {
  return form == Form::kSeparable ? 6 : form == Form::kStem ? 4 : 0;
}

__host__ __device__ constexpr int stepBytes(Form form, int channels) {
  return tapsOf(form) * matrixBytes(channels) + laneVectors(form) * 512;
}

constexpr int headBytes(int channels, bool hasAfter) {
  return biasBytes(channels) + (hasAfter ? channels / 16 * matrixBytes(channels) : 0);
}

// A plain 1 x 1 kernel takes two steps at a time.
constexpr int stepsOf(Form form, int inChannels) {
  return form == Form::kPointwise ? (inChannels + 31) / 32 * 2 : (inChannels + 15) / 16;
}

// Columns are ordered so that a lane's sums are 8 neighbouring channels, or 4 in a last group of 16.
constexpr int channelOfColumn(int column, int channels) {
  const int first = column / 32 * 32, run = channels - first >= 32 ? 8 : 4;
  return first + column % 8 / 2 * run + column % 32 / 8 * 2 + column % 2;
}

}  // namespace fusedet
