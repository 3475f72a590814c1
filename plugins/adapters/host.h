// What the TensorRT adapters tell the direct one, which may be compiled without them.
#pragma once
#include <fusedet/operator.h>

#define FUSEDET_EXPORT extern "C" __attribute__((visibility("default")))

namespace fusedet {

extern int tensorrtMajor;  // 0 with no TensorRT adapter

// Not through TensorRT's ILogger, whose layout differs between versions 10 and 11.
void reportError(const std::string& message);

// Called for each operator that is read from a plan.
void reportRestored(const Declaration&, const Attributes&);

}  // namespace fusedet
