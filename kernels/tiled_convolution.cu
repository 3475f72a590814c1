// Lays out a tactic's tiles and shared memory, and launches its kernel.
#include "tiled_kernel.cuh"

namespace fusedet {
namespace {

int roundUp(int value, int multiple) { return divideUp(value, multiple) * multiple; }

bool fits(const TiledConvolution& layer, Form form, const Tactic& t) {
  const Convolution& c = layer.conv;
  const int pixels = 64 * t.rowTiles * t.warpGroups;
  const bool isValid = t.warpGroups >= 1 && t.tileWidth >= 1 && t.tileWidth <= pixels && t.stages >= 2 &&
                       t.stages <= kMaxStages && t.depth >= (form == Form::kPointwise ? 32 : 16) && t.depth <= 256 &&
                       (t.depth & (t.depth - 1)) == 0;
  if (!isValid || c.inHeight != c.outHeight * c.stride || c.inWidth != c.outWidth * c.stride) return false;
  if (layer.hasAfter && (t.channels > 128 || t.channels < max(layer.mainChannels, c.outChannels))) return false;
  // The stem's tile lies in one image, and has all channels in one stage.
  return form != Form::kStem || (c.outHeight % (pixels / t.tileWidth) == 0 && t.depth >= c.inChannels);
}

TiledArguments arrange(const TiledConvolution& layer, Form form, const Tactic& t) {
  const Convolution& c = layer.conv;
  const bool isPointwise = form == Form::kPointwise;
  TiledArguments p{};
  p.layer = layer;
  p.blocksAcross = divideUp(layer.mainChannels, t.channels);
  p.tileWidth = isPointwise ? 1 : t.tileWidth;
  p.tileHeight = 64 * t.rowTiles * t.warpGroups / p.tileWidth;
  p.lines = c.batch * c.outHeight * (isPointwise ? c.outWidth : 1);
  p.tilesAcross = isPointwise ? 1 : divideUp(c.outWidth, p.tileWidth);
  p.tiles = p.tilesAcross * divideUp(p.lines, p.tileHeight);
  p.haloWidth = isPointwise ? 1 : (p.tileWidth - 1) * c.stride + 3;
  p.haloPixels = isPointwise ? p.tileHeight : p.haloWidth * ((p.tileHeight - 1) * c.stride + 3);
  p.reachWidth = p.tileWidth + 2 * layer.reach;
  p.reachPixels = p.reachWidth * (p.tileHeight + 2 * layer.reach);
  p.patchWidth = p.tileWidth + 1;
  p.patchVectors = p.patchWidth * (4 * p.tileHeight + 3);
  p.pitch = t.depth * 2 + 16;
  while (8 << p.groupShift < t.depth) ++p.groupShift;
  p.steps = stepsOf(form, c.inChannels), p.stepsInStage = t.depth / 16;
  p.stages = t.stages, p.resident = t.resident;

  const int step = stepBytes(form, t.channels);
  p.headBytes = headBytes(t.channels, layer.hasAfter);
  p.blockBytes = p.headBytes + p.steps * step;
  p.stagesAt = kConstantsAt + (p.resident ? p.blockBytes : p.headBytes);
  p.inputBytes = roundUp(form == Form::kStem ? p.patchVectors * 16 : p.haloPixels * p.pitch, 128);
  p.stageBytes = p.inputBytes + (p.resident ? 0 : p.stepsInStage * step);
  p.haloAt = p.stagesAt + p.stages * p.stageBytes;

  p.byBlocksAcross = Divisor(p.blocksAcross), p.byTilesAcross = Divisor(p.tilesAcross);
  p.byTileWidth = Divisor(p.tileWidth), p.byHaloWidth = Divisor(p.haloWidth), p.byPatchWidth = Divisor(p.patchWidth);
  p.byReachWidth = Divisor(p.reachWidth), p.byWidth = Divisor(c.outWidth), p.byHeight = Divisor(c.outHeight);
  return p;
}

}  // namespace

cudaError_t convolveTiled(const TiledConvolution& layer, const Tactic& t, cudaStream_t stream) {
  const Form form = formOf(layer.input, layer.conv.kernel);
  const auto find = form == Form::kPointwise   ? pointwiseKernel
                    : form == Form::kSpatial   ? spatialKernel
                    : form == Form::kSeparable ? separableKernel
                                               : stemKernel;
  const TiledKernel kernel = find(t.channels, t.rowTiles);
  if (!kernel || !fits(layer, form, t)) return cudaErrorInvalidValue;
  const TiledArguments p = arrange(layer, form, t);
  const int sharedBytes = p.haloAt + (form == Form::kStem ? roundUp(p.haloPixels, 16) * p.pitch : 0);
  return launchPersistent(kernel, p.blocksAcross, p.tiles, 128 * t.warpGroups, sharedBytes, stream, p);
}

}  // namespace fusedet
