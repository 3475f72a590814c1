// Launches the kernels that the service compiles through NVRTC.
#include "cuda_runtime.h"

#include "nvrtc/check_scan.cu"
#include "nvrtc/decode_jpeg.cu"
#include "nvrtc/draw.cu"
#include "nvrtc/encode_jpeg.cu"
#include "nvrtc/gather.cu"
#include "nvrtc/letterbox.cu"
#include "nvrtc/render_masks.cu"
#include "nvrtc/rotated_nms.cu"
#include "nvrtc/trace_outlines.cu"

extern "C" void launchServiceKernel(const char* name, int x, int y, int threads, const void* arguments) {
  emulation::runGrid(dim3(x, y), threads, [&] {
    if (!std::strcmp(name, "check_scan")) check_scan(*static_cast<const CheckScan*>(arguments));
    else if (!std::strcmp(name, "render_masks")) render_masks(*static_cast<const RenderMasks*>(arguments));
    else if (!std::strcmp(name, "trace_outlines")) trace_outlines(*static_cast<const TraceOutlines*>(arguments));
    else if (!std::strcmp(name, "list_rotated")) list_rotated(*static_cast<const RotatedNms*>(arguments));
    else if (!std::strcmp(name, "suppress_rotated")) suppress_rotated(*static_cast<const RotatedNms*>(arguments));
    else if (!std::strcmp(name, "rank_rotated")) rank_rotated(*static_cast<const RotatedNms*>(arguments));
    else if (!std::strcmp(name, "read_coefficients")) read_coefficients(*static_cast<const DecodeJpeg*>(arguments));
    else if (!std::strcmp(name, "inverse_dct")) inverse_dct(*static_cast<const DecodeJpeg*>(arguments));
    else if (!std::strcmp(name, "write_rgb")) write_rgb(*static_cast<const DecodeJpeg*>(arguments));
    else if (!std::strcmp(name, "code_blocks")) code_blocks(*static_cast<const EncodeJpeg*>(arguments));
    else if (!std::strcmp(name, "write_scan")) write_scan(*static_cast<const EncodeJpeg*>(arguments));
    else if (!std::strcmp(name, "draw")) draw(*static_cast<const Draw*>(arguments));
    else if (!std::strcmp(name, "gather")) gather(*static_cast<const Gather*>(arguments));
    else if (!std::strcmp(name, "stretch")) stretch(*static_cast<const Letterbox*>(arguments));
    else if (!std::strcmp(name, "centre_crop")) centre_crop(*static_cast<const CentreCrop*>(arguments));
    else letterbox(*static_cast<const Letterbox*>(arguments));
  });
}
