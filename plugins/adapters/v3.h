// An Operator as an IPluginV3, for TensorRT 10 and 11.
#pragma once
#include "shared.h"

namespace fusedet {

constexpr const char* kStoredField = "fusedet_attributes";

class Plugin : public nvinfer1::IPluginV3,
               public nvinfer1::IPluginV3OneCore,
               public nvinfer1::IPluginV3OneBuild,
               public nvinfer1::IPluginV3OneRuntime {
  using Description = nvinfer1::PluginTensorDesc;
  using DynamicDescription = nvinfer1::DynamicPluginTensorDesc;

 public:
  explicit Plugin(std::shared_ptr<const Instance> instance, int inputCount = 0)
      : instance_(std::move(instance)), inputCount_(inputCount),
        field_(kStoredField, instance_->stored.data(), nvinfer1::PluginFieldType::kUNKNOWN,
               static_cast<int32_t>(instance_->stored.size())) {
    fields_.nbFields = instance_->stored.empty() ? 0 : 1;
    fields_.fields = &field_;
  }

  nvinfer1::IPluginCapability* getCapabilityInterface(nvinfer1::PluginCapabilityType type) noexcept override {
    if (type == nvinfer1::PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuild*>(this);
    if (type == nvinfer1::PluginCapabilityType::kRUNTIME) return static_cast<IPluginV3OneRuntime*>(this);
    return static_cast<IPluginV3OneCore*>(this);
  }
  IPluginV3* clone() noexcept override { return new (std::nothrow) Plugin(instance_, inputCount_); }

  // Core
  const char* getPluginName() const noexcept override { return instance_->declaration.name; }
  const char* getPluginVersion() const noexcept override { return instance_->declaration.version; }
  const char* getPluginNamespace() const noexcept override { return kNamespace; }

  // Build
  int32_t getNbOutputs() const noexcept override { return instance_->op->outputCount(); }

  int32_t configurePlugin(const DynamicDescription*, int32_t inputCount, const DynamicDescription*,
                          int32_t) noexcept override {
    inputCount_ = inputCount;
    return 0;
  }

  int32_t getOutputDataTypes(nvinfer1::DataType* outputs, int32_t outputCount, const nvinfer1::DataType* inputs,
                             int32_t) const noexcept override {
    for (int i = 0; i < outputCount; ++i) outputs[i] = instance_->outputType(i, inputs[0]);
    return 0;
  }

  int32_t getOutputShapes(const nvinfer1::DimsExprs* inputs, int32_t, const nvinfer1::DimsExprs*, int32_t,
                          nvinfer1::DimsExprs* outputs, int32_t outputCount,
                          nvinfer1::IExprBuilder& builder) noexcept override {
    for (int i = 0; i < outputCount; ++i) outputs[i] = instance_->outputShape(i, inputs, builder);
    return 0;
  }

  bool supportsFormatCombination(int32_t position, const DynamicDescription* tensors, int32_t,
                                 int32_t) noexcept override {
    return instance_->accepts(position, tensors[position].desc, tensors[0].desc);
  }

  size_t getWorkspaceSize(const DynamicDescription* inputs, int32_t inputCount, const DynamicDescription*,
                          int32_t) const noexcept override {
    Tensors largest;
    for (int i = 0; i < inputCount; ++i) largest.push_back(tensorOf(inputs[i].desc, inputs[i].max, nullptr));
    return instance_->op->workspaceBytes(largest);
  }

  // Runtime
  int32_t onShapeChange(const Description*, int32_t inputCount, const Description*, int32_t) noexcept override {
    inputCount_ = inputCount;
    return 0;
  }

  int32_t enqueue(const Description* inputs, const Description* outputs, const void* const* inputData,
                  void* const* outputData, void* workspace, cudaStream_t stream) noexcept override {
    return instance_->enqueue(inputCount_, inputs, outputs, inputData, outputData, workspace, stream);
  }

  IPluginV3* attachToContext(nvinfer1::IPluginResourceContext*) noexcept override { return clone(); }
  const nvinfer1::PluginFieldCollection* getFieldsToSerialize() noexcept override { return &fields_; }

 private:
  std::shared_ptr<const Instance> instance_;
  int inputCount_;
  nvinfer1::PluginField field_;
  nvinfer1::PluginFieldCollection fields_{};
};

class Creator : public CreatorBase<nvinfer1::IPluginCreatorV3One> {
 public:
  using CreatorBase::CreatorBase;

  nvinfer1::IPluginV3* createPlugin(const char*, const nvinfer1::PluginFieldCollection* fields,
                                    nvinfer1::TensorRTPhase phase) noexcept override {
    return guarded<nvinfer1::IPluginV3*>(declaration_, nullptr, [&] {
      const bool fromPlan = fields && fields->nbFields == 1 && std::strcmp(fields->fields->name, kStoredField) == 0;
      const Attributes attributes =
          fromPlan ? Attributes::deserialize(fields->fields->data, fields->fields->length) : attributesOf(fields);
      if (phase == nvinfer1::TensorRTPhase::kRUNTIME) reportRestored(declaration_, attributes);
      return new Plugin(std::make_shared<const Instance>(declaration_, attributes));
    });
  }
};

}  // namespace fusedet
