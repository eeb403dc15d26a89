#include "plait/exec/plan/ir/walk.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "plait/graph/core/interrupt.h"

namespace plait::internal {
namespace {

// Large enough that a run of an ordinary step allocates nothing.
using Addresses = absl::InlinedVector<void*, 32>;

void* past(void* start, int64_t bytes) { return static_cast<std::byte*>(start) + bytes; }

void* address_of(const Routine& routine, const PlannedBuffer& buffer, const Frame& frame) {
  switch (buffer.kind) {
    case PlannedBuffer::Kind::input:
      return frame.inputs_and_outputs[buffer.position];
    case PlannedBuffer::Kind::output:
      return past(frame.inputs_and_outputs[routine.inputs.size() + buffer.position],
                  buffer.scratch_offset.value_or(0));
    case PlannedBuffer::Kind::constant:
      return frame.constants[buffer.position];
    case PlannedBuffer::Kind::arena:
      break;
  }
  return past(frame.arena, buffer.position);
}

// One run of a scan or a while_loop. A step reads the carries from one place and writes them to
// another, so they alternate between the results and the scratch memory, unless the body works in
// place.
class Loop {
 public:
  Loop(const Control& control, std::span<void*> arguments, const Frame& outer, Machine& machine)
      : control_(control),
        body_(control.bodies[0]),
        scratch_(control),
        arguments_(arguments),
        addresses_(arguments.begin(), arguments.end() - 1),
        frame_{{addresses_.data(), addresses_.size()}, outer.constants, arguments.back()},
        machine_(machine) {}

  void scan() {
    const size_t first_output = body_.inputs.size();
    for (size_t i = 0; control_.in_place && i < control_.carries; ++i) {
      addresses_[i] = arguments_[first_output + i];
      copy(i, addresses_[i], arguments_[i]);
    }
    for (int64_t step = 0; step < control_.length; ++step) {
      const int64_t element = control_.reverse ? control_.length - 1 - step : step;
      for (size_t i = control_.carries + control_.shared; i < first_output; ++i) {
        addresses_[i] = slot_or(i, in_sequence(i, element));
        copy(i, addresses_[i], in_sequence(i, element));
      }
      for (size_t i = first_output + control_.carries; i < addresses_.size(); ++i) {
        addresses_[i] = slot_or(i, in_sequence(i, element));
      }
      advance(/*into_results=*/control_.in_place || (control_.length - step) % 2 == 1);
      for (size_t i = first_output + control_.carries; i < addresses_.size(); ++i) {
        copy(i, in_sequence(i, element), addresses_[i]);
      }
    }
  }

  void repeat_while() {
    for (bool into_results = true; condition_holds(); into_results = !into_results) {
      advance(into_results);
    }
    for (size_t i = 0; i < control_.carries; ++i) {
      copy(i, arguments_[body_.inputs.size() + i], addresses_[i]);
    }
  }

 private:
  int64_t bytes_of(size_t position) const {
    const size_t inputs = body_.inputs.size();
    return (position < inputs ? body_.inputs[position] : body_.outputs[position - inputs])
        .type.num_bytes();
  }

  void* in_sequence(size_t position, int64_t element) const {
    return past(arguments_[position], element * bytes_of(position));
  }

  void* slot_or(size_t position, void* otherwise) const {
    return scratch_.slots[position] < 0 ? otherwise : past(frame_.arena, scratch_.slots[position]);
  }

  void copy(size_t position, void* target, const void* source) {
    if (target != source && bytes_of(position) > 0)
      machine_.copy(target, source, bytes_of(position));
  }

  void advance(bool into_results) {
    const size_t first_output = body_.inputs.size();
    for (size_t i = first_output; i < first_output + control_.carries; ++i) {
      addresses_[i] = into_results ? arguments_[i] : slot_or(i, nullptr);
    }
    machine_.run_body(body_, frame_);
    std::copy_n(addresses_.begin() + first_output, control_.carries, addresses_.begin());
  }

  bool condition_holds() {
    void* flag = past(frame_.arena, scratch_.flag);
    addresses_[body_.inputs.size()] = flag;
    run_steps(control_.bodies[1], frame_, machine_);
    return machine_.read_flag(flag);
  }

  const Control& control_;
  const Routine& body_;
  ControlScratch scratch_;
  std::span<void*> arguments_;
  Addresses addresses_;  // of the body's inputs and outputs
  Frame frame_;
  Machine& machine_;
};

void run_control(const Control& control, std::span<void*> arguments, const Frame& outer,
                 Machine& machine) {
  if (control.op == Op::cond) {
    const Routine& branch = control.bodies[machine.read_flag(arguments[0]) ? 0 : 1];
    run_steps(branch, {arguments.subspan(1), outer.constants, arguments.back()}, machine);
  } else if (control.op == Op::scan) {
    Loop(control, arguments, outer, machine).scan();
  } else {
    Loop(control, arguments, outer, machine).repeat_while();
  }
}

}  // namespace

void Machine::run_body(const Routine& body, const Frame& frame) { run_steps(body, frame, *this); }

ControlScratch::ControlScratch(const Control& control) {
  const auto take = [this](int64_t size) {
    return std::exchange(bytes, bytes + aligned_size(size));
  };
  take(std::ranges::max(control.bodies | std::views::transform(&Routine::arena_bytes)));
  if (control.op == Op::cond) return;
  const Routine& body = control.bodies[0];
  const auto add_slot = [&](const NamedType& value, bool is_carry, bool is_element) {
    const int64_t size = value.type.num_bytes();
    slots.push_back(is_carry || (is_element && size % kBufferAlignment != 0) ? take(size) : -1);
  };
  for (size_t i = 0; i < body.inputs.size(); ++i) {
    add_slot(body.inputs[i], false, i >= control.carries + control.shared);
  }
  for (size_t i = 0; i < body.outputs.size(); ++i) {
    add_slot(body.outputs[i], i < control.carries && !control.in_place, i >= control.carries);
  }
  flag = take(1);
}

void run_step(const Routine& routine, const Step& step, const Frame& frame, Machine& machine) {
  poll_interrupt();
  Addresses addresses;
  for (const Argument& argument : step.arguments) {
    const PlannedBuffer& buffer = routine.buffers[argument.buffer];
    addresses.push_back(
        past(address_of(routine, buffer, frame), argument.offset * size_of(buffer.dtype)));
  }
  const std::span<void*> arguments(addresses.data(), addresses.size());
  if (const auto* control = std::get_if<Control>(&step.work)) {
    run_control(*control, arguments, frame, machine);
  } else {
    machine.run(step, arguments);
  }
}

void run_steps(const Routine& routine, const Frame& frame, Machine& machine) {
  for (const Step& step : routine.steps) run_step(routine, step, frame, machine);
}

bool branches_on_data(const Routine& routine) {
  bool branches = false;
  for_each_step(routine, [&](const Routine&, const Step& step) {
    const auto* control = std::get_if<Control>(&step.work);
    branches = branches || (control != nullptr && control->op != Op::scan);
  });
  return branches;
}

}  // namespace plait::internal
