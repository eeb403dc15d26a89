#include "plait/exec/cuda/runner.h"

#include <algorithm>
#include <limits>

#include "absl/cleanup/cleanup.h"
#include "plait/graph/buffer.h"
#include "plait/graph/fail.h"

namespace plait::internal::cuda {
namespace {

// Fewer launches than this cost no more than a graph's.
constexpr size_t kMinStepsForGraph = 3;
constexpr int kProfiledRuns = 5;

}  // namespace

Runner::Runner(Context& context, const Graph& graph, const CompileOptions& options)
    : context_(context),
      compiled_(compile_plan(context, graph, options)),
      uses_graphs_(options.use_cuda_graphs && compiled_.code.size() >= kMinStepsForGraph),
      arena_(allocate(context, compiled_.plan.arena_bytes, "a program's intermediate values")),
      workspace_(allocate(context, compiled_.workspace_bytes, "a library's workspace")),
      staging_(compiled_.plan.inputs.size()) {
  for (const Array& constant : std::exchange(compiled_.plan.constants, {})) {
    const size_t size = constant.type().num_bytes();
    constants_.push_back(allocate(context, size, "a constant"));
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
  const auto launch = [this](cudaStream_t stream) { launch_steps(stream); };
  cudaGraphExec_t graph = uses_graphs_ ? graphs_.find_or_capture(addresses_, launch) : nullptr;
  if (graph == nullptr) {
    launch(context_.stream());
  } else {
    check(cudaGraphLaunch(graph, context_.stream()), "launching a CUDA graph");
  }
  return outputs;
}

std::vector<Array> Runner::bind(const std::vector<Array>& inputs) {
  addresses_.clear();
  for (size_t i = 0; i < inputs.size(); ++i) addresses_.push_back(bind_input(i, inputs[i]));
  std::vector<Array> outputs;
  outputs.reserve(output_pools_.size());
  for (const std::shared_ptr<OutputPool>& pool : output_pools_) {
    outputs.push_back(pool->make_array());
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

void* Runner::address_of(const Argument& argument) const {
  const PlannedBuffer& buffer = compiled_.plan.buffers[argument.buffer];
  const auto in = [&](void* start) {
    return static_cast<std::byte*>(start) + argument.offset * size_of(buffer.dtype);
  };
  switch (buffer.kind) {
    case PlannedBuffer::Kind::input:
      return in(addresses_[buffer.position]);
    case PlannedBuffer::Kind::output:
      return in(addresses_[compiled_.plan.inputs.size() + buffer.position]);
    case PlannedBuffer::Kind::constant:
      return in(constants_[buffer.position].get());
    case PlannedBuffer::Kind::arena:
      return in(arena_.get()) + buffer.position;
  }
  fail_internal("a buffer is of no known kind.");
}

void Runner::launch_step(size_t index, cudaStream_t stream) {
  const Step& step = compiled_.plan.steps[index];
  arguments_.clear();
  for (const Argument& argument : step.arguments) arguments_.push_back(address_of(argument));

  const CompiledPlan::Code& code = compiled_.code[index];
  if (const auto* gemm = std::get_if<GemmPlan>(&code)) {
    gemm->run(arguments_[0], arguments_[1], arguments_[2], workspace_.get(), stream);
    return;
  }
  if (const auto* convolution = std::get_if<ConvolutionPlan>(&code)) {
    convolution->run(compiled_.cudnn.value(), arguments_[0], arguments_[1], arguments_[2],
                     workspace_.get(), stream);
    return;
  }
  const auto& kernel = std::get<LoadedKernel>(code);
  if (kernel.checks_indices) arguments_.push_back(context_.index_error_record());
  parameters_.clear();
  for (void*& argument : arguments_) parameters_.push_back(static_cast<void*>(&argument));
  if (kernel.checks_indices) parameters_.push_back(&first_site_);
  const cudaError_t error =
      cudaLaunchKernel(kernel.kernel, kernel.blocks, kernel.threads, parameters_.data(), 0, stream);
  if (error != cudaSuccess) check(error, ("launching the kernel for " + step.label).c_str());
}

void Runner::launch_steps(cudaStream_t stream) {
  for (size_t i = 0; i < compiled_.code.size(); ++i) launch_step(i, stream);
}

std::vector<std::pair<std::string, double>> Runner::profile(const std::vector<Array>& inputs) {
  constexpr char kWhat[] = "timing a program's steps";
  const std::vector<Step>& steps = compiled_.plan.steps;
  const std::vector<Array> outputs = run(inputs);  // Warms up, and leaves the addresses bound.

  std::vector<OwnedHandle<cudaEvent_t>> events;
  while (events.size() <= steps.size()) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreate(&event), kWhat);
    events.emplace_back(event);
  }
  // In a graph, so that the host's time to launch a step is not counted.
  const OwnedHandle<cudaGraphExec_t> graph = capture_graph([&](cudaStream_t stream) {
    for (size_t i = 0; i < events.size(); ++i) {
      check(cudaEventRecordWithFlags(events[i].get(), stream, cudaEventRecordExternal), kWhat);
      if (i < steps.size()) launch_step(i, stream);
    }
  });

  std::vector<std::pair<std::string, double>> times;
  times.reserve(steps.size());
  for (const Step& step : steps) times.emplace_back(step.label, std::numeric_limits<double>::max());
  for (int repeat = 0; repeat < kProfiledRuns; ++repeat) {
    check(cudaGraphLaunch(graph.get(), context_.stream()), kWhat);
    if (checks_indices()) context_.note_index_checks_queued();
    context_.wait();
    for (size_t i = 0; i < steps.size(); ++i) {
      float milliseconds = 0;
      check(cudaEventElapsedTime(&milliseconds, events[i].get(), events[i + 1].get()), kWhat);
      times[i].second = std::min(times[i].second, 1e3 * milliseconds);
    }
  }
  return times;
}

}  // namespace plait::internal::cuda
