#include "plait/exec/plan/donation.h"

#include <algorithm>
#include <set>

#include "plait/exec/plan/arena.h"
#include "plait/exec/plan/in_place.h"
#include "plait/graph/fail.h"

namespace plait::internal {
namespace {

using Kind = Instruction::Kind;

bool may_fail(const Step& step) {
  if (const auto* kernel = std::get_if<Kernel>(&step.work)) return kernel->checks_indices();
  const auto* control = std::get_if<Control>(&step.work);
  return control != nullptr && std::ranges::any_of(control->bodies, [](const Routine& body) {
           return std::ranges::any_of(body.steps, may_fail);
         });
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
  const auto [first_use, last_use] = find_lifetimes(routine);
  int last_check = kNeverUsed;
  for (int time = 0; time < std::ssize(routine.steps); ++time) {
    if (may_fail(routine.steps[time])) last_check = time;
  }

  for (const auto& [output, input] : donors) {
    if (!output_buffers.contains(output)) continue;  // It has no elements.
    const int source = input_buffers[input];
    const int target = output_buffers[output];
    const int time = first_use[target];
    Step& step = routine.steps[time];
    bool in_place = time > last_check && time > last_use[source];
    if (time > last_check && time == last_use[source]) {
      in_place = try_to_overwrite(step, source, target);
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
