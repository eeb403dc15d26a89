#include "plait/exec/parallel/rank_executable.h"

#include <algorithm>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "plait/exec/parallel/nccl.h"
#include "plait/exec/parallel/replica_check.h"
#include "plait/exec/parallel/transport.h"
#include "plait/exec/reference/collective_ops.h"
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

class RankExecutable final : public Executable {
 public:
  RankExecutable(std::unique_ptr<Executable> own, const Graph& graph, const CompileOptions& options)
      : own_(std::move(own)),
        communicator_(options.communicator),
        transport_(*CommunicatorAccess::transport(communicator_)),
        replicas_(graph),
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
    const auto rank = std::ranges::find(failed, 1);
    if (rank == failed.end()) return;
    // A rank that left now could break the link before another has learnt the cause.
    guarded([&] { transport_.exchange(0); }).IgnoreError();
    throw_if_error(status);
    fail_with(absl::StatusCode::kUnavailable, "the run has failed on rank ", rank - failed.begin(),
              ".");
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
      refusal = replicas_.find_difference(communicator_, inputs);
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
  ReplicaCheck replicas_;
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
