// Which ops a sample puts to the test.
#pragma once

#include <set>
#include <vector>

#include "plait/graph/ir.h"
#include "plait/tests/laws/sample.h"

namespace plait::test {

struct ReachedNode {
  internal::Node node;
  internal::Types operands;
};

// The live nodes that are sources or depend on an input, with those of subgraphs.
std::vector<ReachedNode> nodes_reached_by(const Sample& sample);
std::set<internal::Op> ops_reached_by(const Sample& sample);

}  // namespace plait::test
