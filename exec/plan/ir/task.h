// The second form of a plan. A task is the unit of fusion: the work that fills one buffer.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "plait/exec/plan/ir/kernel_builder.h"
#include "plait/exec/plan/ir/routine.h"
#include "plait/graph/ir.h"

namespace plait::internal {

// The ops of the user's graph that some work belongs to, the place of the first, and all their
// lines.
struct Label {
  std::set<std::string> ops;
  std::string location;
  std::set<int32_t> lines = {};

  void add(const Label& other);
  void add(const Node& lowered);
  void apply_to(Step& step) const;
};

// A loop nest with one write, which is its last instruction. An instruction's `argument` is a
// buffer of the plan.
struct Statement {
  Shape extents;    // of its variables
  size_t kept = 0;  // the variables from here on are reduced
  Instructions instructions;
  Label label;
  std::optional<MatmulShape> matmul = std::nullopt;  // if its variables are b, i, j and k

  bool reduces() const { return kept < extents.size(); }
  const Instruction& write() const { return instructions.back(); }
  std::set<int> buffers_read() const;
};

// From here on these buffers count as newly written: no reader may join a kernel that came before.
struct Fence {
  std::set<int> buffers;
};

// A Step here is not a kernel.
using Task = std::variant<Statement, Step, Fence>;

}  // namespace plait::internal
