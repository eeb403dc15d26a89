#include "plait/exec/parallel/replica_check.h"

#include <algorithm>
#include <string_view>

#include "plait/exec/parallel/transport.h"
#include "plait/graph/core/buffer.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/ir.h"
#include "plait/rewrite/sharding/whole_values.h"

namespace plait::internal {
namespace {

constexpr int64_t kTinyBytes = 16;
constexpr int64_t kBytesPerRun = 256 << 10;
// Fetching an array from a GPU takes as long as this many bytes more would.
constexpr int64_t kBytesPerArray = 8 << 10;

uint64_t hash_of(const Array& array) {
  const Array host = on_host(array);
  return std::hash<std::string_view>()(
      {static_cast<const char*>(data_of(host)), static_cast<size_t>(host.type().num_bytes())});
}

}  // namespace

ReplicaCheck::ReplicaCheck(const Graph& graph)
    : inputs_(graph.inputs()), shared_work_(hash_of_shared_work(graph.data())) {
  const GraphData& data = graph.data();
  std::vector<bool> is_replicated(data.types.size());
  for (const Node& node : data.nodes) {
    if (node.op == Op::replicated) is_replicated[node.operands[0]] = true;
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (!is_replicated[data.inputs[i].value]) continue;
    (inputs_[i].type.num_bytes() <= kTinyBytes ? tiny_inputs_ : other_inputs_).push_back(i);
  }
}

std::vector<size_t> ReplicaCheck::inputs_due() {
  if (!has_passed_) return chained(tiny_inputs_, other_inputs_);
  std::vector<size_t> due = tiny_inputs_;
  credit_ += kBytesPerRun;
  for (size_t count = 0; count < other_inputs_.size(); ++count) {
    const int64_t cost = inputs_[other_inputs_[next_]].type.num_bytes() + kBytesPerArray;
    if (cost > credit_) return due;
    credit_ -= cost;
    due.push_back(other_inputs_[next_]);
    next_ = (next_ + 1) % other_inputs_.size();
  }
  credit_ = 0;
  return due;
}

std::string ReplicaCheck::find_difference(const Communicator& communicator,
                                          const std::vector<Array>& inputs) {
  if (communicator.ranks() == 1 || shared_work_ == 0) return "";
  const std::vector<size_t> due = inputs_due();
  std::string types;
  std::vector<uint64_t> hashes;
  uint64_t of_all = shared_work_;
  for (const size_t i : due) {
    types += to_string(inputs_[i].type);
    of_all = 31 * of_all + hashes.emplace_back(hash_of(inputs[i]));
  }
  has_passed_ = first_dissenter(communicator, of_all) == 0;
  if (has_passed_) return "";

  check_same_program(communicator, std::hash<std::string>()(types));
  for (size_t i = 0; i < due.size(); ++i) {
    const int other = first_dissenter(communicator, hashes[i]);
    if (other == 0) continue;
    return absl::StrCat("run: input ", due[i], " (", inputs_[due[i]].name,
                        ") differs between ranks 0 and ", other,
                        ", but data_parallel was told that all ranks hold it whole.\n",
                        "Give all ranks the same parameters and keys, or give it an axis.");
  }
  return absl::StrCat("run: the programs of ranks 0 and ",
                      first_dissenter(communicator, shared_work_),
                      " differ in a constant or an op, in work that data_parallel leaves to every "
                      "rank.\nGive all ranks the same numbers and seeds.");
}

}  // namespace plait::internal
