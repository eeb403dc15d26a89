#include "plait/exec/plan/donation.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "plait/exec/plan/kernel_builder.h"
#include "plait/graph/fail.h"

namespace plait::internal {
namespace {

using Kind = Instruction::Kind;
constexpr int kNever = -1;

bool may_fail(const Step& step) {
  if (const auto* kernel = std::get_if<Kernel>(&step.work)) return kernel->checks_indices();
  const auto* control = std::get_if<Control>(&step.work);
  return control != nullptr && std::ranges::any_of(control->bodies, [](const Routine& body) {
           return std::ranges::any_of(body.steps, may_fail);
         });
}

int argument_for(const Step& step, int buffer) {
  return static_cast<int>(std::ranges::find(step.arguments, buffer, &Argument::buffer) -
                          step.arguments.begin());
}

// Whether each row reads of `source` only the element that it stores to `target`. What it stores
// must also be computed, since a back end may leave a loaded value in memory until it is used.
bool updates_element_by_element(const Kernel& kernel, int source, int target) {
  const Instructions& all = kernel.instructions;
  const auto store = std::ranges::find_if(all, [&](const Instruction& one) {
    return one.kind == Kind::store && one.argument == target;
  });
  if (kernel.columns != 1 || store == all.end()) return false;
  const auto loads_source = [&](const Instruction& one) {
    return one.kind == Kind::load && one.argument == source;
  };
  return std::ranges::none_of(all, [&](const Instruction& one) {
    return (loads_source(one) && one.index != store->index) ||
           (one.writes() && loads_source(all[one.operands[0]]));
  });
}

// Makes one argument of `source` and `target`, and puts all stores after all loads.
void update_in_place(Step& step, int source, int target) {
  Instructions& instructions = std::get<Kernel>(step.work).instructions;
  std::vector<int> order(instructions.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_partition(order, [&](int id) { return !instructions[id].writes(); });
  std::vector<int> new_ids(order.size());
  Instructions reordered;
  for (const int id : order) {
    new_ids[id] = static_cast<int>(reordered.size());
    Instruction& one = reordered.emplace_back(renumbered(instructions[id], new_ids));
    if (one.kind != Kind::load && !one.writes()) continue;
    if (one.argument == source) one.argument = target;
    if (one.argument > source) --one.argument;
  }
  instructions = std::move(reordered);
  step.arguments.erase(step.arguments.begin() + source);
}

Step copy_step(const Routine& routine, int source, int target) {
  const PlannedBuffer& buffer = routine.buffers[source];
  const Index element = Index::variable(kRowVariable, buffer.elements);
  const Kernel copy = {
      .rows = buffer.elements,
      .instructions = {{.kind = Kind::load, .dtype = buffer.dtype, .index = element, .argument = 0},
                       {.kind = Kind::store,
                        .dtype = buffer.dtype,
                        .operands = {0},
                        .index = element,
                        .argument = 1}}};
  return {.work = copy,
          .arguments = {{.buffer = source}, {.buffer = target, .is_written = true}},
          .label = "copy",
          .why_separate = "the donated input is still needed when its successor is computed"};
}

}  // namespace

std::map<size_t, size_t> find_donors(const Graph& graph,
                                     const std::map<std::string, std::string>& donate) {
  if (donate.empty()) return {};
  const std::vector<NamedType> inputs = graph.inputs();
  const std::vector<NamedType> outputs = graph.outputs();
  std::map<std::string, size_t> output_named;
  for (size_t i = 0; i < outputs.size(); ++i) output_named[outputs[i].name] = i;

  std::map<size_t, size_t> donors;
  std::set<size_t> donated;
  for (const auto& [from, to] : donate) {
    const size_t before = donors.size();
    for (size_t input = 0; input < inputs.size(); ++input) {
      const auto& [name, type] = inputs[input];
      if (name != from && !name.starts_with(from + ".")) continue;
      const std::string heir = to + name.substr(from.size());
      const auto output = output_named.find(heir);
      if (output == output_named.end()) {
        fail("compile: donate: the graph has no output '", heir, "' to replace '", name, "'.");
      }
      if (outputs[output->second].type != type) {
        fail("compile: donate: '", name, "' is ", to_string(type), ", but '", heir, "' is ",
             to_string(outputs[output->second].type), ".");
      }
      if (!donated.insert(input).second || !donors.emplace(output->second, input).second) {
        fail("compile: donate: '", name, "' or '", heir, "' is named twice.");
      }
    }
    if (donors.size() == before) fail("compile: donate: the graph has no input '", from, "'.");
  }
  return donors;
}

void write_into_donors(Routine& routine, const std::map<size_t, size_t>& donors) {
  if (donors.empty()) return;
  std::vector<int> input_buffers(routine.inputs.size());
  std::map<size_t, int> output_buffers;
  for (int id = 0; id < std::ssize(routine.buffers); ++id) {
    const PlannedBuffer& buffer = routine.buffers[id];
    if (buffer.kind == PlannedBuffer::Kind::input) input_buffers[buffer.position] = id;
    if (buffer.kind == PlannedBuffer::Kind::output) output_buffers[buffer.position] = id;
  }
  std::vector<int> first_use(routine.buffers.size(), kNever);
  std::vector<int> last_use(routine.buffers.size(), kNever);
  int last_check = kNever;
  for (int time = 0; time < std::ssize(routine.steps); ++time) {
    if (may_fail(routine.steps[time])) last_check = time;
    for (const Argument& argument : routine.steps[time].arguments) {
      if (first_use[argument.buffer] == kNever) first_use[argument.buffer] = time;
      last_use[argument.buffer] = time;
    }
  }

  for (const auto& [output, input] : donors) {
    if (!output_buffers.contains(output)) continue;  // It has no elements.
    const int source = input_buffers[input];
    const int target = output_buffers[output];
    const int time = first_use[target];
    Step& step = routine.steps[time];
    bool in_place = time > last_check && time > last_use[source];
    if (time > last_check && time == last_use[source] &&
        std::holds_alternative<Kernel>(step.work)) {
      const int from = argument_for(step, source);
      const int to = argument_for(step, target);
      in_place = updates_element_by_element(std::get<Kernel>(step.work), from, to);
      if (in_place) update_in_place(step, from, to);
    }
    if (in_place) {
      routine.buffers[target] = routine.buffers[source];
    } else {
      routine.buffers[target].kind = PlannedBuffer::Kind::arena;
      routine.steps.push_back(copy_step(routine, target, source));
    }
  }
}

}  // namespace plait::internal
