// Decodes baseline JPEGs to RGB on a GPU that has no hardware decoder. NVRTC compiles this at start-up.
//
// Three kernels run in turn: read_coefficients, inverse_dct and write_rgb. Their integer arithmetic
// is libjpeg's default, so a file gives the same pixels whichever processor decoded it. A file
// that is not sound is left undecoded, and goes to the CPU.
#include "huffman.cuh"
#include "zigzag.cuh"

// Mirrors JPEG and DECODE_JPEG in runtime/gpu/kernel_arguments.py.
struct Jpeg {
  const unsigned char* file;  // with no metadata, and nothing after its end
  unsigned char* pixels;      // out: RGB as stored, rows tightly packed
  struct Workspace* workspace;
  int size;           // 0 where there is nothing to decode
  int width, height;  // as stored. The buffers were made for these, so the file must agree.
};
struct DecodeJpeg {
  const Jpeg* jpegs;
  int* unsound;  // out
};

// Holds coefficients in natural order. The inverse DCT replaces them with samples.
union Block {
  short coefficients[64];
  unsigned char samples[64];
  uint4 words[8];
};

// The blocks follow it, in the file's order. CudaJpegDecoder.workspace_bytes allows for both.
struct alignas(256) Workspace {
  unsigned char steps[3][64];  // of quantisation, for each component, in natural order
  int across, down;            // luma blocks in a unit
  int unitsAcross, blocksInUnit;
  int blocks;  // 0 until the file is shown to be sound

  __device__ Block* block(int index) { return reinterpret_cast<Block*>(this + 1) + index; }
};
static_assert(sizeof(Workspace) == 256, "");

// Reads what `readHeader` leaves out. That has already checked the bounds of each segment.
__device__ bool readLayout(const Jpeg& jpeg, const Frame& frame, Workspace& out, int (&tables)[3]) {
  const unsigned char* file = jpeg.file;
  int places[4] = {}, frameAt = 0;
  for (int at = 2, end; at < frame.start; at = end) {
    end = at + 2 + (file[at + 2] << 8 | file[at + 3]);
    if (file[at + 1] == 0xC0) frameAt = at + 4;
    if (file[at + 1] != 0xDB) continue;
    for (at += 4; at < end; at += 65) {
      if (file[at] > 3 || at + 65 > end) return false;  // 16-bit steps are not baseline.
      places[file[at]] = at + 1;
    }
  }
  const unsigned char* header = file + frameAt;
  const int components = header[5];
  if ((header[1] << 8 | header[2]) != jpeg.height || (header[3] << 8 | header[4]) != jpeg.width) return false;
  if (components != 1 && components != 3) return false;
  for (int c = 0; c < 3; ++c) {
    const unsigned char* component = header + 6 + 3 * min(c, components - 1);
    const bool mayBeSubsampled = c == 0 && components == 3;
    if (component[1] != 0x11 && !(mayBeSubsampled && (component[1] == 0x21 || component[1] == 0x22))) return false;
    if (component[2] > 3 || !(tables[c] = places[component[2]])) return false;
  }
  out.across = header[7] >> 4, out.down = header[7] & 15;
  out.unitsAcross = (jpeg.width + 8 * out.across - 1) / (8 * out.across);
  out.blocksInUnit = frame.blocksInUnit;
  return true;
}

__device__ __forceinline__ int signedValue(unsigned bits, int magnitude) {
  const int value = static_cast<unsigned long long>(bits) << magnitude >> 32;
  return bits >> 31 ? value : value + 1 - (1 << magnitude);
}

// A DC coefficient is coded as its difference from the component's last, since the last restart.
struct DcSums : Tally {
  unsigned luma, blue, red;  // Corrupt data may make them wrap.

  __device__ void append(const DcSums& next) {
    Tally::append(next);
    if (next.markers) restart();
    luma += next.luma, blue += next.blue, red += next.red;
  }
  __device__ void restart() { luma = blue = red = 0; }
  __device__ int add(int component, int difference) {
    if (component == 0) return luma += difference;
    return component == 1 ? (blue += difference) : (red += difference);
  }
  __device__ void take(int component, int index, unsigned bits, int magnitude) {
    if (index == 0) add(component, signedValue(bits, magnitude));
  }
};

struct CoefficientWriter : DcSums {
  Block* out;
  int count;
  const unsigned char* natural;

  __device__ void take(int component, int index, unsigned bits, int magnitude) {
    const int value = index ? signedValue(bits, magnitude) : add(component, signedValue(bits, magnitude));
    if (blocks < count && index < 64) out[blocks].coefficients[natural[index]] = value;
  }
};

// Grid: a block of kStretches threads for each file.
extern "C" __global__ void read_coefficients(const DecodeJpeg arguments) {
  __shared__ Frame frame;
  __shared__ unsigned char natural[64];
  __shared__ int tables[3], usable;
  const Jpeg jpeg = arguments.jpegs[blockIdx.x];
  const int thread = threadIdx.x;
  if (thread == 0) arguments.unsound[blockIdx.x] = jpeg.size != 0;  // until shown otherwise
  if (!jpeg.size) return;
  Workspace& workspace = *jpeg.workspace;
  if (thread == 0) {
    workspace.blocks = 0;
    usable = readHeader(frame, jpeg.file, jpeg.size) && readLayout(jpeg, frame, workspace, tables);
  }
  if (thread < 64) natural[thread] = naturalIndex(thread);
  __syncthreads();
  if (!usable) return;
  if (thread < 3 * 64) workspace.steps[thread / 64][natural[thread % 64]] = jpeg.file[tables[thread / 64] + thread % 64];
  const int blocks = frame.units * frame.blocksInUnit;
  uint4* words = workspace.block(0)->words;
  for (int i = thread; i < 8 * blocks; i += kStretches) words[i] = make_uint4(0, 0, 0, 0);

  Stretch<DcSums> own;
  if (!findStretch(frame, jpeg.file, jpeg.size, own)) return;
  CoefficientWriter writer;
  static_cast<DcSums&>(writer) = own.before;
  writer.out = workspace.block(0), writer.count = blocks, writer.natural = natural;
  const bool sound = isSound(frame, walk(frame, jpeg.file, jpeg.size, own.end, true, own.start, writer));
  if (thread == kStretches - 1 && sound) workspace.blocks = blocks, arguments.unsound[blockIdx.x] = 0;
}

// One dimension of the inverse DCT, in place. The factors are cosines times 2^13 √2, with libjpeg's
// rounding. Sums are unsigned so that absurd coefficients wrap.
template <int kStride, int kShift>
__device__ __forceinline__ void transform(int* values) {
  unsigned x[8];
#pragma unroll
  for (int i = 0; i < 8; ++i) x[i] = values[i * kStride];
  const unsigned half = 1 << (kShift - 1);
  const unsigned sum = (x[0] + x[4]) * 8192 + half, difference = (x[0] - x[4]) * 8192 + half;
  const unsigned outer = 10703 * x[2] + 4433 * x[6], inner = 4433 * x[2] - 10704 * x[6];
  const unsigned even[4] = {sum + outer, difference + inner, difference - inner, sum - outer};
  const unsigned odd[4] = {
      11363 * x[1] + 9633 * x[3] + 6437 * x[5] + 2260 * x[7],
      9633 * x[1] - 2259 * x[3] - 11362 * x[5] - 6436 * x[7],
      6437 * x[1] - 11362 * x[3] + 2261 * x[5] + 9633 * x[7],
      2260 * x[1] - 6436 * x[3] + 9633 * x[5] - 11363 * x[7],
  };
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    values[i * kStride] = static_cast<int>(even[i] + odd[i]) >> kShift;
    values[(7 - i) * kStride] = static_cast<int>(even[i] - odd[i]) >> kShift;
  }
}

__device__ __forceinline__ int toLevel(int value) { return min(max(value, 0), 255); }

// Grid: any number of blocks, by files. Each thread takes whole 8 x 8 blocks.
extern "C" __global__ void inverse_dct(const DecodeJpeg arguments) {
  const Jpeg jpeg = arguments.jpegs[blockIdx.y];
  if (!jpeg.size) return;
  Workspace& workspace = *jpeg.workspace;
  const int blocks = workspace.blocks;
  for (int index = blockIdx.x * blockDim.x + threadIdx.x; index < blocks; index += gridDim.x * blockDim.x) {
    const int component = max(index % workspace.blocksInUnit - workspace.across * workspace.down + 1, 0);
    const unsigned char* steps = workspace.steps[component];
    uint4* words = workspace.block(index)->words;
    int values[64];
#pragma unroll
    for (int row = 0; row < 8; ++row) {
      const uint4 word = words[row];
      const unsigned pairs[4] = {word.x, word.y, word.z, word.w};
#pragma unroll
      for (int i = 0; i < 8; ++i) values[8 * row + i] = static_cast<short>(pairs[i / 2] >> i % 2 * 16) * steps[8 * row + i];
    }
#pragma unroll
    for (int column = 0; column < 8; ++column) transform<8, 11>(values + column);
#pragma unroll
    for (int row = 0; row < 8; ++row) transform<1, 18>(values + 8 * row);
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      unsigned fours[4] = {};
#pragma unroll
      for (int i = 0; i < 16; ++i) fours[i / 4] |= static_cast<unsigned>(toLevel(values[16 * word + i] + 128)) << i % 4 * 8;
      words[word] = make_uint4(fours[0], fours[1], fours[2], fours[3]);
    }
  }
}

// A picture's samples. `across` and `down` are 1 or 2, so shifts stand in for divisions.
struct Samples {
  const Block* blocks;
  int across, down, unitsAcross, blocksInUnit;
  int lastColumn, lastRow;  // of chroma

  __device__ int at(int unitX, int unitY, int block, int x, int y) const {
    return blocks[(unitY * unitsAcross + unitX) * blocksInUnit + block].samples[(y & 7) * 8 + (x & 7)];
  }
  __device__ int luma(int x, int y) const {
    return at(x >> (2 + across), y >> (2 + down), (y >> 3 & (down - 1)) * across + (x >> 3 & (across - 1)), x, y);
  }
  __device__ int stored(int component, int x, int y) const {
    return at(x >> 3, y >> 3, across * down + component - 1, x, y);
  }
  // Three parts of the nearest sample to one of the next, with rounding that alternates.
  __device__ int chroma(int component, int x, int y) const {
    if (across == 1) return stored(component, x, y);
    const int column = x >> 1, beside = min(max(column + (x & 1) * 2 - 1, 0), lastColumn);
    if (down == 1) return (3 * stored(component, column, y) + stored(component, beside, y) + 1 + (x & 1)) >> 2;
    const int row = y >> 1, other = min(max(row + (y & 1) * 2 - 1, 0), lastRow);
    const int nearer = 3 * stored(component, column, row) + stored(component, column, other);
    const int further = 3 * stored(component, beside, row) + stored(component, beside, other);
    return (3 * nearer + further + 8 - (x & 1)) >> 4;
  }
};

// Grid: any number of blocks, by files. Each thread takes whole pixels.
extern "C" __global__ void write_rgb(const DecodeJpeg arguments) {
  const Jpeg jpeg = arguments.jpegs[blockIdx.y];
  if (!jpeg.size || !jpeg.workspace->blocks) return;
  Workspace& w = *jpeg.workspace;
  const Samples samples = {w.block(0), w.across, w.down, w.unitsAcross, w.blocksInUnit, (jpeg.width - 1) / 2, (jpeg.height - 1) / 2};
  const bool grey = samples.blocksInUnit == 1;
  for (int index = blockIdx.x * blockDim.x + threadIdx.x; index < jpeg.width * jpeg.height; index += gridDim.x * blockDim.x) {
    const int x = index % jpeg.width, y = index / jpeg.width, luma = samples.luma(x, y);
    const int blue = grey ? 0 : samples.chroma(1, x, y) - 128, red = grey ? 0 : samples.chroma(2, x, y) - 128;
    unsigned char* pixel = jpeg.pixels + 3 * index;
    // JFIF's factors, times 2^16.
    pixel[0] = toLevel(luma + ((91881 * red + 32768) >> 16));
    pixel[1] = toLevel(luma + ((32768 - 22554 * blue - 46802 * red) >> 16));
    pixel[2] = toLevel(luma + ((116130 * blue + 32768) >> 16));
  }
}
