// Runs generated CUDA source on the CPU, compiled by the machine's `c++`.
#pragma once

#include <memory>
#include <span>

#include "plait/exec/codegen/cuda_source.h"
#include "plait/exec/plan/ir/routine.h"

namespace plait::test {

// Each of a block's threads is a coroutine. A warp runs as far ahead as the barriers let it, and
// shared memory starts as NaN, so a missing barrier gives wrong numbers. A misaligned access traps.
class Emulator {
 public:
  explicit Emulator(const internal::Plan& plan);

  // Throws with the message of a bad index.
  void launch(const internal::Step& step, std::span<void*> arguments) const;

 private:
  const internal::Plan& plan_;
  internal::CudaSource source_;
  std::shared_ptr<void> library_;
};

}  // namespace plait::test
