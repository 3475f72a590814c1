// Makes an upright copy of a picture with boxes and labels on it, as vision/drawing.py does.
#include "picture.cuh"

// Mirrors MARK in runtime/drawing_jobs.py.
struct Mark {
  int left, top, right, bottom;  // The last two are just outside it.
  unsigned colour;               // with red in the lowest byte
  int opacities;                 // their offset from the first mark, or -1 for a solid rectangle
};

// Mirrors DRAW in runtime/gpu/kernel_arguments.py.
struct Draw {
  const Picture* picture;
  const Mark* marks;  // The last is on top.
  unsigned char* out;  // RGB
  int count;
};

// Grid: blocks over the pixels.
extern "C" __global__ void draw(const Draw p) {
  const Picture picture = *p.picture;
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= picture.width * picture.height) return;
  const int x = index % picture.width, y = index / picture.width;
  const RgbPixel pixel(picture, x, y);
  int levels[3] = {pixel[0], pixel[1], pixel[2]};
  for (int at = 0; at < p.count; ++at) {
    const Mark mark = p.marks[at];
    if (y < mark.top || y >= mark.bottom || x < mark.left || x >= mark.right) continue;
    const int offset = mark.opacities + (y - mark.top) * (mark.right - mark.left) + x - mark.left;
    const int opacity = mark.opacities < 0 ? 255 : reinterpret_cast<const unsigned char*>(p.marks)[offset];
    for (int i = 0; i < 3; ++i) {
      levels[i] = (levels[i] * (255 - opacity) + (mark.colour >> 8 * i & 255) * opacity + 127) / 255;
    }
  }
  for (int i = 0; i < 3; ++i) p.out[3 * index + i] = levels[i];
}
