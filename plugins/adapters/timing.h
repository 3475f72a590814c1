#pragma once
#include <fusedet/operator.h>

namespace fusedet {

// An operator with several ways to do its work, which timing.cpp times one by one.
struct Tunable {
  virtual ~Tunable() = default;
  virtual int tacticCount() const = 0;
  // Returns cudaErrorInvalidValue if the tactic cannot run.
  virtual cudaError_t runTactic(int index, const Tensors& in, const Tensors& out, cudaStream_t) const = 0;
};

}  // namespace fusedet
