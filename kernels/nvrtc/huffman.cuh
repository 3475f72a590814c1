// Walks a baseline JPEG's Huffman codes with a block of kStretches threads, by the letter of ITU T.81.
//
// Huffman codes resynchronise: each thread starts in its own stretch with a guess, then starts again
// from where its neighbour ended, until no start changes.
#pragma once

constexpr int kStretches = 256, kShortestStretch = 128, kMostRounds = 64, kLookupBits = 10;

struct Code {             // one Huffman table
  int limit[17];          // by length: the 16-bit patterns below this start with a code no longer
  int firstSymbol[17];    // by length: added to a code, gives its symbol's place in the file
  unsigned short lookup[1 << kLookupBits];
};

struct Frame {
  Code codes[4];  // DC and AC for luma, then for chroma
  int start;      // of the coded data
  int units, blocksInUnit, lumaBlocks;
  int interval;   // units between restart markers, or 0
};

// Where a walk stands. `next` and `bits` depend on the place alone, so equal places compare equal.
struct Place {
  unsigned long long buffer;  // from the top
  int next, bits;
  int block, coefficient;  // within the unit, and within the block
};

// What a walk has passed. A decoder derives from this, and replaces the functions.
struct Tally {
  int blocks, markers;
  bool broken;

  __device__ void append(const Tally& next) { blocks += next.blocks, markers += next.markers; }
  __device__ void restart() {}
  // `bits` starts with the value's `magnitude` bits. `index` is in zigzag order, and may pass 63.
  __device__ void take(int component, int index, unsigned bits, int magnitude) {}
};

// The code's length times 256 plus its symbol, or 0 if there is no such code.
__device__ int search(const Code& code, const unsigned char* file, int pattern, int shortest, int longest) {
  for (int length = shortest; length <= longest; ++length) {
    if (pattern < code.limit[length]) return length << 8 | file[code.firstSymbol[length] + (pattern >> (16 - length))];
  }
  return 0;
}

// Returns where the table ends, or -1.
__device__ int readCode(Frame& frame, const unsigned char* file, int at, int end) {
  if (at + 17 > end || file[at] & 0xEE) return -1;
  Code& code = frame.codes[(file[at] & 1) * 2 + (file[at] >> 4)];
  int next = 0, symbols = at + 17;
  for (int length = 1; length <= 16; ++length, next *= 2) {
    code.firstSymbol[length] = symbols - next;
    next += file[at + length], symbols += file[at + length];
    if (next >= 1 << length) return -1;  // A code of all ones is reserved.
    code.limit[length] = next << (16 - length);
  }
  return symbols <= end ? symbols : -1;
}

// Takes only the usual arrangement of tables, of which no decoder has its own reading.
__device__ bool readHeader(Frame& frame, const unsigned char* file, int size) {
  for (Code& code : frame.codes) {
    for (int& limit : code.limit) limit = 0;
  }
  frame.interval = 0;
  int components = 0, frameAt = 0;
  for (int at = 2; at + 4 <= size;) {
    const int marker = file[at + 1], end = at + 2 + (file[at + 2] << 8 | file[at + 3]);
    if (end > size || end < at + 6) return false;
    at += 4;
    if (marker == 0xC4) {
      while (at >= 0 && at < end) at = readCode(frame, file, at, end);
      if (at < 0) return false;
    } else if (marker == 0xDD) {
      frame.interval = file[at] << 8 | file[at + 1];
    } else if (marker == 0xC0) {
      if (end < at + 9 || end != at + 6 + 3 * (components = file[at + 5])) return false;
      const int across = file[at + 7] >> 4, down = file[at + 7] & 15;
      if (!across || !down) return false;
      const int height = file[at + 1] << 8 | file[at + 2], width = file[at + 3] << 8 | file[at + 4];
      frame.units = (width + 8 * across - 1) / (8 * across) * ((height + 8 * down - 1) / (8 * down));
      frame.lumaBlocks = across * down, frame.blocksInUnit = across * down + components - 1;
      frameAt = at;
    } else if (marker == 0xDA) {
      if (!components || file[at] != components || end != at + 4 + 2 * components) return false;
      for (int c = 0; c < components; ++c) {
        if (file[at + 1 + 2 * c] != file[frameAt + 6 + 3 * c] || file[at + 2 + 2 * c] != (c ? 0x11 : 0)) return false;
      }
      frame.start = end;
      return file[end - 3] == 0 && file[end - 2] == 63 && file[end - 1] == 0 && size > end + 2;
    }
    at = end;
  }
  return false;
}

// Stops short at a marker, of which the file's last two bytes are one.
__device__ __forceinline__ void refill(Place& p, const unsigned char* file, int size) {
  while (p.bits <= 32 && p.next < size - 2) {
    const unsigned long long byte = file[p.next];
    if (byte == 0xFF && file[p.next + 1]) return;
    p.buffer |= byte << (56 - p.bits);
    p.bits += 8, p.next += byte == 0xFF ? 2 : 1;
  }
}

// Where the tally starts from the file's own beginning, `exact` checks each marker's place too.
template <typename T>
__device__ void passMarker(const Frame& frame, const unsigned char* file, int size, bool exact, Place& p, T& tally) {
  const bool padded = p.bits < 8 && p.buffer == ~(~0ull >> p.bits), last = p.next >= size - 2;
  tally.broken |= !padded || p.block || p.coefficient || p.next > size - 2;
  if (!last) {
    tally.broken |= exact && file[p.next + 1] != 0xD0 + tally.markers % 8;
    ++tally.markers, tally.restart();
    tally.broken |= exact && tally.blocks != 1ll * tally.markers * frame.interval * frame.blocksInUnit;
  }
  p = {0, p.next + 2, 0, 0, 0};
}

// Goes on after an error, since a guess may have caused it.
template <typename T>
__device__ T walk(const Frame& frame, const unsigned char* file, int size, int end, bool exact, Place& p, T tally) {
  for (refill(p, file, size); p.next < end; refill(p, file, size)) {
    const Code& code = frame.codes[(p.block >= frame.lumaBlocks) * 2 + (p.coefficient > 0)];
    const int pattern = p.buffer >> 48;
    int found = code.lookup[pattern >> (16 - kLookupBits)];
    if (!found) found = search(code, file, pattern, kLookupBits + 1, 16);
    const int zeros = found >> 4 & 15, magnitude = found & 15, used = (found >> 8) + magnitude;
    if (p.bits <= 32 && (!found || used > p.bits)) {
      passMarker(frame, file, size, exact, p, tally);
      continue;
    }
    const int component = max(p.block - frame.lumaBlocks + 1, 0);
    const unsigned bits = p.buffer << (found >> 8) >> 32;
    if (p.coefficient == 0) {
      tally.take(component, 0, bits, magnitude);
      tally.broken |= !found || zeros || magnitude > 11;
      p.coefficient = 1;
    } else if (magnitude || zeros == 15) {
      tally.take(component, p.coefficient + zeros, bits, magnitude);
      p.coefficient += zeros + 1;
      tally.broken |= magnitude > 10 || p.coefficient > (magnitude ? 64 : 63);
    } else {  // the end of the block
      tally.broken |= !found || zeros;
      p.coefficient = 64;
    }
    p.buffer <<= max(used, 1), p.bits -= max(used, 1);
    if (p.coefficient >= 64) {
      p.coefficient = 0, p.block = p.block + 1 == frame.blocksInUnit ? 0 : p.block + 1;
      ++tally.blocks;
    }
  }
  return tally;
}

__device__ __forceinline__ void fillLookups(Frame& frame, const unsigned char* file) {
  for (int i = threadIdx.x; i < 4 << kLookupBits; i += kStretches) {
    Code& code = frame.codes[i >> kLookupBits];
    const int prefix = i & ((1 << kLookupBits) - 1);
    code.lookup[prefix] = search(code, file, prefix << (16 - kLookupBits), 1, kLookupBits);
  }
}

// One thread's part of the file.
template <typename T>
struct Stretch {
  Place start;
  int end;
  T before, within;  // what the earlier stretches hold, and what this one does
};

// The whole block calls this, and every thread gets the same answer: whether the starts settled.
template <typename T>
__device__ __forceinline__ bool findStretch(Frame& frame, const unsigned char* file, int size, Stretch<T>& stretch) {
  __shared__ Place ends[kStretches];
  __shared__ T tallies[kStretches];
  __shared__ int lastChange;
  const int own = threadIdx.x;
  if (own == 0) lastChange = 0;
  fillLookups(frame, file);
  __syncthreads();

  const int length = max(kShortestStretch, (size - frame.start) / kStretches + 1);
  const int begin = frame.start + own * length, end = min(begin + length, size);
  Place start = {0, begin, 0, 0, 0};
  bool changed = true;
  for (int round = 0; lastChange == round; ++round) {
    if (round == kMostRounds) return false;
    if (changed) {
      Place p = start;
      tallies[own] = walk(frame, file, size, end, false, p, T{});
      ends[own] = p;
    }
    __syncthreads();
    const Place from = own && begin < size ? ends[own - 1] : start;
    changed = from.next != start.next || from.bits != start.bits || from.buffer != start.buffer ||
              from.block != start.block || from.coefficient != start.coefficient;
    if (changed) start = from, lastChange = round + 1;
    __syncthreads();
  }
  stretch = {start, end, T{}, tallies[own]};
  for (int i = 0; i < own; ++i) stretch.before.append(tallies[i]);
  return true;
}

// The whole block calls this, each thread with the tally from the file's start to its stretch's end.
// Only the last thread's answer counts: whether the data codes every block, and no more.
__device__ __forceinline__ bool isSound(const Frame& frame, const Tally& after) {
  __shared__ int broken;
  if (threadIdx.x == 0) broken = 0;
  __syncthreads();
  if (after.broken) broken = 1;
  __syncthreads();
  const int markers = frame.interval ? (frame.units - 1) / frame.interval : 0;
  return !broken && after.blocks == frame.units * frame.blocksInUnit && after.markers == markers;
}
