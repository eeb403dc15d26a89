// Runs a plan's steps in order, through its branches and loops, on any back end.
#pragma once

#include <cstddef>
#include <span>

#include "absl/container/inlined_vector.h"
#include "plait/exec/plan/ir/routine.h"

namespace plait::internal {

struct Frame {
  std::span<void* const> inputs_and_outputs;
  std::span<void* const> constants;
  void* arena = nullptr;
};

// What a back end does for a walk. Addresses are on its device.
class Machine {
 public:
  virtual ~Machine() = default;

  // Never given a Control. `arguments` has an address for each of the step's.
  virtual void run(const Step& step, std::span<void*> arguments) = 0;
  virtual void copy(void* target, const void* source, size_t bytes) = 0;
  // Waits for a bool that earlier steps compute.
  virtual bool read_flag(const void* flag) = 0;
  // One round of a loop. By default its steps run in order.
  virtual void run_body(const Routine& body, const Frame& frame);
};

void run_step(const Routine& routine, const Step& step, const Frame& frame, Machine& machine);
void run_steps(const Routine& routine, const Frame& frame, Machine& machine);

// Whether a walk calls `read_flag`.
bool branches_on_data(const Routine& routine);

// The parts of a Control's scratch memory, as offsets in bytes. The bodies' arena comes first.
struct ControlScratch {
  explicit ControlScratch(const Control& control);

  // For each input and then output of a loop's body. A carry's output has a second buffer here. So
  // has an element of a sequence, if its place in the sequence is not aligned. Otherwise -1.
  absl::InlinedVector<int64_t, 32> slots;
  int64_t flag = 0;
  int64_t bytes = 0;
};

}  // namespace plait::internal
