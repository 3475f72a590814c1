// Packs weights as tiled_layout.h describes.
#include <cstring>

#include "tiled_layout.h"

namespace fusedet {
namespace {

template <typename T>
void append(std::vector<char>& packed, T value) {
  packed.resize(packed.size() + sizeof value);
  std::memcpy(&packed[packed.size() - sizeof value], &value, sizeof value);
}

// Zero outside the layer, which pads it.
float weightAt(const Layer& layer, int out, int in, int tap, int taps) {
  const int outs = layer.bias.size(), ins = layer.weights.size() / outs / taps;
  return out < outs && in < ins ? layer.weights[(static_cast<size_t>(out) * ins + in) * taps + tap] : 0;
}

float biasAt(const Layer& layer, size_t out) { return out < layer.bias.size() ? layer.bias[out] : 0; }

template <typename Weight>
void appendMatrix(std::vector<char>& packed, int channels, Weight weight) {
  for (int i = 0; i < channels * 16; ++i) {
    const int column = i / 128 * 8 + i / 8 % 8, depth = i / 64 % 2 * 8 + i % 8;
    append(packed, __float2half(weight(channelOfColumn(column, channels), depth)));
  }
}

// `weight` gives each half of the B operands of a lane, by its place among them.
template <typename Weight>
void appendLanes(std::vector<char>& packed, Form form, const Layer& layer, int first, Weight weight) {
  for (int i = 0; i < 32 * 4; ++i) append(packed, biasAt(layer, first + i / 2 % 2 * 8 + i / 4 % 4 * 2 + i % 2));
  for (int i = 0; i < (laneVectors(form) - 1) * 256; ++i) {
    append(packed, __float2half(weight(i / 8 % 32, i / 256 * 8 + i % 8)));
  }
}

// A diagonal matrix for each tap and each 8 channels.
void appendDepthwise(std::vector<char>& packed, const Layer& layer, int first) {
  appendLanes(packed, Form::kSeparable, layer, first, [&](int lane, int place) {
    const int tap = place / 4, column = lane / 4, depth = lane % 4 * 2 + place % 2;
    return tap < 9 && depth == column ? weightAt(layer, first + place / 2 % 2 * 8 + column, 0, tap, 9) : 0;
  });
}

// A matrix for each row of the window and each 8 channels. A lane has one pixel's four bytes.
void appendStem(std::vector<char>& packed, const Layer& layer, int first) {
  appendLanes(packed, Form::kStem, layer, first, [&](int lane, int place) {
    const int out = first + place / 4 % 2 * 8 + lane / 4, x = lane % 4;
    return x < 3 ? weightAt(layer, out, place % 4, place / 8 * 3 + x, 9) : 0;
  });
}

}  // namespace

std::vector<char> packTiled(const TiledWeights& w, int channels) {
  const Form form = formOf(w.input, w.kernel);
  std::vector<char> packed;
  for (int first = 0; first < static_cast<int>(w.main.bias.size()); first += channels) {
    for (int i = 0; i < channels; ++i) append(packed, biasAt(w.main, first + i));
    for (int i = 0; i < channels; ++i) append(packed, biasAt(w.after, i));
    for (int start = 0; start < channels && !w.after.bias.empty(); start += 16) {
      appendMatrix(packed, channels, [&](int out, int depth) {
        return weightAt(w.after, out, channelOfColumn(start + depth, channels), 0, 1);
      });
    }
    for (int start = 0; start < 16 * stepsOf(form, w.inChannels); start += 16) {
      for (int tap = 0; tap < tapsOf(form); ++tap) {
        appendMatrix(packed, channels, [&](int out, int depth) {
          return weightAt(w.main, first + out, start + depth, tap, tapsOf(form));
        });
      }
      if (form == Form::kSeparable) appendDepthwise(packed, w.before, start);
      if (form == Form::kStem) appendStem(packed, w.before, start);
    }
  }
  return packed;
}

}  // namespace fusedet
