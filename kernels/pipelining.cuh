// The inline PTX and the CUDA calls of kernels that stage their operands in shared memory, from
// Ampere on. Addresses of type uint32_t are in shared memory. Like hardware.cuh, this is included
// with angle brackets.
#pragma once
#include <hardware.cuh>

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#define FUSEDET_NO_PIPELINING
#endif
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define FUSEDET_WGMMA
#endif

namespace fusedet {

__device__ __forceinline__ uint32_t sharedAddress(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

#ifndef FUSEDET_NO_PIPELINING

// Starts to copy 16 bytes, or to write zeros where `exists` is false.
__device__ __forceinline__ void copyAsync(uint32_t to, const void* from, bool exists) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(exists ? 16 : 0)
               : "memory");
}

__device__ __forceinline__ void commitCopies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most `pending` of this thread's groups of copies are unfinished.
__device__ __forceinline__ void waitForCopies(int pending) {
  if (pending >= 3) asm volatile("cp.async.wait_group 3;" ::: "memory");
  else if (pending == 2) asm volatile("cp.async.wait_group 2;" ::: "memory");
  else if (pending == 1) asm volatile("cp.async.wait_group 1;" ::: "memory");
  else asm volatile("cp.async.wait_group 0;" ::: "memory");
}

// All threads call the three functions of a bulk copy. It has arrived once both its barrier and its
// group of copies have been waited for: before Hopper it is ordinary copies, and there is no barrier.
__device__ __forceinline__ void initBarriers(uint32_t first, int count) {
#if __CUDA_ARCH__ >= 900
  if (threadIdx.x < count) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.proxy.async.shared::cta;" ::"r"(first + 8 * threadIdx.x)
                 : "memory");
  }
#endif
}

__device__ __forceinline__ void copyBulk(uint32_t to, const char* from, int bytes, uint32_t barrier) {
#if __CUDA_ARCH__ >= 900
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%3], %2;"
                 "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
                 "l"(from), "r"(bytes), "r"(barrier)
                 : "memory");
  }
#else
  for (int at = threadIdx.x * 16; at < bytes; at += blockDim.x * 16) copyAsync(to + at, from + at, true);
#endif
}

__device__ __forceinline__ void waitForBulk(uint32_t barrier, int parity) {
#if __CUDA_ARCH__ >= 900
  asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }"
               ::"r"(barrier), "r"(parity)
               : "memory");
#endif
}

// Lanes 8i to 8i + 7 give the rows of matrix i. Lane 4g + t gets values 2t and 2t + 1 of each row g.
__device__ __forceinline__ uint4 loadMatrices(uint32_t row) {
  uint4 out;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(out.x), "=r"(out.y), "=r"(out.z), "=r"(out.w)
               : "r"(row)
               : "memory");
  return out;
}

// multiplyTiles at half the depth.
__device__ __forceinline__ void multiplyHalfTiles(float (&sum)[4], uint32_t a0, uint32_t a1, uint32_t b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a0), "r"(a1), "r"(b));
}

#endif
#ifdef FUSEDET_WGMMA

#define FUSEDET_TILE(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define FUSEDET_OPERANDS "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(descriptor)

// Starts sums += A (64 x 16, a quarter from each of four warps) * B (16 x 8 * Tiles).
template <int Tiles>
__device__ __forceinline__ void startProduct(float (*sums)[4], uint4 a, uint32_t b) {
  // B's 8 x 8 matrices are 128 bytes apart along the depth, and 256 along the columns.
  const uint64_t descriptor = uint64_t{256 / 16} << 32 | (128 / 16 << 16 | b / 16);
  if constexpr (Tiles >= 8) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 "
                 "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,"
                 "%24,%25,%26,%27,%28,%29,%30,%31}, {%32,%33,%34,%35}, %36, 1, 1, 1, 0;"
                 : FUSEDET_TILE(0), FUSEDET_TILE(1), FUSEDET_TILE(2), FUSEDET_TILE(3), FUSEDET_TILE(4),
                   FUSEDET_TILE(5), FUSEDET_TILE(6), FUSEDET_TILE(7)
                 : FUSEDET_OPERANDS);
    if constexpr (Tiles > 8) startProduct<Tiles - 8>(sums + 8, a, b + 8 * 256);
  } else if constexpr (Tiles == 4) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n32k16.f32.f16.f16 "
                 "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15}, {%16,%17,%18,%19}, %20, 1, 1, 1, 0;"
                 : FUSEDET_TILE(0), FUSEDET_TILE(1), FUSEDET_TILE(2), FUSEDET_TILE(3)
                 : FUSEDET_OPERANDS);
  } else {
    static_assert(Tiles == 2);
    asm volatile("wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 "
                 "{%0,%1,%2,%3,%4,%5,%6,%7}, {%8,%9,%10,%11}, %12, 1, 1, 1, 0;"
                 : FUSEDET_TILE(0), FUSEDET_TILE(1)
                 : FUSEDET_OPERANDS);
  }
}

#undef FUSEDET_TILE
#undef FUSEDET_OPERANDS

// Keeps the compiler from moving a use of the sums to where the tensor cores own them.
template <int Tiles>
__device__ __forceinline__ void pin(float (&sums)[Tiles][4]) {
#pragma unroll
  for (int i = 0; i < Tiles * 4; ++i) asm volatile("" : "+f"(sums[i / 4][i % 4])::"memory");
}

__device__ __forceinline__ void beginProducts() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ __forceinline__ void finishProducts() {
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
}

#endif

// Launches as many rows of `across` blocks as fit on the GPU at once, and at most `down` rows.
// Returns cudaErrorNotSupported before Ampere, and cudaErrorInvalidValue if a block does not fit.
template <typename Arguments>
cudaError_t launchPersistent(void (*kernel)(Arguments), int across, int down, int threads, int sharedBytes,
                             cudaStream_t stream, const Arguments& arguments) {
  int device, processors, sharedLimit, resident = 0;
  cudaFuncAttributes compiled;
  if (const cudaError_t status = cudaFuncGetAttributes(&compiled, kernel)) return status;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device);
  cudaDeviceGetAttribute(&sharedLimit, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
  if (compiled.ptxVersion < 80) return cudaErrorNotSupported;
  if (threads > compiled.maxThreadsPerBlock || sharedBytes > sharedLimit) return cudaErrorInvalidValue;
  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sharedLimit);
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kernel, threads, sharedBytes);
  if (down == 0) return cudaSuccess;
  // The fewest rows that need no more turns, which leaves room for the kernels of other streams.
  const int most = max(resident * processors / across, 1), turns = (down + most - 1) / most;
  const cudaLaunchConfig_t config{dim3(across * ((down + turns - 1) / turns)), dim3(threads),
                                  static_cast<size_t>(sharedBytes), stream, nullptr, 0};
  return cudaLaunchKernelEx(&config, kernel, arguments);
}

}  // namespace fusedet
