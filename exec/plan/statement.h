// The unit of fusion: the work that fills one buffer.
#pragma once

#include <set>
#include <string>
#include <variant>
#include <vector>

#include "plait/exec/plan/kernel_builder.h"
#include "plait/exec/plan/plan.h"
#include "plait/graph/ir.h"

namespace plait::internal {

// The ops of the user's graph that some work belongs to, and the line of the first.
struct Label {
  std::set<std::string> ops;
  std::string location;

  void add(const Label& other);
  void add(const Node& lowered);
  std::string text() const;
};

// A loop nest with one write, which is its last instruction. An instruction's `argument` is a
// buffer of the plan.
struct Statement {
  Shape extents;    // of its variables
  size_t kept = 0;  // the variables from here on are reduced
  Instructions instructions;
  Label label;

  bool reduces() const { return kept < extents.size(); }
  const Instruction& write() const { return instructions.back(); }
};

// A Step here is a library call.
using Task = std::variant<Statement, Step>;

// The second stage of planning: decides which values of a lowered graph get a buffer, and in what
// layout. Fills in all of `plan` but its steps and the arena's offsets.
std::vector<Task> make_tasks(const GraphData& graph, const PlanOptions& options, Plan& plan);

// The third: joins statements into kernels, and drops the stores that no other step reads.
std::vector<Step> fuse_tasks(const std::vector<Task>& tasks,
                             const std::vector<PlannedBuffer>& buffers, const PlanOptions& options);

// Which argument of a library call it writes.
size_t written_argument(const Step& step);

}  // namespace plait::internal
