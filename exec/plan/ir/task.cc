#include "plait/exec/plan/ir/task.h"

#include "absl/strings/str_join.h"

namespace plait::internal {

void Label::add(const Label& other) {
  ops.insert(other.ops.begin(), other.ops.end());
  lines.insert(other.lines.begin(), other.lines.end());
  if (location.empty()) location = other.location;
}

void Label::add(const Node& lowered) {
  const Family family = info(lowered.op).family;
  if (family == Family::source || family == Family::view) return;
  add(Label{{lowered.provenance.made_by},
            location_prefix(lowered.provenance),
            {lowered.provenance.line}});
}

void Label::apply_to(Step& step) const {
  step.label = ops.empty() ? "copy" : absl::StrJoin(ops, ", ");
  step.location = location;
  step.lines = lines;
}

std::set<int> Statement::buffers_read() const {
  std::set<int> buffers;
  for (const Instruction& instruction : instructions) {
    if (instruction.kind == Instruction::Kind::load ||
        instruction.kind == Instruction::Kind::accumulate) {
      buffers.insert(instruction.argument);
    }
  }
  return buffers;
}

}  // namespace plait::internal
