// An Operator as an IPluginV2DynamicExt, for TensorRT 8.6.
#pragma once
#include "shared.h"

namespace fusedet {

class Plugin : public nvinfer1::IPluginV2DynamicExt {
  using Description = nvinfer1::PluginTensorDesc;
  using DynamicDescription = nvinfer1::DynamicPluginTensorDesc;

 public:
  explicit Plugin(std::shared_ptr<const Instance> instance, int32_t inputCount = 0)
      : instance_(std::move(instance)), inputCount_(inputCount) {}

  const char* getPluginType() const noexcept override { return instance_->declaration.name; }
  const char* getPluginVersion() const noexcept override { return instance_->declaration.version; }
  const char* getPluginNamespace() const noexcept override { return kNamespace; }
  void setPluginNamespace(const char*) noexcept override {}
  int32_t getNbOutputs() const noexcept override { return instance_->op->outputCount(); }
  int32_t initialize() noexcept override { return 0; }
  void terminate() noexcept override {}
  void destroy() noexcept override { delete this; }
  IPluginV2DynamicExt* clone() const noexcept override { return new (std::nothrow) Plugin(instance_, inputCount_); }

  // The number of inputs, then the attributes.
  size_t getSerializationSize() const noexcept override { return sizeof inputCount_ + instance_->stored.size(); }
  void serialize(void* buffer) const noexcept override {
    std::memcpy(buffer, &inputCount_, sizeof inputCount_);
    instance_->stored.copy(static_cast<char*>(buffer) + sizeof inputCount_, instance_->stored.size());
  }

  nvinfer1::DataType getOutputDataType(int32_t output, const nvinfer1::DataType* inputs,
                                       int32_t) const noexcept override {
    return instance_->outputType(output, inputs[0]);
  }

  nvinfer1::DimsExprs getOutputDimensions(int32_t output, const nvinfer1::DimsExprs* inputs, int32_t,
                                          nvinfer1::IExprBuilder& builder) noexcept override {
    return instance_->outputShape(output, inputs, builder);
  }

  bool supportsFormatCombination(int32_t position, const Description* tensors, int32_t, int32_t) noexcept override {
    return instance_->accepts(position, tensors[position], tensors[0]);
  }

  void configurePlugin(const DynamicDescription*, int32_t inputCount, const DynamicDescription*,
                       int32_t) noexcept override {
    inputCount_ = inputCount;
  }

  size_t getWorkspaceSize(const Description* inputs, int32_t inputCount, const Description*,
                          int32_t) const noexcept override {
    Tensors largest;
    for (int i = 0; i < inputCount; ++i) largest.push_back(tensorOf(inputs[i], inputs[i].dims, nullptr));
    return instance_->op->workspaceBytes(largest);
  }

  int32_t enqueue(const Description* inputs, const Description* outputs, const void* const* inputData,
                  void* const* outputData, void* workspace, cudaStream_t stream) noexcept override {
    return instance_->enqueue(inputCount_, inputs, outputs, inputData, outputData, workspace, stream);
  }

 private:
  std::shared_ptr<const Instance> instance_;
  int32_t inputCount_;
};

class Creator : public CreatorBase<nvinfer1::IPluginCreator> {
 public:
  using CreatorBase::CreatorBase;

  void setPluginNamespace(const char*) noexcept override {}

  nvinfer1::IPluginV2* createPlugin(const char*, const nvinfer1::PluginFieldCollection* fields) noexcept override {
    return guarded<nvinfer1::IPluginV2*>(declaration_, nullptr, [&] {
      return new Plugin(std::make_shared<const Instance>(declaration_, attributesOf(fields)));
    });
  }

  nvinfer1::IPluginV2* deserializePlugin(const char*, const void* data, size_t size) noexcept override {
    return guarded<nvinfer1::IPluginV2*>(declaration_, nullptr, [&] {
      int32_t inputCount;
      require(size >= sizeof inputCount, "the plan is cut short; build it again");
      std::memcpy(&inputCount, data, sizeof inputCount);
      const auto attributes =
          Attributes::deserialize(static_cast<const char*>(data) + sizeof inputCount, size - sizeof inputCount);
      reportRestored(declaration_, attributes);
      return new Plugin(std::make_shared<const Instance>(declaration_, attributes), inputCount);
    });
  }
};

}  // namespace fusedet
