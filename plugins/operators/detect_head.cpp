#include "detect_head.h"

#include <fusedet/operator.h>

namespace fusedet {
namespace {

// Inputs: each level's distances, logits and any extras, then the requests' parameters.
class HeadOperator : public FeatureMapOperator {
 protected:
  HeadOperator(const Attributes& a, int extraWidth)
      : strides_(a.floats("strides")), mapsPerLevel_(extraWidth ? 3 : 2), maps_(mapsPerLevel_ * strides_.size()),
        classes_(a.integer("classes")), bins_(a.integer("bins")), extraWidth_(extraWidth) {
    require(!strides_.empty() && strides_.size() <= kMaxLevels, "strides needs 1 to 5 values");
  }

  int anchors(const Tensors& in) const {
    int count = 0;
    for (int i = 0; i < maps_; i += mapsPerLevel_) count += in.at(i).shape[2] * in.at(i).shape[3];
    return count;
  }

  DetectHead readMaps(const Tensors& in) const {
    DetectHead head{};
    for (size_t level = 0; level < strides_.size(); ++level) {
      const Tensor* maps = &in.at(level * mapsPerLevel_);
      head.levels[level] = {maps[0].as<__half>(), maps[1].as<__half>(), maps[0].shape[2], maps[0].shape[3],
                            strides_[level], extraWidth_ ? maps[2].as<__half>() : nullptr};
    }
    head.batch = in[0].shape[0], head.anchors = anchors(in);
    head.classes = classes_, head.bins = bins_, head.extraWidth = extraWidth_;
    return head;
  }

  std::vector<float> strides_;
  int mapsPerLevel_, maps_, classes_, bins_, extraWidth_;
};

class DetectHeadOperator : public HeadOperator {
  enum Parameter { kConf, kIou, kMaxDet, kAgnostic, kClassMask, kParameters };

 public:
  explicit DetectHeadOperator(const Attributes& a, int extraWidth = 0)
      : HeadOperator(a, extraWidth), slots_(a.integer("slots")) {
    require(slots_ > 0 && slots_ <= kMaxDetections, "slots must be 1 to 1000");
  }

  int outputCount() const override { return extraWidth_ ? 4 : 3; }

  std::vector<Extent> outputShape(int output, int) const override {
    if (output == 0) return {{slots_, 0}, {3}};
    return {kBatch, {slots_}, {output == 1 ? 4 : output == 2 ? classes_ : extraWidth_}};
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
    return detect(read(in, out, workspace), stream);
  }

 protected:
  DetectHead read(const Tensors& in, const Tensors& out, void* workspace) const {
    DetectHead head = readMaps(in);
    head.slots = slots_;
    head.conf = in.at(maps_ + kConf).as<float>();
    head.iou = in.at(maps_ + kIou).as<float>();
    head.maxDetections = in.at(maps_ + kMaxDet).as<int32_t>();
    head.agnostic = in.at(maps_ + kAgnostic).as<int32_t>();
    head.classMask = in.at(maps_ + kClassMask).as<int32_t>();
    head.selected = out[0].as<int32_t>(), head.boxes = out[1].as<float>(), head.scores = out[2].as<float>();
    head.workspace = workspace;
    return head;
  }

 private:
  int slots_;
};

// Also gives each kept box's mask coefficients or keypoints.
class ExtrasHeadOperator : public DetectHeadOperator {
 public:
  explicit ExtrasHeadOperator(const Attributes& a)
      : DetectHeadOperator(a, a.integer("width")), keypointSize_(a.integer("keypoint_size")),
        isDirect_(a.integer("direct")) {
    require(extraWidth_ > 0, "width must be positive");
    require(keypointSize_ == 0 || keypointSize_ == 2 || keypointSize_ == 3, "keypoint_size must be 0, 2 or 3");
  }

  cudaError_t run(const Tensors& in, const Tensors& out, void* workspace, cudaStream_t stream) const override {
    DetectHead head = read(in, out, workspace);
    head.keypointSize = keypointSize_, head.isDirect = isDirect_, head.extras = out.at(3).as<float>();
    return detect(head, stream);
  }

 private:
  int keypointSize_;
  bool isDirect_;
};

// Its parameters are conf and class_mask, and its outputs are boxes, scores and angles.
class OrientedHeadOperator : public HeadOperator {
 public:
  explicit OrientedHeadOperator(const Attributes& a)
      : HeadOperator(a, 1), anchors_(a.integer("anchors")), isDirect_(a.integer("direct")) {}

  int outputCount() const override { return 3; }

  std::vector<Extent> outputShape(int output, int) const override {
    return {kBatch, {anchors_}, {output == 0 ? 4 : output == 1 ? classes_ : 1}};
  }

  Type outputType(int, Type) const override { return Type::kFloat; }

  bool accepts(int position, Format format, Format) const override {
    return format == (position < maps_ ? kFeatureMap : position == maps_ + 1 ? kInts : kFloats);
  }

  cudaError_t run(const Tensors& in, const Tensors& out, void*, cudaStream_t stream) const override {
    DetectHead head = readMaps(in);
    require(head.anchors == anchors_, "anchors must be the number of cells in all the levels");
    head.isDirect = isDirect_;
    head.conf = in.at(maps_).as<float>(), head.classMask = in.at(maps_ + 1).as<int32_t>();
    head.boxes = out[0].as<float>(), head.scores = out[1].as<float>(), head.extras = out[2].as<float>();
    return decodeOriented(head, stream);
  }

 private:
  int anchors_;
  bool isDirect_;
};

const Declare<DetectHeadOperator> detectHead(
    "DetectHead_TRT", "1",
    {{"strides", Kind::kFloats}, {"classes", Kind::kInt}, {"bins", Kind::kInt}, {"slots", Kind::kInt}});

const Declare<ExtrasHeadOperator> extrasHead(
    "ExtrasHead_TRT", "1",
    {{"strides", Kind::kFloats}, {"classes", Kind::kInt}, {"bins", Kind::kInt}, {"slots", Kind::kInt},
     {"width", Kind::kInt}, {"keypoint_size", Kind::kInt}, {"direct", Kind::kInt}});

const Declare<OrientedHeadOperator> orientedHead(
    "OrientedHead_TRT", "1",
    {{"strides", Kind::kFloats}, {"classes", Kind::kInt}, {"bins", Kind::kInt}, {"anchors", Kind::kInt},
     {"direct", Kind::kInt}});

}  // namespace
}  // namespace fusedet
