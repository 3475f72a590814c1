// A block's threads as coroutines that take turns at every barrier and warp exchange.
#include <ucontext.h>

#include <vector>

#include "cuda_runtime.h"

namespace {

constexpr int kMaxThreads = 512;

struct Thread {
  ucontext_t context;
  char stack[64 * 1024];
  bool done;
  long barriers, exchanges;
} threads[kMaxThreads];

ucontext_t scheduler;
const std::function<void()>* body;
emulation::LaneValue exchanged[2][kMaxThreads];  // Two sets, as a lane may run one exchange ahead.

// Waits until each living thread of a range has counted as far as this one.
void meet(long Thread::*counter, int first, int count) {
  Thread& self = threads[threadIdx.x];
  ++(self.*counter);
  for (Thread* other = threads + first; other < threads + first + count; ++other) {
    while (!other->done && other->*counter < self.*counter) swapcontext(&self.context, &scheduler);
  }
}

void runBlock(int count) {
  for (Thread* thread = threads; thread < threads + count; ++thread) {
    thread->done = false, thread->barriers = thread->exchanges = 0;
    if (!thread->context.uc_link) getcontext(&thread->context);
    thread->context.uc_stack = {thread->stack, 0, sizeof thread->stack};
    thread->context.uc_link = &scheduler;
    makecontext(&thread->context, [] { (*body)(), threads[threadIdx.x].done = true; }, 0);
  }
  for (bool running = true; running;) {
    running = false;
    for (int i = 0; i < count; ++i) {
      if (threads[i].done) continue;
      threadIdx.x = i, running = true;
      swapcontext(&scheduler, &threads[i].context);
    }
  }
}

}  // namespace

void __syncthreads() { meet(&Thread::barriers, 0, blockDim.x); }

const emulation::LaneValue* emulation::exchangeInWarp(const LaneValue& own) {
  const int thread = threadIdx.x, first = thread / 32 * 32;
  LaneValue* values = exchanged[threads[thread].exchanges % 2];
  values[thread] = own;
  meet(&Thread::exchanges, first, 32);
  return values + first;
}

void emulation::runGrid(dim3 grid, int count, const std::function<void()>& kernel) {
  if (count > kMaxThreads) std::abort();
  body = &kernel, blockDim = count, gridDim = grid;
  for (unsigned block = 0; block < grid.x * grid.y * grid.z; ++block) {
    blockIdx = {block % grid.x, block / grid.x % grid.y, block / grid.x / grid.y};
    runBlock(count);
  }
}
