#include "plait/exec/cuda/branches.h"

#include <algorithm>
#include <array>
#include <set>

#include "plait/exec/plan/ir/dependencies.h"

namespace plait::internal::cuda {
namespace {

// Calls with a small workspace rotate through these. Those with a large one all take the first.
constexpr int kWorkspaces = 3;
constexpr size_t kMaxSmallWorkspace = size_t{32} << 20;
// A chunk of a batch has much that can overlap, and the cell of a recurrent layer little.
constexpr size_t kMinStepsInBody = 32;
constexpr char kWhat[] = "capturing a branch of a CUDA graph";

// CUDA 13 gave these the plain names.
#if CUDART_VERSION >= 13000
constexpr auto& update_dependencies = cudaStreamUpdateCaptureDependencies;
constexpr auto& get_capture_info = cudaStreamGetCaptureInfo;
#else
constexpr auto& update_dependencies = cudaStreamUpdateCaptureDependencies_v2;
constexpr auto& get_capture_info = cudaStreamGetCaptureInfo_v3;
#endif

// Steps with the same workspace take turns, even if they put nothing in it.
bool must_take_turns(const CompiledPlan& compiled, const Step& step) {
  if (step.as<LinalgCall>() != nullptr) return true;  // They share their handles.
  const auto* control = step.as<Control>();
  const auto holds_one = [&](const Routine& body) {
    return std::ranges::any_of(body.steps,
                               [&](const Step& inner) { return must_take_turns(compiled, inner); });
  };
  if (control != nullptr && std::ranges::any_of(control->bodies, holds_one)) return true;
  return compiled.calls_must_not_overlap && !is_generated(step);
}

size_t workspace_of(const CompiledPlan& compiled, const Step& step) {
  if (std::holds_alternative<Control>(step.work)) return compiled.workspace_bytes;
  const auto* call = std::get_if<PreparedCall>(&compiled.code[step.id]);
  return call == nullptr ? 0 : call->workspace_bytes;
}

void continue_after(cudaStream_t stream, const std::set<cudaGraphNode_t>& nodes) {
  std::vector<cudaGraphNode_t> list(nodes.begin(), nodes.end());
  check(update_dependencies(stream, list.data(), nullptr, list.size(),
                            cudaStreamSetCaptureDependencies),
        kWhat);
}

std::vector<cudaGraphNode_t> last_captured(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  const cudaGraphNode_t* nodes = nullptr;
  const cudaGraphEdgeData* edges = nullptr;
  size_t count = 0;
  check(get_capture_info(stream, &status, nullptr, nullptr, &nodes, &edges, &count), kWhat);
  return {nodes, nodes + count};
}

// They follow all that is on the stream, and all that comes later follows them.
void capture_steps(const std::vector<std::vector<size_t>>& dependencies, cudaStream_t stream,
                   const std::function<void(size_t)>& launch) {
  const std::vector<cudaGraphNode_t> start = last_captured(stream);
  std::vector<std::vector<cudaGraphNode_t>> ends;
  std::set<cudaGraphNode_t> loose_ends;
  for (size_t step = 0; step < dependencies.size(); ++step) {
    std::set<cudaGraphNode_t> before;
    if (dependencies[step].empty()) before.insert(start.begin(), start.end());
    for (const size_t earlier : dependencies[step]) {
      before.insert(ends[earlier].begin(), ends[earlier].end());
    }
    for (cudaGraphNode_t node : before) loose_ends.erase(node);
    continue_after(stream, before);
    launch(step);
    ends.push_back(last_captured(stream));
    loose_ends.insert(ends.back().begin(), ends.back().end());
  }
  continue_after(stream, loose_ends);
}

std::vector<std::vector<size_t>> dependencies_in(const Routine& body,
                                                 const CompiledPlan& compiled) {
  std::vector<int> workspaces;
  for (const Step& step : body.steps) {
    const bool takes_it = must_take_turns(compiled, step) || workspace_of(compiled, step) > 0;
    workspaces.push_back(takes_it ? 0 : kNoWorkspace);
  }
  return find_dependencies(body, workspaces);
}

}  // namespace

Branches::Branches(const CompiledPlan& compiled) {
  // The first also serves direct launches, which run one after another.
  std::array<size_t, kWorkspaces> sizes = {compiled.workspace_bytes};
  std::vector<int> workspaces;
  int turn = 0;
  for (const Step& step : compiled.plan.steps) {
    const size_t bytes = workspace_of(compiled, step);
    const int workspace = must_take_turns(compiled, step) ? 0
                          : bytes == 0                    ? kNoWorkspace
                          : bytes > kMaxSmallWorkspace    ? 0
                                                          : ++turn % kWorkspaces;
    workspaces.push_back(workspace);
    if (bytes > 0) sizes.at(workspace) = std::max(sizes.at(workspace), bytes);
    const auto* loop = step.as<Control>();
    if (loop != nullptr && loop->bodies[0].steps.size() >= kMinStepsInBody)
      of_bodies_[loop->bodies.data()] = dependencies_in(loop->bodies[0], compiled);
  }
  dependencies_ = find_dependencies(compiled.plan, workspaces);

  std::array<size_t, kWorkspaces> offsets = {};
  for (int i = 0; i < kWorkspaces; ++i) {
    offsets.at(i) = workspace_bytes_;
    workspace_bytes_ += aligned_size(static_cast<int64_t>(sizes.at(i)));
  }
  for (const int workspace : workspaces) {
    workspace_offsets_.push_back(offsets.at(std::max(workspace, 0)));
  }
}

void Branches::capture(cudaStream_t stream, const LaunchStep& launch) const {
  capture_steps(dependencies_, stream,
                [&](size_t step) { launch(step, workspace_offsets_[step]); });
}

bool Branches::capture_body(const Routine& body, cudaStream_t stream,
                            const std::function<void(size_t)>& launch) const {
  const auto known = of_bodies_.find(&body);
  if (known != of_bodies_.end()) capture_steps(known->second, stream, launch);
  return known != of_bodies_.end();
}

}  // namespace plait::internal::cuda
