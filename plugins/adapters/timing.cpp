// Times an operator on the GPU, for service/fusedet/builder/tuning. Only fusedet's own library has it.
#include "timing.h"

#include <cmath>
#include <functional>
#include <random>

#include "direct.h"

using namespace fusedet;

namespace {

constexpr int kLaunches = 4;         // in a graph, so that the host's time to launch does not count
constexpr int kMaxRounds = 3;        // The fastest counts, since the GPU may have other work.
constexpr float kHopeless = 1.25f;   // A tactic this much slower than the best gets no more rounds.
constexpr size_t kPattern = 1 << 16;

template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>;

Owned<cudaEvent_t> makeEvent() {
  cudaEvent_t event;
  check(cudaEventCreate(&event));
  return {event, cudaEventDestroy};
}

// Halves from -1 to 1. Zeros would draw less power, and so run at a higher clock than real data.
void fill(void* memory, size_t bytes, cudaStream_t stream) {
  static const std::vector<uint16_t> pattern = [] {
    std::vector<uint16_t> values(kPattern / 2);
    std::mt19937 random;
    for (uint16_t& each : values) each = (random() & 0x8FFF) + 0x2C00;
    return values;
  }();
  check(cudaMemcpyAsync(memory, pattern.data(), std::min(bytes, kPattern), cudaMemcpyHostToDevice, stream));
  for (size_t done = kPattern; done < bytes; done *= 2) {
    check(cudaMemcpyAsync(static_cast<char*>(memory) + done, memory, std::min(done, bytes - done),
                          cudaMemcpyDeviceToDevice, stream));
  }
}

float microsecondsOf(const std::function<cudaError_t()>& run, float best, cudaStream_t stream) {
  const cudaError_t first = run();  // which also uploads the weights
  if (first == cudaErrorInvalidValue || first == cudaErrorNotSupported) return INFINITY;
  check(first);
  cudaGraph_t captured;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  for (int i = 0; i < kLaunches; ++i) run();
  check(cudaStreamEndCapture(stream, &captured));
  const Owned<cudaGraph_t> graph(captured, cudaGraphDestroy);
  cudaGraphExec_t instantiated;
  check(cudaGraphInstantiateWithFlags(&instantiated, captured, 0));
  const Owned<cudaGraphExec_t> launches(instantiated, cudaGraphExecDestroy);
  check(cudaGraphUpload(instantiated, stream));
  const auto start = makeEvent(), end = makeEvent();
  float least = INFINITY;
  for (int round = 0; round < kMaxRounds && (round == 0 || least < kHopeless * best); ++round) {
    float milliseconds;
    check(run());  // to keep the GPU busy while the rest is queued
    check(cudaEventRecord(start.get(), stream));
    check(cudaGraphLaunch(instantiated, stream));
    check(cudaEventRecord(end.get(), stream));
    check(cudaEventSynchronize(end.get()));
    check(cudaEventElapsedTime(&milliseconds, start.get(), end.get()));
    least = std::min(least, 1000 * milliseconds / kLaunches);
  }
  return least;
}

void time(const Operator& op, const Tensor* described, int inputCount, float* microseconds) {
  cudaStream_t created;
  check(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking));
  const Owned<cudaStream_t> stream(created, cudaStreamDestroy);
  std::vector<std::shared_ptr<void>> owned;
  Tensors in, out;
  for (int i = 0; i < inputCount + op.outputCount(); ++i) {
    Tensor& tensor = (i < inputCount ? in : out).emplace_back(described[i]);
    tensor.data = owned.emplace_back(allocate(bytesOf(tensor))).get();
    fill(tensor.data, bytesOf(tensor), created);
  }
  const auto workspace = allocate(op.workspaceBytes(in));
  const auto* tunable = dynamic_cast<const Tunable*>(&op);
  float best = INFINITY;
  for (int i = 0; i < (tunable ? tunable->tacticCount() : 1); ++i) {
    const auto run = [&] {
      return tunable ? tunable->runTactic(i, in, out, created) : op.run(in, out, workspace.get(), created);
    };
    best = std::min(best, microseconds[i] = microsecondsOf(run, best, created));
  }
}

}  // namespace

// The tensors need no data. Writes a time for each tactic, which is infinite if it cannot run.
// Returns the error's text, or null.
FUSEDET_EXPORT const char* fusedetTime(const char* name, const void* attributes, size_t attributeBytes,
                                       const Tensor* tensors, int inputCount, float* microseconds) {
  return errorOf([&] { time(*create(name, attributes, attributeBytes), tensors, inputCount, microseconds); });
}
