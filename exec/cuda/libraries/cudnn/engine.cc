#include "plait/exec/cuda/libraries/cudnn/engine.h"

#include <numeric>

namespace plait::internal::cuda {
namespace {

std::bitset<64> read_notes(const Descriptor& engine, Descriptor::Name name, Descriptor::Type type,
                           int64_t capacity) {
  // Plain integers, since a newer cuDNN may have notes that our header's enums lack.
  std::vector<uint32_t> notes(capacity);
  const int64_t count = engine.read_array(name, type, capacity, notes.data());
  std::bitset<64> result;
  for (const uint32_t note : std::span(notes).first(count)) {
    if (note < result.size()) result.set(note);
  }
  return result;
}

Engine describe(const Descriptor& config) {
  const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t handle = engine.get();
  config.read_array(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &handle);
  return {config, engine.read_integer(CUDNN_ATTR_ENGINE_GLOBAL_INDEX),
          read_notes(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                     CUDNN_NUMERICAL_NOTE_TYPE_COUNT),
          read_notes(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                     CUDNN_BEHAVIOR_NOTE_TYPE_COUNT)};
}

}  // namespace

std::vector<Engine> suggest_engines(const Descriptor& graph, cudnnBackendHeurMode_t mode) {
  Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
  if (!heuristics.try_finalize()) return {};
  std::vector<Engine> engines;
  for (const Descriptor& config : heuristics.read_descriptors(CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                                              CUDNN_BACKEND_ENGINECFG_DESCRIPTOR)) {
    engines.push_back(describe(config));
  }
  return engines;
}

std::optional<CudnnPlan> build_plan(cudnnHandle_t handle, const Engine& engine) {
  Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle);
  plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, engine.config);
  if (!plan.try_finalize()) return std::nullopt;
  return CudnnPlan{
      plan, static_cast<size_t>(plan.read_integer(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE))};
}

void execute(cudnnHandle_t handle, const CudnnPlan& plan, std::span<void* const> tensors,
             void* workspace, cudaStream_t stream) {
  std::vector<int64_t> ids(tensors.size());
  std::iota(ids.begin(), ids.end(), 0);
  Descriptor arguments(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  arguments.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids);
  arguments.set_array(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR,
                      std::ssize(tensors), tensors.data());
  arguments.set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace);
  arguments.finalize();
  check(cudnn_api().cudnnSetStream(handle, stream), "giving cuDNN a stream");
  check(cudnn_api().cudnnBackendExecute(handle, plan.descriptor.get(), arguments.get()),
        "running a cuDNN plan");
}

}  // namespace plait::internal::cuda
