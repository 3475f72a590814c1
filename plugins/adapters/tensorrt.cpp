// The symbols that TensorRT's IPluginRegistry::loadLibrary looks for.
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

// TensorRT requires this. Errors go through `reportError` instead.
FUSEDET_EXPORT void setLoggerFinder(nvinfer1::ILoggerFinder*) {}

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

[[maybe_unused]] static const int announced = fusedet::tensorrtMajor = NV_TENSORRT_MAJOR;
