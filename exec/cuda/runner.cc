#include "plait/exec/cuda/runner.h"

#include <algorithm>
#include <limits>

#include "absl/cleanup/cleanup.h"
#include "plait/graph/buffer.h"
#include "plait/graph/fail.h"

namespace plait::internal::cuda {
namespace {

// Fewer launches than this cost no more than a graph's.
constexpr int64_t kMinLaunchesForGraph = 3;
// A scan is captured step by step, and a longer graph takes seconds to build.
constexpr int64_t kMaxLaunchesForGraph = 50'000;
constexpr int kProfiledRuns = 5;

double count_launches(const Routine& routine) {
  double launches = 0;
  for (const Step& step : routine.steps) {
    const auto* scan = std::get_if<Control>(&step.work);
    launches +=
        scan == nullptr ? 1 : static_cast<double>(scan->length) * count_launches(scan->bodies[0]);
  }
  return launches;
}

bool suits_a_graph(const Plan& plan) {
  const double launches = count_launches(plan);
  return !branches_on_data(plan) && launches >= kMinLaunchesForGraph &&
         launches <= kMaxLaunchesForGraph;
}

}  // namespace

Runner::Runner(Context& context, const Graph& graph, const CompileOptions& options)
    : context_(context),
      compiled_(compile_plan(context, graph, options)),
      uses_graphs_(options.use_cuda_graphs && suits_a_graph(compiled_.plan)),
      arena_(allocate(context, compiled_.plan.arena_bytes, "a program's intermediate values")),
      staging_(compiled_.plan.inputs.size()) {
  if (uses_graphs_ && all_optimizations_but(options.disable).branches) branches_.emplace(compiled_);
  workspace_ =
      allocate(context, branches_ ? branches_->workspace_bytes() : compiled_.workspace_bytes,
               "a library's workspace");
  for (const Array& constant : std::exchange(compiled_.plan.constants, {})) {
    const size_t size = constant.type().num_bytes();
    constants_.push_back(allocate(context, size, "a constant"));
    constant_addresses_.push_back(constants_.back().get());
    context.upload(constants_.back().get(), data_of(constant), size);
  }
  for (const NamedType& output : compiled_.plan.outputs) {
    output_pools_.push_back(std::make_shared<OutputPool>(context, output.type));
  }
  // Last, since only the destructor undoes it.
  if (checks_indices()) first_site_ = context.add_index_checks(compiled_.plan.index_errors);
}

Runner::~Runner() {
  ignore(cudaStreamSynchronize(context_.stream()));  // Queued work needs the kernels.
  if (checks_indices()) context_.remove_index_checks(first_site_);
}

std::vector<Array> Runner::run(const std::vector<Array>& inputs) {
  std::vector<Array> outputs = bind(inputs);
  // Also if only some steps get queued.
  const absl::Cleanup note = [this] {
    if (checks_indices()) context_.note_index_checks_queued();
  };
  const auto launch = [this](cudaStream_t stream) { capture(stream); };
  cudaGraphExec_t graph = uses_graphs_ ? graphs_.find_or_capture(addresses_, launch) : nullptr;
  if (graph == nullptr) {
    launch_in_order(context_.stream());
  } else {
    check(cudaGraphLaunch(graph, context_.stream()), "launching a CUDA graph");
  }
  return outputs;
}

void Runner::launch_in_order(cudaStream_t stream) {
  Launcher machine = launcher(stream);
  run_steps(compiled_.plan, frame(), machine);
}

void Runner::capture(cudaStream_t stream) {
  if (!branches_) {
    launch_in_order(stream);
    return;
  }
  branches_->capture(stream, [&](size_t step, size_t workspace_offset) {
    Launcher machine = launcher(stream, workspace_offset);
    run_step(compiled_.plan, compiled_.plan.steps[step], frame(), machine);
  });
}

std::vector<Array> Runner::bind(const std::vector<Array>& inputs) {
  addresses_.clear();
  for (size_t i = 0; i < inputs.size(); ++i) addresses_.push_back(bind_input(i, inputs[i]));
  std::vector<Array> outputs;
  outputs.reserve(output_pools_.size());
  for (const std::shared_ptr<OutputPool>& pool : output_pools_) {
    const auto donor = compiled_.plan.donors.find(outputs.size());
    outputs.push_back(donor == compiled_.plan.donors.end() ? pool->make_array()
                                                           : inputs[donor->second]);
    addresses_.push_back(data_of(outputs.back()));
  }
  return outputs;
}

void* Runner::bind_input(size_t position, const Array& input) {
  if (input.device() == plait::cuda(context_.index())) return data_of(input);
  const Array host = on_host(input);
  const size_t size = host.type().num_bytes();
  DeviceMemory& staging = staging_[position];
  if (staging == nullptr) staging = allocate(context_, size, "a copy of an input");
  context_.upload(staging.get(), data_of(host), size);
  return staging.get();
}

std::vector<StepTime> Runner::profile(const std::vector<Array>& inputs) {
  constexpr char kWhat[] = "timing a program's steps";
  const std::vector<Step>& steps = compiled_.plan.steps;
  const std::vector<Array> outputs = run(inputs);  // Warms up, and leaves the addresses bound.

  std::vector<OwnedHandle<cudaEvent_t>> events;
  while (events.size() <= steps.size()) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreate(&event), kWhat);
    events.emplace_back(event);
  }
  const auto launch = [&](cudaStream_t stream, unsigned event_flags) {
    Launcher machine = launcher(stream);
    for (size_t i = 0; i < events.size(); ++i) {
      check(cudaEventRecordWithFlags(events[i].get(), stream, event_flags), kWhat);
      if (i < steps.size()) run_step(compiled_.plan, steps[i], frame(), machine);
    }
  };
  // In a graph if possible, so that the host's time to launch a step is not counted.
  OwnedHandle<cudaGraphExec_t> graph;
  if (!branches_on_data(compiled_.plan)) {
    graph = capture_graph([&](cudaStream_t stream) { launch(stream, cudaEventRecordExternal); });
  }

  std::vector<StepTime> times;
  times.reserve(steps.size());
  for (const Step& step : steps) {
    times.push_back({step.description(), std::numeric_limits<double>::max()});
  }
  for (int repeat = 0; repeat < kProfiledRuns; ++repeat) {
    if (graph == nullptr) {
      launch(context_.stream(), cudaEventRecordDefault);
    } else {
      check(cudaGraphLaunch(graph.get(), context_.stream()), kWhat);
    }
    if (checks_indices()) context_.note_index_checks_queued();
    context_.wait();
    for (size_t i = 0; i < steps.size(); ++i) {
      float milliseconds = 0;
      check(cudaEventElapsedTime(&milliseconds, events[i].get(), events[i + 1].get()), kWhat);
      times[i].microseconds = std::min(times[i].microseconds, 1e3 * milliseconds);
    }
  }
  return times;
}

}  // namespace plait::internal::cuda
