// What the two plugin interfaces have in common: translation between TensorRT's terms and ours.
#pragma once
#include <NvInferRuntime.h>
#include <fusedet/operator.h>

#include "host.h"

namespace fusedet {

constexpr const char* kNamespace = "fusedet";

inline Type fromTensorRT(nvinfer1::DataType type) {
  using nvinfer1::DataType;
  return type == DataType::kFLOAT   ? Type::kFloat
         : type == DataType::kHALF  ? Type::kHalf
         : type == DataType::kINT32 ? Type::kInt32
                                    : Type::kOther;
}

inline Format formatOf(const nvinfer1::PluginTensorDesc& tensor) {
  using nvinfer1::TensorFormat;
  const Layout layout = tensor.format == TensorFormat::kLINEAR ? Layout::kLinear
                        : tensor.format == TensorFormat::kHWC8 ? Layout::kChannelLast
                                                               : Layout::kOther;
  return {fromTensorRT(tensor.type), layout};
}

inline Tensor tensorOf(const nvinfer1::PluginTensorDesc& description, const nvinfer1::Dims& dims, const void* data) {
  Tensor tensor{const_cast<void*>(data), formatOf(description), dims.nbDims, {}};
  for (int axis = 0; axis < dims.nbDims; ++axis) tensor.shape[axis] = static_cast<int32_t>(dims.d[axis]);
  return tensor;
}

// No exception may cross into TensorRT: logs it and answers `failed` instead.
template <typename Result, typename Work>
Result guarded(const Declaration& declaration, Result failed, Work work) noexcept {
  try {
    return work();
  } catch (const std::exception& error) {
    reportError(std::string(declaration.name) + ": " + error.what());
    return failed;
  }
}

// One node's operator, with the bytes that a plan stores for it.
struct Instance {
  Instance(const Declaration& declaration, const Attributes& attributes)
      : declaration(declaration), op(declaration.create(attributes)), stored(attributes.serialize()) {}

  nvinfer1::DataType outputType(int output, nvinfer1::DataType firstInput) const {
    using nvinfer1::DataType;
    const Type type = op->outputType(output, fromTensorRT(firstInput));
    return type == Type::kHalf ? DataType::kHALF : type == Type::kInt32 ? DataType::kINT32 : DataType::kFLOAT;
  }

  nvinfer1::DimsExprs outputShape(int output, const nvinfer1::DimsExprs* inputs, nvinfer1::IExprBuilder& builder) const {
    using Operation = nvinfer1::DimensionOperation;
    nvinfer1::DimsExprs shape{};
    for (const Extent& extent : op->outputShape(output, inputs[0].nbDims)) {
      const bool fixed = extent.inputAxis < 0;
      const nvinfer1::IDimensionExpr* size = fixed ? builder.constant(extent.factor) : inputs[extent.input].d[extent.inputAxis];
      const auto apply = [&](Operation operation, int value, int neutral) {
        if (!fixed && value != neutral) size = builder.operation(operation, *size, *builder.constant(value));
      };
      apply(Operation::kPROD, extent.factor, 1);
      apply(Operation::kSUM, extent.offset, 0);
      apply(Operation::kFLOOR_DIV, extent.divisor, 1);
      shape.d[shape.nbDims++] = size;
    }
    return shape;
  }

  bool accepts(int position, const nvinfer1::PluginTensorDesc& tensor,
               const nvinfer1::PluginTensorDesc& firstInput) const {
    const Format format = formatOf(tensor);
    if (format.layout == Layout::kChannelLast && tensor.dims.nbDims != 4) return false;
    return op->accepts(position, format, formatOf(firstInput));
  }

  int32_t enqueue(int inputCount, const nvinfer1::PluginTensorDesc* inputs, const nvinfer1::PluginTensorDesc* outputs,
                  const void* const* inputData, void* const* outputData, void* workspace,
                  cudaStream_t stream) const noexcept {
    return guarded(declaration, -1, [&] {
      Tensors in, out;
      for (int i = 0; i < inputCount; ++i) in.push_back(tensorOf(inputs[i], inputs[i].dims, inputData[i]));
      for (int i = 0; i < op->outputCount(); ++i) out.push_back(tensorOf(outputs[i], outputs[i].dims, outputData[i]));
      require(!in.empty(), "the plugin was run before it was configured");
      const cudaError_t status = op->run(in, out, workspace, stream);
      if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
      return 0;
    });
  }

  const Declaration& declaration;
  const std::shared_ptr<const Operator> op;
  const std::string stored;
};

inline Attributes attributesOf(const nvinfer1::PluginFieldCollection* fields) {
  using nvinfer1::PluginFieldType;
  Attributes attributes;
  for (int i = 0; fields && i < fields->nbFields; ++i) {
    const nvinfer1::PluginField& field = fields->fields[i];
    const size_t count = field.length;
    if (field.type == PluginFieldType::kINT32) attributes.set(field.name, Kind::kInts, field.data, count * 4);
    if (field.type == PluginFieldType::kFLOAT32) attributes.set(field.name, Kind::kFloats, field.data, count * 4);
    if (field.type == PluginFieldType::kCHAR) {  // Some parsers count a terminator.
      const char* text = count ? static_cast<const char*>(field.data) : "";
      attributes.set(field.name, Kind::kText, text, strnlen(text, count));
    }
#if NV_TENSORRT_MAJOR >= 10
    if (field.type == PluginFieldType::kINT64) {
      const int64_t* wide = static_cast<const int64_t*>(field.data);
      const std::vector<int32_t> narrow(wide, wide + count);
      attributes.set(field.name, Kind::kInts, narrow.data(), count * 4);
    }
#endif
  }
  return attributes;
}

// The part of a plugin creator that both interfaces spell alike.
template <typename Interface>
class CreatorBase : public Interface {
 public:
  explicit CreatorBase(const Declaration& declaration) : declaration_(declaration) {
    using nvinfer1::PluginFieldType;
    for (const auto& [name, kind] : declaration.attributes) {
      const PluginFieldType type = kind == Kind::kText                           ? PluginFieldType::kCHAR
                                   : kind == Kind::kInts || kind == Kind::kInt ? PluginFieldType::kINT32
                                                                               : PluginFieldType::kFLOAT32;
      fields_.emplace_back(name, nullptr, type, 0);
    }
    collection_.nbFields = static_cast<int32_t>(fields_.size());
    collection_.fields = fields_.data();
  }
  const char* getPluginName() const noexcept override { return declaration_.name; }
  const char* getPluginVersion() const noexcept override { return declaration_.version; }
  const char* getPluginNamespace() const noexcept override { return kNamespace; }
  const nvinfer1::PluginFieldCollection* getFieldNames() noexcept override { return &collection_; }

 protected:
  const Declaration& declaration_;

 private:
  std::vector<nvinfer1::PluginField> fields_;
  nvinfer1::PluginFieldCollection collection_{};
};

}  // namespace fusedet
