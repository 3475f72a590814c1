// Turns, resizes and pads or crops RGB and NV12 pictures into a network's input. The arithmetic is
// the fixed-point filter that OpenCV applies to 8-bit pictures, or Pillow's, so a picture gives the
// same input whichever processor resized it.
#include "picture.cuh"

constexpr int kGrey = 114;
constexpr int kOne = 2048;

struct Taps {
  int first, second, weight;  // the weight of the second
};

__device__ Taps findTaps(int position, int fitSize, int size) {
  const float centre = static_cast<float>((position + 0.5) * (static_cast<double>(size) / fitSize) - 0.5);
  const int before = static_cast<int>(floorf(centre));
  return {max(before, 0), min(before + 1, size - 1), __float2int_rn((centre - before) * kOne)};
}

// Four pixels share one pair of chroma samples, and each term is rounded down, as in FFmpeg's conversion
// on x86. Exact levels would be about one higher, which can move a box by three pixels.
struct Nv12Pixel {
  unsigned levels;

  __device__ Nv12Pixel(const Picture& p, int x, int y) {
    const StoredPixel place = findStored(p, x, y);
    const StoredPixel pair{place.column & ~1, place.row / 2, place.rowLength};
    const unsigned char* chroma = p.pixels + p.width * p.height + pair.index();
    const int matrix = p.colours >> 1;  // BT.601, BT.709 or BT.2020
    const bool isFull = p.colours & 1;
    const float ofRed = matrix == 1 ? 0.299f : matrix == 2 ? 0.2126f : 0.2627f;
    const float ofBlue = matrix == 1 ? 0.114f : matrix == 2 ? 0.0722f : 0.0593f;
    const float toGreen = matrix == 1 ? -1 / 0.587f : matrix == 2 ? -1 / 0.7152f : -1 / 0.678f;
    const float gain = isFull ? 2 : 255.0f / 112, toBlue = gain * (1 - ofBlue), toRed = gain * (1 - ofRed);
    const int luma = isFull ? p.pixels[place.index()] : term(p.pixels[place.index()] - 16, 255.0f / 219);
    const int u = chroma[0] - 128, v = chroma[1] - 128;
    const int green = term(u, toBlue * ofBlue * toGreen) + term(v, toRed * ofRed * toGreen);
    levels = level(luma + term(v, toRed)) | level(luma + green) << 8 | level(luma + term(u, toBlue)) << 16;
  }
  __device__ int operator[](int channel) const { return levels >> 8 * channel & 255; }
  __device__ static int term(int value, float factor) { return value * __float2int_rn(factor * 8192) >> 13; }
  __device__ static unsigned level(int value) { return min(max(value, 0), 255); }
};

// Pillow's bilinear or bicubic filter, which widens when the picture shrinks. With doubles it gives
// Pillow's very levels. Floats may miss them by one, but many GPUs are far slower with doubles.
template <class Real, bool kCubic>
struct Filter {
  static constexpr int kBits = 22;
  static constexpr Real kHalf = 0.5;
  int first, end;
  Real centre, slope, scale;

  __device__ Filter(int position, int fitSize, int size) {
    const Real step = static_cast<Real>(size) / fitSize, widening = step > 1 ? step : 1;
    const Real radius = kCubic ? 2 * widening : widening;
    centre = (position + kHalf) * step, slope = 1 / widening;
    first = max(static_cast<int>(centre - radius + kHalf), 0);
    end = min(static_cast<int>(centre + radius + kHalf), size);
    Real total = 0;
    for (int at = first; at < end; ++at) total += height(at);
    scale = (1 << kBits) / total;
  }
  __device__ Real height(int at) const {
    const Real offset = at + kHalf - centre, x = (offset < 0 ? -offset : offset) * slope;
    if (!kCubic) return x < 1 ? 1 - x : 0;
    return x < 1 ? (3 * x - 5) * x * x / 2 + 1 : x < 2 ? 2 - ((x - 5) * x + 8) * x / 2 : 0;
  }
  __device__ int weight(int at) const {
    const Real exact = height(at) * scale;
    return static_cast<int>(kCubic && exact < 0 ? exact - kHalf : exact + kHalf);
  }
  __device__ static int level(int sum) { return min(max((sum + (1 << (kBits - 1))) >> kBits, 0), 255); }
};

// Across and then down, rounding to 8 bits after each, as Pillow does.
template <class Pixel, class Filter>
__device__ unsigned sampleAntialiased(const Picture& p, int x, int y) {
  const Filter across(x, p.fitWidth, p.width), down(y, p.fitHeight, p.height);
  int sums[3] = {};
  for (int row = down.first; row < down.end; ++row) {
    int rowSums[3] = {};
    for (int column = across.first; column < across.end; ++column) {
      const Pixel pixel(p, column, row);
      const int weight = across.weight(column);
      for (int i = 0; i < 3; ++i) rowSums[i] += pixel[i] * weight;
    }
    const int weight = down.weight(row);
    for (int i = 0; i < 3; ++i) sums[i] += Filter::level(rowSums[i]) * weight;
  }
  return Filter::level(sums[0]) | Filter::level(sums[1]) << 8 | Filter::level(sums[2]) << 16;
}

// Red in the lowest byte.
template <class Pixel, bool kAntialias>
__device__ unsigned samplePicture(const Picture& p, int x, int y) {
  x -= p.left, y -= p.top;
  if (x < 0 || y < 0 || x >= p.fitWidth || y >= p.fitHeight) return kGrey * 0x010101;
  if (p.fitWidth == p.width && p.fitHeight == p.height) {
    const Pixel pixel(p, x, y);
    return pixel[0] | pixel[1] << 8 | pixel[2] << 16;
  }
  if (kAntialias) return sampleAntialiased<Pixel, Filter<double, false>>(p, x, y);
  const Taps across = findTaps(x, p.fitWidth, p.width), down = findTaps(y, p.fitHeight, p.height);
  const Pixel a(p, across.first, down.first), b(p, across.second, down.first);
  const Pixel c(p, across.first, down.second), d(p, across.second, down.second);
  unsigned packed = 0;
  for (int i = 0; i < 3; ++i) {
    const int upper = (a[i] * (kOne - across.weight) + b[i] * across.weight) >> 4;
    const int lower = (c[i] * (kOne - across.weight) + d[i] * across.weight) >> 4;
    packed |= ((upper * (kOne - down.weight) >> 16) + (lower * down.weight >> 16) + 2) >> 2 << 8 * i;
  }
  return packed;
}

// Mirrors LETTERBOX in runtime/gpu/kernel_arguments.py.
struct Letterbox {
  const Picture* pictures;
  void* out;
  int width, height;
  int packed;  // one int32 a pixel, or else FP32 planes from 0 to 1
};

template <bool kAntialias>
__device__ void writePixel(const Letterbox& p) {
  const int area = p.width * p.height, index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= area) return;
  const Picture picture = p.pictures[blockIdx.y];
  const int x = index % p.width, y = index / p.width;
  const unsigned pixel = picture.colours ? samplePicture<Nv12Pixel, kAntialias>(picture, x, y)
                                         : samplePicture<RgbPixel, kAntialias>(picture, x, y);
  const long long slot = picture.slot;
  if (p.packed) {
    static_cast<unsigned*>(p.out)[slot * area + index] = pixel;
    return;
  }
  for (int i = 0; i < 3; ++i) {
    static_cast<float*>(p.out)[(slot * 3 + i) * area + index] = (pixel >> 8 * i & 255) / 255.0f;
  }
}

// Grid: blocks over the input's pixels, by pictures. Two kernels, since Pillow's filter needs
// nearly twice the registers.
extern "C" __global__ void letterbox(const Letterbox p) { writePixel<false>(p); }
extern "C" __global__ void stretch(const Letterbox p) { writePixel<true>(p); }

// Mirrors CENTRE_CROP in runtime/gpu/kernel_arguments.py.
struct CentreCrop {
  const Picture* pictures;  // each at least as large as the input, so left and top are not positive
  float* out;               // planes
  int width, height, cubic;
  float mean[3], deviation[3];
};

template <class Pixel>
__device__ unsigned sampleCrop(const Picture& p, int x, int y, bool cubic) {
  return cubic ? sampleAntialiased<Pixel, Filter<float, true>>(p, x, y)
               : sampleAntialiased<Pixel, Filter<float, false>>(p, x, y);
}

// A classifier's input, as vision/cropping.py makes it. Grid: as above.
extern "C" __global__ void centre_crop(const CentreCrop p) {
  const int area = p.width * p.height, index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= area) return;
  const Picture picture = p.pictures[blockIdx.y];
  const int x = index % p.width - picture.left, y = index / p.width - picture.top;
  const unsigned pixel = !picture.fitWidth ? 0
                         : picture.colours ? sampleCrop<Nv12Pixel>(picture, x, y, p.cubic)
                                           : sampleCrop<RgbPixel>(picture, x, y, p.cubic);
  for (int i = 0; i < 3; ++i) {
    p.out[(picture.slot * 3LL + i) * area + index] = ((pixel >> 8 * i & 255) / 255.0f - p.mean[i]) / p.deviation[i];
  }
}
