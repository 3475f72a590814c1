// Encodes a batch of pictures as the scans of baseline JPEGs with full chroma.
//
// code_blocks and write_scan run in turn. Their integer arithmetic is libjpeg's default, so a
// picture gives the same file whichever processor encoded it.
#include "picture.cuh"
#include "zigzag.cuh"

constexpr int kScanThreads = 256, kCodedWords = 31;

// An 8 x 8 block of one component. Its DC code depends on the block before, so it comes later.
struct CodedBlock {
  short dc, bits;
  unsigned ac[kCodedWords];  // The first bit is the highest.
};

// Mirrors CODING and ENCODE_JPEG in runtime/gpu/kernel_arguments.py.
struct Coding {
  unsigned steps[64];         // of quantisation, in zigzag order
  unsigned dc[256], ac[256];  // each symbol's Huffman code, above 8 bits that give its length
};
struct EncodeJpeg {
  const Picture* pictures;
  const Coding* codings;  // for luma and for chroma
  CodedBlock* blocks;     // of all the pictures
  int* used;              // the bytes of `out` that are taken
  unsigned char* out;
  int (*spans)[2];  // out: each scan's offset and size, which is 0 if it does not fit
  int capacity;     // of `out`
};

__device__ int countBlocks(const Picture& p) { return 3 * ((p.width + 7) / 8) * ((p.height + 7) / 8); }

__device__ CodedBlock* blocksOf(const EncodeJpeg& p, int picture) {
  CodedBlock* blocks = p.blocks;
  for (int i = 0; i < picture; ++i) blocks += countBlocks(p.pictures[i]);
  return blocks;
}

struct Codeword {
  unsigned value;
  int bits;
};

// The code for `value` after a run of zeros, and then the bits of the value.
__device__ __forceinline__ Codeword codeFor(const unsigned* table, int zeros, int value) {
  const int magnitude = 32 - __clz(max(value, -value));
  const unsigned entry = table[16 * zeros + magnitude], low = (value - (value < 0)) & ((1 << magnitude) - 1);
  return {entry >> 8 << magnitude | low, static_cast<int>(entry & 255) + magnitude};
}

// One dimension of the DCT, in place. The factors are cosines times 2^13 √2, with libjpeg's rounding.
template <int kStride, int kShift>
__device__ __forceinline__ void forwardTransform(int* values) {
  int s[4], d[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    s[i] = values[i * kStride] + values[(7 - i) * kStride], d[i] = values[i * kStride] - values[(7 - i) * kStride];
  }
  const int sums[8] = {
      8192 * (s[0] + s[1] + s[2] + s[3]),
      11363 * d[0] + 9633 * d[1] + 6437 * d[2] + 2260 * d[3],
      10703 * (s[0] - s[3]) + 4433 * (s[1] - s[2]),
      9633 * d[0] - 2259 * d[1] - 11362 * d[2] - 6436 * d[3],
      8192 * (s[0] - s[1] - s[2] + s[3]),
      6437 * d[0] - 11362 * d[1] + 2261 * d[2] + 9633 * d[3],
      4433 * (s[0] - s[3]) - 10704 * (s[1] - s[2]),
      2260 * d[0] - 6436 * d[1] + 9633 * d[2] - 11363 * d[3],
  };
#pragma unroll
  for (int i = 0; i < 8; ++i) values[i * kStride] = (sums[i] + (1 << (kShift - 1))) >> kShift;
}

// The transform's results are 8 times too large.
__device__ __forceinline__ int quantise(int value, unsigned step) {
  const int size = (max(value, -value) + 4 * step) / (8 * step);
  return value < 0 ? -size : size;
}

// JFIF's factors for red, green and blue, times 2^16, and a term that centres and rounds the sum.
__device__ const int kToComponent[3][4] = {
    {19595, 38470, 7471, 32768 - (128 << 16)}, {-11059, -21709, 32768, 32767}, {32768, -27439, -5329, 32767}};

// Grid: any number of blocks, by pictures. Each thread takes whole 8 x 8 blocks.
extern "C" __global__ void code_blocks(const EncodeJpeg p) {
  __shared__ unsigned char natural[64];
  if (threadIdx.x < 64) natural[threadIdx.x] = naturalIndex(threadIdx.x);
  if (threadIdx.x + blockIdx.x + blockIdx.y == 0) *p.used = 0;
  __syncthreads();
  const Picture picture = p.pictures[blockIdx.y];
  CodedBlock* blocks = blocksOf(p, blockIdx.y);
  const int across = (picture.width + 7) / 8, count = countBlocks(picture);
  for (int index = blockIdx.x * blockDim.x + threadIdx.x; index < count; index += gridDim.x * blockDim.x) {
    const int left = index / 3 % across * 8, top = index / 3 / across * 8;
    const int* factors = kToComponent[index % 3];
    int values[64];
#pragma unroll
    for (int i = 0; i < 64; ++i) {
      const RgbPixel pixel(picture, min(left + i % 8, picture.width - 1), min(top + i / 8, picture.height - 1));
      values[i] = (factors[0] * pixel[0] + factors[1] * pixel[1] + factors[2] * pixel[2] + factors[3]) >> 16;
    }
#pragma unroll
    for (int row = 0; row < 8; ++row) forwardTransform<1, 11>(values + 8 * row);
#pragma unroll
    for (int column = 0; column < 8; ++column) forwardTransform<8, 15>(values + column);

    const Coding& coding = p.codings[index % 3 > 0];
    CodedBlock& block = blocks[index];
    unsigned long long pending = 0;
    int bits = 0, zeros = 0;
    const auto put = [&](Codeword code) {
      const int word = bits / 32;
      pending = pending << code.bits | code.value, bits += code.bits;
      if (bits / 32 > word && word < kCodedWords) block.ac[word] = pending >> bits % 32;
    };
    for (int i = 1; i < 64; ++i) {
      if (const int value = quantise(values[natural[i]], coding.steps[i])) {
        for (; zeros >= 16; zeros -= 16) put(codeFor(coding.ac, 15, 0));
        put(codeFor(coding.ac, zeros, value));
        zeros = 0;
      } else {
        ++zeros;
      }
    }
    if (zeros) put(codeFor(coding.ac, 0, 0));
    block.dc = quantise(values[0], coding.steps[0]), block.bits = bits;
    put({0, -bits & 31});
  }
}

struct CodedPicture {
  const Coding* codings;
  const CodedBlock* blocks;
  int count;

  __device__ Codeword dcCode(int index) const {
    return codeFor(codings[index % 3 > 0].dc, 0, blocks[index].dc - (index < 3 ? 0 : blocks[index - 3].dc));
  }

  // Writes `bytes` bytes of the scan, from `skipped` bits into the block `index`. A zero follows
  // each 0xFF. Returns the size with those, and only counts if `out` is null.
  __device__ __forceinline__ int write(int index, int skipped, int bytes, unsigned char* out) const {
    unsigned long long pending = 0;
    int held = -skipped, size = 0;
    const auto put = [&](Codeword code) {
      pending = pending << code.bits | code.value;
      for (held += code.bits; held >= 8 && bytes; --bytes) {
        const unsigned char byte = pending >> (held -= 8);
        if (out) out[size] = byte;
        if (out && byte == 0xFF) out[size + 1] = 0;
        size += 1 + (byte == 0xFF);
      }
    };
    for (; bytes && index < count; ++index) {
      put(dcCode(index));
      const unsigned* word = blocks[index].ac;
      for (int left = blocks[index].bits; left > 0; left -= 32) put({*word++ >> max(32 - left, 0), min(left, 32)});
    }
    put({127, 7});  // Ones fill the scan's last byte.
    return size;
  }
};

// The whole block calls this. Returns the sum of the earlier threads' values.
__device__ int sumBefore(int value) {
  __shared__ int values[kScanThreads];
  values[threadIdx.x] = value;
  __syncthreads();
  int sum = 0;
  for (int i = 0; i < threadIdx.x; ++i) sum += values[i];
  __syncthreads();
  return sum;
}

// Grid: a block of kScanThreads threads for each picture. Each thread takes a run of 8 x 8 blocks,
// and writes the bytes that begin in it.
extern "C" __global__ void write_scan(const EncodeJpeg p) {
  __shared__ int offset, fits;
  const CodedPicture picture = {p.codings, blocksOf(p, blockIdx.x), countBlocks(p.pictures[blockIdx.x])};
  const int run = picture.count / kScanThreads + 1, first = threadIdx.x * run;
  int* span = p.spans[blockIdx.x];
  if (threadIdx.x == 0) fits = 1;
  __syncthreads();
  int bits = 0;
  for (int index = first; index < min(first + run, picture.count); ++index) {
    bits += picture.dcCode(index).bits + picture.blocks[index].bits;
    if (picture.blocks[index].bits > 32 * kCodedWords) fits = 0;
  }
  const int start = sumBefore(bits), skipped = -start & 7, bytes = fits ? (bits - skipped + 7) / 8 : 0;
  const int size = picture.write(first, skipped, bytes, nullptr), before = sumBefore(size);
  if (threadIdx.x == kScanThreads - 1) {
    offset = atomicAdd(p.used, before + size);
    fits = fits && offset + before + size <= p.capacity;
    span[0] = fits ? offset : 0, span[1] = fits ? before + size : 0;
  }
  __syncthreads();
  if (fits) picture.write(first, skipped, bytes, p.out + offset + before);
}
