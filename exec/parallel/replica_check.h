// Makes sure that the ranks agree on what data_parallel was told they all hold whole.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "plait/exec/communicator.h"
#include "plait/graph/core/array.h"
#include "plait/graph/graph.h"

namespace plait::internal {

// The first run compares the graph's constants and all whole inputs. Later ones compare the
// scalars and keys, and as many of the others, in turn, as costs next to nothing.
class ReplicaCheck {
 public:
  explicit ReplicaCheck(const Graph& graph);

  // All ranks call it together, and get the same answer: a message, or nothing if they agree.
  std::string find_difference(const Communicator& communicator, const std::vector<Array>& inputs);

 private:
  std::vector<size_t> inputs_due();

  std::vector<NamedType> inputs_;
  std::vector<size_t> tiny_inputs_;
  std::vector<size_t> other_inputs_;
  uint64_t shared_work_;
  bool has_passed_ = false;
  size_t next_ = 0;     // of `other_inputs_`
  int64_t credit_ = 0;  // bytes
};

}  // namespace plait::internal
