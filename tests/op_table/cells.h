// How each op meets each transform and back end. The cells come from transforming and planning the
// op's nodes, as the samples of tests/laws have them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "plait/graph/op.h"

namespace plait::test {

struct Row {
  std::string grad, jvp, vmap, autocast;
  std::string reference, cpu, cuda;
  // For each transform that refuses the op, the reason that its sample gives, which may be empty.
  std::map<std::string, std::string> holes;
};

// An op that no sample reaches has no row.
std::map<internal::Op, Row> op_rows();

}  // namespace plait::test
