// The attributes that FusedConv and TiledConv share: see service/fusedet/ops/fused_conv.py.
#pragma once
#include <fusedet/operator.h>

#include "convolution.h"

namespace fusedet {

struct ConvShape {
  explicit ConvShape(const Attributes& a)
      : sources(a.ints("sources")), residual(a.ints("residual")), out(a.ints("out_shape")),
        kernel(a.integer("kernel")), stride(a.integer("stride")), silu(a.integer("silu")) {
    require(out.size() == 3 && residual.size() == 2, "out_shape needs 3 values and residual 2");
    require(sources.size() % 4 == 0 && !sources.empty() && sources.size() <= 4 * kMaxSources,
            "sources needs 4 values for each of 1 to 8 sources");
    require(kernel == 3 || (kernel == 1 && stride == 1), "unsupported kernel or stride");
    for (size_t i = 0; i < sources.size(); i += 4) {
      require(sources[i + 1] % 8 == 0 && sources[i + 2] % 8 == 0, "channel ranges must be multiples of 8");
      inChannels += sources[i + 2];
    }
  }

  std::vector<Extent> outputShape() const { return {kBatch, {out[0]}, {out[1]}, {out[2]}}; }

  // With no weights yet.
  Convolution bind(const Tensors& in, const Tensor& output) const {
    const auto range = [&in](int input, int start, int channels, bool upsampled) {
      const Tensor& tensor = in.at(input);
      return ChannelRange{tensor.as<__half>() + start, paddedChannels(tensor.shape[1]), channels, upsampled};
    };
    Convolution c{};
    for (size_t i = 0; i < sources.size(); i += 4) {
      c.sources[i / 4] = range(sources[i], sources[i + 1], sources[i + 2], sources[i + 3]);
    }
    if (residual[0] >= 0) c.residual = range(residual[0], residual[1], out[0], false);
    c.out = output.as<__half>();
    const Tensor& first = in.at(sources[0]);
    const int scale = c.sources[0].upsampled ? 2 : 1;
    c.batch = first.shape[0];
    c.inChannels = inChannels, c.inHeight = first.shape[2] * scale, c.inWidth = first.shape[3] * scale;
    c.outChannels = paddedChannels(out[0]), c.outHeight = out[1], c.outWidth = out[2];
    c.kernel = kernel, c.stride = stride, c.silu = silu;
    return c;
  }

  std::vector<int32_t> sources, residual, out;
  int kernel, stride, inChannels = 0;
  bool silu;
};

}  // namespace fusedet
