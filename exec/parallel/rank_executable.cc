#include "plait/exec/parallel/rank_executable.h"

#include <algorithm>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "plait/exec/parallel/nccl.h"
#include "plait/exec/parallel/transport.h"
#include "plait/exec/reference/collective_ops.h"
#include "plait/graph/buffer.h"
#include "plait/graph/ir.h"
#include "plait/rewrite/sharding/placement.h"

namespace plait::internal {
namespace {

void check_rank_counts(const GraphData& graph, const Communicator& communicator) {
  for (const Node& node : graph.nodes) {
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* subgraph = std::get_if<Graph>(&attribute)) {
        check_rank_counts(subgraph->data(), communicator);
      }
    }
    if (info(node.op).family != Family::collective) continue;
    const int64_t ranks = node.attributes.integer("ranks");
    if (ranks == communicator.ranks()) continue;
    fail(location_prefix(node.provenance), "compile: the graph is for ", ranks,
         ranks == 1 ? " rank" : " ranks", ", but the communicator has ", communicator.ranks(),
         ".\nStart that many processes with mpirun, and give compile the result of ",
         "Communicator::join.");
  }
}

// The inputs that the graph says are the same on all ranks.
std::vector<size_t> find_replicated_inputs(const GraphData& graph) {
  std::vector<bool> is_replicated(graph.types.size());
  for (const Node& node : graph.nodes) {
    if (node.op == Op::replicated) is_replicated[node.operands[0]] = true;
  }
  std::vector<size_t> inputs;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    if (is_replicated[graph.inputs[i].value]) inputs.push_back(i);
  }
  return inputs;
}

uint64_t hash_of(const Array& array) {
  const Array host = on_host(array);
  return std::hash<std::string_view>()(
      {static_cast<const char*>(data_of(host)), static_cast<size_t>(host.type().num_bytes())});
}

class RankExecutable final : public Executable {
 public:
  RankExecutable(std::unique_ptr<Executable> own, const Graph& graph, const CompileOptions& options)
      : own_(std::move(own)),
        communicator_(options.communicator),
        transport_(*CommunicatorAccess::transport(communicator_)),
        inputs_(graph.inputs()),
        unchecked_inputs_(find_replicated_inputs(graph.data())),
        donates_(!options.donate.empty()) {}

  std::vector<Array> run(const std::vector<Array>& inputs) override { return run_on(inputs, {}); }

  std::vector<Array> run_on(const std::vector<Array>& inputs, const Stream& stream) override {
    std::vector<Array> outputs;
    together(inputs, stream, [&] { outputs = own_->run_on(inputs, stream); });
    return outputs;
  }

  void run_into(const std::vector<Array>& inputs, const std::vector<Array>& outputs,
                const Stream& stream) override {
    together(inputs, stream, [&] { own_->run_into(inputs, outputs, stream); });
  }

  std::vector<StepTime> profile(const std::vector<Array>& /*inputs*/) override {
    fail_with(absl::StatusCode::kUnimplemented,
              "a program with collectives cannot be profiled step by step.");
  }

 private:
  // The first that differs between the ranks, as a message.
  std::string find_differing_input(const std::vector<Array>& inputs) {
    if (unchecked_inputs_.empty() || communicator_.ranks() == 1) return "";
    std::string types;
    for (const size_t i : unchecked_inputs_) types += to_string(inputs_[i].type);
    check_same_program(communicator_, std::hash<std::string>()(types));
    for (const size_t i : unchecked_inputs_) {
      const int other = first_dissenter(communicator_, hash_of(inputs[i]));
      if (other == 0) continue;
      return absl::StrCat("run: input ", i, " (", inputs_[i].name, ") differs between ranks 0 and ",
                          other, ", but data_parallel was told that all ranks hold it whole.\n",
                          "Give all ranks the same parameters and keys, or give it an axis.");
    }
    unchecked_inputs_.clear();
    return "";
  }

  // A GPU goes on after an index out of range, and so sends wrong terms. No rank may keep its
  // results until all have finished without one.
  void finish_on_gpu(const Stream& stream) {
    const absl::Status status = guarded([&] {
      if (stream) {
        StreamAccess::state(stream)->wait();
      } else {
        cuda::wait_for_default_stream(communicator_.device().index);
      }
    });
    const std::vector<uint64_t> failed = transport_.exchange(status.ok() ? 0 : 1);
    throw_if_error(status);
    if (const auto rank = std::ranges::find(failed, 1); rank != failed.end()) {
      fail_with(absl::StatusCode::kUnavailable, "the run has failed on rank ",
                rank - failed.begin(), ".");
    }
  }

  template <class Run>
  void together(const std::vector<Array>& inputs, const Stream& stream, const Run& run_own) {
    const std::lock_guard lock(transport_.turn);
    if (!transport_.failure.empty()) {
      fail_with(absl::StatusCode::kUnavailable,
                "run: the communicator has ended, since an earlier ",
                "run failed: ", transport_.failure);
    }
    const ReferenceRank as_this_rank(communicator_);
    std::string refusal;
    const absl::Status status = guarded([&] {
      transport_.begin_run();
      refusal = find_differing_input(inputs);
      if (refusal.empty()) run_own();
      if (communicator_.device().kind == Device::Kind::cuda) finish_on_gpu(stream);
      transport_.end_run();
    });
    if (!status.ok()) {
      transport_.failure = std::string(status.message());
      transport_.leave(transport_.failure);
      const bool says_so = status.code() == absl::StatusCode::kDataLoss;
      fail_with(status.code(), "rank ", communicator_.rank(), ": ", status.message(),
                donates_ && !says_so ? "\nThe donated inputs may be partly updated." : "");
    }
    if (!refusal.empty()) fail(refusal);
  }

  std::unique_ptr<Executable> own_;
  Communicator communicator_;
  Transport& transport_;
  std::vector<NamedType> inputs_;
  std::vector<size_t> unchecked_inputs_;
  bool donates_;
};

}  // namespace

std::unique_ptr<Executable> make_rank_executable(
    const Graph& graph, const CompileOptions& options,
    const std::function<std::unique_ptr<Executable>()>& make) {
  if (options.bucket_bytes < 0) {
    fail("compile: bucket_bytes is ", options.bucket_bytes, ", but must not be negative.");
  }
  if (find_collective(graph.data()) == nullptr) return make();
  const Communicator& communicator = options.communicator;
  check_rank_counts(graph.data(), communicator);
  if (CommunicatorAccess::transport(communicator) == nullptr) return make();
  if (communicator.device() != (options.device == reference() ? cpu() : options.device)) {
    fail("compile: the device is ", to_string(options.device), ", but the communicator is on ",
         to_string(communicator.device()), ". Give compile the communicator's device().");
  }
  return std::make_unique<RankExecutable>(make(), graph, options);
}

}  // namespace plait::internal
