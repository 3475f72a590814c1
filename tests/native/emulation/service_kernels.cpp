// Launches the kernels that the service compiles through NVRTC.
#include "cuda_runtime.h"

#include "gather.cu"
#include "letterbox.cu"

extern "C" void launchServiceKernel(const char* name, int x, int y, int threads, const void* arguments) {
  const bool gathers = std::strcmp(name, "gather") == 0;
  emulation::runGrid(dim3(x, y), threads, [&] {
    if (gathers) gather(*static_cast<const Gather*>(arguments));
    else letterbox(*static_cast<const Letterbox*>(arguments));
  });
}
