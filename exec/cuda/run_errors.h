#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "plait/exec/cuda/context.h"
#include "plait/exec/cuda/memory.h"
#include "plait/exec/plan/ir/routine.h"
#include "plait/graph/core/array.h"

namespace plait::internal::cuda {

// Carries failures through one program's runs: from the inputs and its own checks to the outputs.
// While no input can have failed, a program without checks launches nothing more for that.
class RunErrors {
 public:
  RunErrors(Context& context, const Plan& plan);

  // On the device, for the kernels.
  ErrorRecord* record() const { return static_cast<ErrorRecord*>(record_.get()); }

  // Before anything is queued. Fails for a result of a run that is known to have failed.
  OutcomeRefs sources_of(const std::vector<Array>& inputs) const;
  void before_run(const OutcomeRefs& sources, Queue& queue);
  void after_run(OutcomeRefs sources, const std::vector<Array>& outputs, Queue& queue);

 private:
  Context& context_;
  const Plan& plan_;
  std::shared_ptr<const std::vector<IndexError>> checks_;
  DeviceMemory record_;
  // What the record will hold once the queued work is done: zeros if null, or nothing known.
  std::optional<std::shared_ptr<Outcome>> in_record_;
};

}  // namespace plait::internal::cuda
