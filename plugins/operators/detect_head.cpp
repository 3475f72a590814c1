#include "detect_head.h"

#include <fusedet/operator.h>

namespace fusedet {
namespace {

// Inputs: distances and logits for each level, then the requests' parameters.
class DetectHeadOperator : public FeatureMapOperator {
  enum Parameter { kConf, kIou, kMaxDet, kAgnostic, kClassMask, kParameters };

 public:
  explicit DetectHeadOperator(const Attributes& a)
      : strides_(a.floats("strides")), maps_(2 * strides_.size()), classes_(a.integer("classes")),
        bins_(a.integer("bins")), slots_(a.integer("slots")) {
    require(!strides_.empty() && strides_.size() <= kMaxLevels, "strides needs 1 to 5 values");
    require(slots_ > 0 && slots_ <= kMaxDetections, "slots must be 1 to 1000");
  }

  int outputCount() const override { return 3; }

  std::vector<Extent> outputShape(int output, int) const override {
    if (output == 0) return {{slots_, 0}, {3}};
    return {kBatch, {slots_}, {output == 1 ? 4 : classes_}};
  }

  Type outputType(int output, Type) const override { return output == 0 ? Type::kInt32 : Type::kFloat; }

  bool accepts(int position, Format format, Format) const override {
    if (position < maps_) return format == kFeatureMap;
    const bool whole = position >= maps_ + kMaxDet && position <= maps_ + kParameters;
    return format == (whole ? kInts : kFloats);
  }

  size_t workspaceBytes(const Tensors& in) const override {
    return detectHeadWorkspaceBytes(in[0].shape[0], anchors(in));
  }

  cudaError_t run(const Tensors& in, const Tensors& out, void* workspace, cudaStream_t stream) const override {
    DetectHead head{};
    for (int i = 0; i < maps_; i += 2) {
      head.levels[i / 2] = {in[i].as<__half>(), in[i + 1].as<__half>(), in[i].shape[2], in[i].shape[3],
                            strides_[i / 2]};
    }
    head.batch = in[0].shape[0], head.anchors = anchors(in);
    head.classes = classes_, head.bins = bins_, head.slots = slots_;
    head.conf = in.at(maps_ + kConf).as<float>();
    head.iou = in.at(maps_ + kIou).as<float>();
    head.maxDetections = in.at(maps_ + kMaxDet).as<int32_t>();
    head.agnostic = in.at(maps_ + kAgnostic).as<int32_t>();
    head.classMask = in.at(maps_ + kClassMask).as<int32_t>();
    head.selected = out[0].as<int32_t>(), head.boxes = out[1].as<float>(), head.scores = out[2].as<float>();
    head.workspace = workspace;
    return detect(head, stream);
  }

 private:
  int anchors(const Tensors& in) const {
    int count = 0;
    for (int i = 0; i < maps_; i += 2) count += in.at(i).shape[2] * in.at(i).shape[3];
    return count;
  }

  std::vector<float> strides_;
  int maps_, classes_, bins_, slots_;
};

const Declare<DetectHeadOperator> declared(
    "DetectHead_TRT", "1",
    {{"strides", Kind::kFloats}, {"classes", Kind::kInt}, {"bins", Kind::kInt}, {"slots", Kind::kInt}});

}  // namespace
}  // namespace fusedet
