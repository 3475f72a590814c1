// Takes IPluginV3 plugins through the calls that TensorRT makes: create, store, restore, enqueue.
#include <NvInferRuntime.h>
#include <cuda_fp16.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

using namespace nvinfer1;

extern "C" IPluginCreatorInterface* const* getCreators(int32_t& count);

#define CHECK(condition) \
  if (!(condition)) std::fprintf(stderr, "line %d: %s\n", __LINE__, #condition), std::exit(1)

IPluginV3OneRuntime* runtimeOf(IPluginV3& plugin) {
  return static_cast<IPluginV3OneRuntime*>(plugin.getCapabilityInterface(PluginCapabilityType::kRUNTIME));
}

// The plugin as an execution context would hold it after a trip through a plan.
std::unique_ptr<IPluginV3> restoredPlugin(const std::string& name, std::vector<PluginField> fields) {
  int32_t count = 0;
  IPluginCreatorInterface* const* creators = getCreators(count);
  for (int i = 0; i < count; ++i) {
    auto* creator = static_cast<IPluginCreatorV3One*>(creators[i]);
    if (name != creator->getPluginName()) continue;
    PluginFieldCollection given{static_cast<int32_t>(fields.size()), fields.data()};
    std::unique_ptr<IPluginV3> built(creator->createPlugin("", &given, TensorRTPhase::kBUILD));
    CHECK(built);
    const PluginFieldCollection* stored = runtimeOf(*built)->getFieldsToSerialize();
    std::unique_ptr<IPluginV3> loaded(creator->createPlugin("", stored, TensorRTPhase::kRUNTIME));
    CHECK(loaded);
    return std::unique_ptr<IPluginV3>(runtimeOf(*loaded)->attachToContext(nullptr));
  }
  CHECK(!"the library has this operator");
  return nullptr;
}

template <typename T>
std::vector<T> enqueue(IPluginV3& plugin, const std::vector<std::vector<T>>& inputs, const PluginTensorDesc& in,
                       const PluginTensorDesc& out, size_t outCount) {
  std::vector<void*> data(inputs.size() + 1);
  for (size_t i = 0; i < inputs.size(); ++i) {
    CHECK(cudaMalloc(&data[i], inputs[i].size() * sizeof(T)) == cudaSuccess);
    cudaMemcpy(data[i], inputs[i].data(), inputs[i].size() * sizeof(T), cudaMemcpyHostToDevice);
  }
  CHECK(cudaMalloc(&data.back(), outCount * sizeof(T)) == cudaSuccess);
  const std::vector<PluginTensorDesc> descriptions(inputs.size(), in);
  CHECK(runtimeOf(plugin)->onShapeChange(descriptions.data(), inputs.size(), &out, 1) == 0);
  CHECK(runtimeOf(plugin)->enqueue(descriptions.data(), &out, data.data(), &data.back(), nullptr, nullptr) == 0);
  std::vector<T> result(outCount);
  CHECK(cudaMemcpy(result.data(), data.back(), outCount * sizeof(T), cudaMemcpyDeviceToHost) == cudaSuccess);
  for (void* address : data) cudaFree(address);
  return result;
}

template <typename T>
void checkSigmoidMul(DataType type, TensorFormat format, Dims dims, size_t stored, float tolerance) {
  std::vector<T> a(stored), b(stored);
  for (size_t i = 0; i < stored; ++i) a[i] = 6 * std::sin(0.7f * i), b[i] = 3 * std::cos(1.3f * i);
  const PluginTensorDesc tensor{dims, type, format, 1.0f};
  const auto out = enqueue<T>(*restoredPlugin("SigmoidMul_TRT", {}), {a, b}, tensor, tensor, stored);
  for (size_t i = 0; i < stored; ++i) {
    CHECK(std::fabs(float(out[i]) - float(b[i]) / (1 + std::exp(-float(a[i])))) < tolerance);
  }
}

// A 1 x 1 convolution that doubles each channel and adds 1.
void checkAttributesSurvive() {
  const int32_t sources[] = {0, 0, 8, 0}, residual[] = {-1, 0}, shape[] = {8, 1, 9}, one = 1, zero = 0;
  std::vector<float> weights(64), bias(8, 1);
  for (int i = 0; i < 8; ++i) weights[9 * i] = 2;
  std::vector<__half> line;
  for (int i = 0; i < 72; ++i) line.push_back(float(i));
  const auto ints = PluginFieldType::kINT32, floats = PluginFieldType::kFLOAT32;
  const auto plugin = restoredPlugin(
      "FusedConv_TRT", {{"sources", sources, ints, 4}, {"residual", residual, ints, 2}, {"out_shape", shape, ints, 3},
                        {"kernel", &one, ints, 1}, {"stride", &one, ints, 1}, {"depthwise", &zero, ints, 1},
                        {"silu", &zero, ints, 1}, {"weights", weights.data(), floats, 64}, {"bias", bias.data(), floats, 8}});
  const PluginTensorDesc tensor{Dims4(1, 8, 1, 9), DataType::kHALF, TensorFormat::kHWC8, 1.0f};
  const auto out = enqueue<__half>(*plugin, {line}, tensor, tensor, 72);
  for (int i = 0; i < 72; ++i) CHECK(float(out[i]) == 2 * i + 1);
}

int main() {
  checkSigmoidMul<float>(DataType::kFLOAT, TensorFormat::kLINEAR, Dims2(3, 1001), 3003, 1e-5f);
  checkSigmoidMul<float>(DataType::kFLOAT, TensorFormat::kLINEAR, Dims2(0, 5), 0, 1e-5f);
  checkSigmoidMul<__half>(DataType::kHALF, TensorFormat::kLINEAR, Dims2(1, 77), 77, 3e-3f);
  checkSigmoidMul<__half>(DataType::kHALF, TensorFormat::kHWC8, Dims4(2, 11, 3, 5), 2 * 16 * 15, 3e-3f);
  checkAttributesSurvive();
  std::puts("passed");
}
