// A decoded picture on the GPU, and how to read it upright.
#pragma once

// Mirrors PICTURE in runtime/gpu/kernel_arguments.py.
struct Picture {
  const unsigned char* pixels;  // as stored, rows tightly packed
  int width, height;            // upright
  int orientation;              // EXIF, 1 to 8
  int fitWidth, fitHeight, left, top;
  short slot;     // its place in the batch
  short colours;  // 0 for RGB, or for NV12 as colour_code in vision/frames.py gives it
};

struct StoredPixel {
  int column, row, rowLength;
  __device__ long long index() const { return static_cast<long long>(row) * rowLength + column; }
};

// Where a pixel of the upright picture is stored.
__device__ StoredPixel findStored(const Picture& p, int x, int y) {
  if (0b011001100 >> p.orientation & 1) x = p.width - 1 - x;   // 2, 3, 6 and 7
  if (0b110011000 >> p.orientation & 1) y = p.height - 1 - y;  // 3, 4, 7 and 8
  return p.orientation >= 5 ? StoredPixel{y, x, p.height} : StoredPixel{x, y, p.width};
}

struct RgbPixel {
  const unsigned char* levels;
  __device__ RgbPixel(const Picture& p, int x, int y) : levels(p.pixels + findStored(p, x, y).index() * 3) {}
  __device__ int operator[](int channel) const { return levels[channel]; }
};
