// Draws boxes and labels on decoded pictures, in place, as vision/drawing.py does.
#include "picture.cuh"

// Mirrors MARK in runtime/drawing_jobs.py.
struct Mark {
  int left, top, right, bottom;  // The last two are just outside it.
  unsigned colour;               // with red in the lowest byte
  int opacities;                 // their offset from the first mark, or -1 for a solid rectangle
};

// Mirrors DRAWING and DRAW in runtime/gpu/kernel_arguments.py.
struct Drawing {
  const Mark* marks;  // The last is on top.
  int count;
};
struct Draw {
  const Picture* pictures;
  const Drawing* drawings;
};

// Grid: a block for each picture.
extern "C" __global__ void draw(const Draw p) {
  const Picture picture = p.pictures[blockIdx.x];
  const Drawing drawing = p.drawings[blockIdx.x];
  const auto* masks = reinterpret_cast<const unsigned char*>(drawing.marks);
  for (int at = 0; at < drawing.count; ++at) {
    const Mark mark = drawing.marks[at];
    const int left = max(mark.left, 0), width = max(min(mark.right, picture.width) - left, 0);
    const int top = max(mark.top, 0), height = max(min(mark.bottom, picture.height) - top, 0);
    for (int index = threadIdx.x; index < width * height; index += blockDim.x) {
      const int x = left + index % width, y = top + index / width;
      const int offset = mark.opacities + (y - mark.top) * (mark.right - mark.left) + x - mark.left;
      const int opacity = mark.opacities < 0 ? 255 : masks[offset];
      auto* levels = const_cast<unsigned char*>(RgbPixel(picture, x, y).levels);
      for (int i = 0; i < 3; ++i) {
        levels[i] = (levels[i] * (255 - opacity) + (mark.colour >> 8 * i & 255) * opacity + 127) / 255;
      }
    }
    __syncthreads();
  }
}
