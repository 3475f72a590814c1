// kernels/pipelining.cuh for the CPU. A copy's place holds NaN until the copy has been waited for.
#pragma once
#include <deque>
#include <hardware.cuh>
#include <vector>

namespace fusedet {

inline char* sharedAt(uint32_t address) { return reinterpret_cast<char*>(sharedMemory) + address; }
inline uint32_t sharedAddress(const void* pointer) { return static_cast<const char*>(pointer) - sharedAt(0); }

// Each thread's groups of copies. The last is open.
inline std::deque<std::vector<std::pair<uint32_t, uint4>>> copies[512];
inline uint32_t sharedBytesInUse;

inline void copyAsync(uint32_t to, const void* from, bool exists) {
  if (to % 16 || to + 16 > sharedBytesInUse) std::abort();
  copies[threadIdx.x].back().emplace_back(to, exists ? *static_cast<const uint4*>(from) : uint4{});
  std::memset(sharedAt(to), 0xFF, 16);
}

inline void commitCopies() { copies[threadIdx.x].emplace_back(); }

inline void waitForCopies(size_t pending) {
  for (auto& groups = copies[threadIdx.x]; groups.size() > pending + 1; groups.pop_front()) {
    for (const auto& [to, values] : groups.front()) std::memcpy(sharedAt(to), &values, 16);
  }
}

inline void initBarriers(uint32_t, int) {}
inline void waitForBulk(uint32_t, int) {}
inline void copyBulk(uint32_t to, const char* from, int bytes, uint32_t) {
  for (int at = threadIdx.x * 16; at < bytes; at += blockDim.x * 16) copyAsync(to + at, from + at, true);
}

inline uint4 loadMatrices(uint32_t row) {
  if (row % 16 || row + 16 > sharedBytesInUse) std::abort();
  const auto* lanes = emulation::exchangeInWarp({{row}});
  const auto word = [lanes](int matrix) {
    return reinterpret_cast<uint32_t*>(sharedAt(lanes[8 * matrix + threadIdx.x % 32 / 4].words[0]))[threadIdx.x % 4];
  };
  return {word(0), word(1), word(2), word(3)};
}

inline void multiplyHalfTiles(float (&sum)[4], uint32_t a0, uint32_t a1, uint32_t b) {
  multiplyTiles(sum, {a0, a1, 0, 0}, b, 0);
}

// Two rows of blocks at most, so that each takes several tiles.
template <typename Arguments>
cudaError_t launchPersistent(void (*kernel)(Arguments), int across, int down, int threads, int sharedBytes,
                             cudaStream_t, const Arguments& arguments) {
  if (threads > 512 || sharedBytes > int{sizeof sharedMemory}) return cudaErrorInvalidValue;
  sharedBytesInUse = sharedBytes;
  emulation::runGrid(across * min(down, 2), threads, [&] {
    copies[threadIdx.x].assign(1, {});
    kernel(arguments);
  });
  return cudaSuccess;
}

}  // namespace fusedet
