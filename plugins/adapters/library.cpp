// The symbols that TensorRT's IPluginRegistry::loadLibrary looks for, and one that fusedet reads first.
#include <NvInferVersion.h>

#if NV_TENSORRT_MAJOR >= 10
#include "v3.h"
using CreatorInterface = nvinfer1::IPluginCreatorInterface;
#define FUSEDET_LIST_CREATORS getCreators
#else
#include "v2.h"
using CreatorInterface = nvinfer1::IPluginCreator;
#define FUSEDET_LIST_CREATORS getPluginCreators
#endif

#define FUSEDET_EXPORT extern "C" __attribute__((visibility("default")))

FUSEDET_EXPORT void setLoggerFinder(nvinfer1::ILoggerFinder* finder) { fusedet::loggerFinder = finder; }

FUSEDET_EXPORT CreatorInterface* const* FUSEDET_LIST_CREATORS(int32_t& count) {
  // Never freed: TensorRT's registry may outlive this library's static objects.
  static const auto* creators = [] {
    auto* all = new std::vector<CreatorInterface*>;
    for (const auto& declaration : fusedet::declarations()) all->push_back(new fusedet::Creator(declaration));
    return all;
  }();
  count = static_cast<int32_t>(creators->size());
  return creators->data();
}

// JSON: the TensorRT that this was compiled against, and each operator's version.
FUSEDET_EXPORT const char* fusedetDescribe() {
  static const std::string description = [] {
    std::string operators;
    for (const auto& declaration : fusedet::declarations()) {
      operators += std::string(operators.empty() ? "\"" : ",\"") + declaration.name + "\":\"" + declaration.version + "\"";
    }
    return "{\"tensorrt_major\":" + std::to_string(NV_TENSORRT_MAJOR) + ",\"operators\":{" + operators + "}}";
  }();
  return description.c_str();
}
