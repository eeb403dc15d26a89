#include "plait/exec/cuda/libraries/stopwatch.h"

#include <algorithm>
#include <memory>
#include <type_traits>

#include "absl/cleanup/cleanup.h"
#include "plait/exec/cuda/libraries/check.h"

namespace plait::internal::cuda {
namespace {

constexpr char kWhat[] = "timing a kernel";
constexpr float kTargetMilliseconds = 0.5f;
constexpr float kMaxReplays = 16;

struct Destroy {
  void operator()(cudaStream_t stream) const {
    cudaStreamSynchronize(stream);
    cudaStreamDestroy(stream);
  }
  void operator()(cudaEvent_t event) const { cudaEventDestroy(event); }
  void operator()(cudaGraphExec_t graph) const { cudaGraphExecDestroy(graph); }
};

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy>;

Owned<cudaStream_t> make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), kWhat);
  return Owned<cudaStream_t>(stream);
}

Owned<cudaEvent_t> make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event), kWhat);
  return Owned<cudaEvent_t>(event);
}

Owned<cudaGraphExec_t> capture(const std::function<void(cudaStream_t)>& launch,
                               cudaStream_t stream) {
  cudaGraph_t graph = nullptr;
  const absl::Cleanup destroy = [&] {
    if (graph != nullptr) cudaGraphDestroy(graph);
  };
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), kWhat);
  try {
    launch(stream);
  } catch (...) {
    cudaStreamEndCapture(stream, &graph);
    cudaGetLastError();
    throw;
  }
  check(cudaStreamEndCapture(stream, &graph), kWhat);
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiate(&executable, graph, 0), kWhat);
  return Owned<cudaGraphExec_t>(executable);
}

float time_replays(cudaGraphExec_t graph, int replays, cudaStream_t stream) {
  const Owned<cudaEvent_t> start = make_event();
  const Owned<cudaEvent_t> stop = make_event();
  check(cudaEventRecord(start.get(), stream), kWhat);
  for (int i = 0; i < replays; ++i) check(cudaGraphLaunch(graph, stream), kWhat);
  check(cudaEventRecord(stop.get(), stream), kWhat);
  check(cudaEventSynchronize(stop.get()), kWhat);
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start.get(), stop.get()), kWhat);
  return milliseconds / static_cast<float>(replays);
}

}  // namespace

float time_on_device(const std::function<void(cudaStream_t)>& launch) {
  const Owned<cudaStream_t> stream = make_stream();
  launch(stream.get());  // The first run loads code, which cannot be captured.
  const Owned<cudaGraphExec_t> graph = capture(launch, stream.get());
  check(cudaGraphUpload(graph.get(), stream.get()), kWhat);
  const float once = time_replays(graph.get(), 1, stream.get());
  const int replays = static_cast<int>(std::min(kTargetMilliseconds / once, kMaxReplays));
  if (replays == 0) return once;
  // The lesser of two, so that one hiccup of the host does not decide.
  return std::min(time_replays(graph.get(), replays, stream.get()),
                  time_replays(graph.get(), replays, stream.get()));
}

}  // namespace plait::internal::cuda
