#include "plait/exec/sizes/sized_executable.h"

#include <algorithm>
#include <list>

#include "plait/exec/sizes/plan_choice.h"
#include "plait/graph/named_sizes.h"
#include "plait/rewrite/padding/pad_graph.h"

namespace plait::internal {
namespace {

class SizedExecutable final : public Executable {
 public:
  SizedExecutable(const Graph& graph, const CompileOptions& options, MakeExecutable make)
      : graph_(graph),
        inputs_(graph.inputs()),
        outputs_(graph.outputs()),
        make_(std::move(make)),
        max_plans_(options.cached_programs),
        // A CPU compiles faster than it would run the padding. The other two need sums in an order
        // that earlier calls do not change, and the same messages on all ranks.
        pads_(options.device.kind == Device::Kind::cuda && !options.deterministic &&
              options.communicator.ranks() == 1),
        choice_(graph.data()) {}

  std::vector<Array> run(const std::vector<Array>& inputs) override { return run_on(inputs, {}); }

  std::vector<Array> run_on(const std::vector<Array>& inputs, const Stream& stream) override {
    const DimValues sizes = sizes_of(inputs_, inputs);
    const SizedPlan& plan = plan_for(sizes);
    if (!plan.key.is_padded) return plan.executable->run_on(inputs, stream);
    return plan.executable->run_padded(with_sizes(inputs, sizes), specialized(outputs_, sizes),
                                       stream);
  }

  void run_into(const std::vector<Array>& inputs, const std::vector<Array>& outputs,
                const Stream& stream) override {
    const DimValues sizes = sizes_of(inputs_, inputs);
    const SizedPlan& plan = plan_for(sizes);
    plan.executable->run_into(plan.key.is_padded ? with_sizes(inputs, sizes) : inputs, outputs,
                              stream);
  }

 private:
  struct SizedPlan {
    PlanKey key;
    std::unique_ptr<Executable> executable;
  };

  const SizedPlan& plan_for(const DimValues& sizes) {
    if (pads_ && std::ranges::none_of(sizes, [](const auto& size) { return size.second == 0; })) {
      std::vector<PlanKey> keys;
      for (const SizedPlan& plan : plans_) keys.push_back(plan.key);
      const PlanKey key = choice_.choose(sizes, keys);
      try {
        return find_or_make(key);
      } catch (const Error& error) {
        const absl::StatusCode code = error.code();
        if (!key.is_padded || (code != absl::StatusCode::kUnimplemented &&
                               code != absl::StatusCode::kResourceExhausted))
          throw;
        pads_ = false;
      }
    }
    return find_or_make({sizes});
  }

  const SizedPlan& find_or_make(const PlanKey& key) {
    if (const auto known = std::ranges::find(plans_, key, &SizedPlan::key); known != plans_.end()) {
      plans_.splice(plans_.begin(), plans_, known);
    } else {
      const Graph fixed(key.is_padded ? pad_graph(graph_.data(), key.sizes)
                                      : specialized(graph_.data(), key.sizes));
      plans_.push_front({key, make_(fixed, &memory_)});
      if (std::ssize(plans_) > max_plans_) plans_.pop_back();
    }
    return plans_.front();
  }

  Graph graph_;
  std::vector<NamedType> inputs_;
  std::vector<NamedType> outputs_;
  MakeExecutable make_;
  int max_plans_;
  bool pads_;
  PlanChoice choice_;
  SharedMemory memory_;
  std::list<SizedPlan> plans_;  // the most recently used first
};

}  // namespace

std::unique_ptr<Executable> make_sized_executable(const Graph& graph, const CompileOptions& options,
                                                  MakeExecutable make) {
  if (options.cached_programs < 1)
    fail("compile: cached_programs is ", options.cached_programs, ", but must be at least 1.");
  return std::make_unique<SizedExecutable>(graph, options, std::move(make));
}

}  // namespace plait::internal
