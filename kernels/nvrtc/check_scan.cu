// Decides whether a baseline JPEG's data codes every block of its picture.
//
// nvJPEG's hardware stops without a word where the data is corrupt or ends early. The rest of the
// picture is then what it decoded before, which is another request's. So each file is walked here
// too, and one that is not sound goes to the CPU. NVRTC compiles this at start-up.
#include "huffman.cuh"

// Mirrors SCAN and CHECK_SCAN in runtime/gpu/kernel_arguments.py.
struct Scan {
  const unsigned char* file;  // with no metadata, and nothing after its end
  int size;                   // 0 where there is nothing to check
  int unsound;                // out
};
struct CheckScan {
  Scan* scans;
};

// Grid: a block of kStretches threads for each file.
extern "C" __global__ void check_scan(const CheckScan arguments) {
  __shared__ Frame frame;
  __shared__ Scan scan;
  if (threadIdx.x == 0) {
    scan = arguments.scans[blockIdx.x];
    scan.unsound = scan.size && !readHeader(frame, scan.file, scan.size);
    arguments.scans[blockIdx.x].unsound = scan.size != 0;  // until shown otherwise
  }
  __syncthreads();
  if (!scan.size || scan.unsound) return;
  Stretch<Tally> own;
  if (!findStretch(frame, scan.file, scan.size, own)) return;
  Tally after = own.within;
  // Only a walk that knows its place in the picture can tell whether the markers are in theirs.
  if (frame.interval) after = walk(frame, scan.file, scan.size, own.end, true, own.start, own.before);
  else after.append(own.before);
  const bool sound = isSound(frame, after);
  if (threadIdx.x == kStretches - 1) arguments.scans[blockIdx.x].unsound = !sound;
}
