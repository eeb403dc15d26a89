#include "plait/exec/cuda/libraries/cudnn/attention_graph.h"

#ifndef PLAIT_HAS_CUDNN_FRONTEND

namespace plait::internal::cuda {

BuiltAttentionGraph build_attention_graph(void*, cudnnContext*, const AttentionGraphSpec&) {
  return {.refusal = "Plait was built without cudnn-frontend"};
}

}  // namespace plait::internal::cuda

#else

#include <exception>
#include <map>
#include <memory>
#include <unordered_map>

#define NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING
#define CUDNN_FRONTEND_SKIP_JSON_LIB
// A program may also link another version of these headers, whose symbols must not merge with ours.
#define cudnn_frontend plait_cudnn_frontend  // NOLINT(readability-identifier-naming)
#include <cudnn_frontend.h>

void* cudnn_frontend::cudnn_dlhandle = nullptr;

namespace plait::internal::cuda {
namespace {

namespace frontend = cudnn_frontend;
using enum AttentionOperand;
using frontend::DataType_t;
using frontend::graph::Graph;
using frontend::graph::Tensor_attributes;
using Tensors = std::map<AttentionOperand, std::shared_ptr<Tensor_attributes> >;

int64_t id_of(AttentionOperand operand) { return static_cast<int64_t>(operand) + 1; }

DataType_t half_type(const AttentionGraphSpec& spec) {
  return spec.bfloat ? DataType_t::BFLOAT16 : DataType_t::HALF;
}

DataType_t element_type(const AttentionGraphSpec& spec, AttentionOperand operand) {
  if (operand == log_sum_exp || operand == bias) return DataType_t::FLOAT;
  if (operand == query_count || operand == key_count) return DataType_t::INT32;
  return half_type(spec);
}

bool is_result(const AttentionGraphSpec& spec, AttentionOperand operand) {
  if (!spec.backward) return operand == output || operand == log_sum_exp;
  return operand == query_gradient || operand == key_gradient || operand == value_gradient;
}

Tensor_attributes& describe(Tensor_attributes& attributes, const AttentionGraphSpec& spec,
                            const AttentionGraphSpec::Tensor& tensor) {
  return attributes.set_name("operand" + std::to_string(id_of(tensor.operand)))
      .set_uid(id_of(tensor.operand))
      .set_data_type(element_type(spec, tensor.operand))
      .set_dim(tensor.shape)
      .set_stride(tensor.strides);
}

template <class Options>
Options options_for(const AttentionGraphSpec& spec, const Tensors& tensors) {
  Options options;
  options.set_name("attention").set_attn_scale(spec.scale).set_causal_mask(spec.causal);
  if (tensors.contains(bias)) options.set_bias(tensors.at(bias));
  if (tensors.contains(key_count)) {
    options.set_padding_mask(true)
        .set_seq_len_q(tensors.at(query_count))
        .set_seq_len_kv(tensors.at(key_count));
  }
  return options;
}

Tensors add_forward(Graph& graph, const AttentionGraphSpec& spec, const Tensors& inputs) {
  auto options = options_for<frontend::graph::SDPA_attributes>(spec, inputs);
  const auto results = graph.sdpa(inputs.at(query), inputs.at(key), inputs.at(value),
                                  options.set_generate_stats(true));
  return {{output, results[0]}, {log_sum_exp, results[1]}};
}

Tensors add_backward(Graph& graph, const AttentionGraphSpec& spec, const Tensors& inputs) {
  const auto results =
      graph.sdpa_backward(inputs.at(query), inputs.at(key), inputs.at(value), inputs.at(output),
                          inputs.at(output_gradient), inputs.at(log_sum_exp),
                          options_for<frontend::graph::SDPA_backward_attributes>(spec, inputs));
  return {{query_gradient, results[0]}, {key_gradient, results[1]}, {value_gradient, results[2]}};
}

std::shared_ptr<Graph> make_graph(const AttentionGraphSpec& spec) {
  auto graph = std::make_shared<Graph>();
  graph->set_io_data_type(half_type(spec))
      .set_intermediate_data_type(DataType_t::FLOAT)
      .set_compute_data_type(DataType_t::FLOAT);
  // Without these two, the frontend would open a second CUDA runtime, which may not be installed.
  graph->set_sm_version(spec.architecture);
  graph->set_cuda_graph_retention(frontend::CudaGraphRetention_t::NONE);

  Tensors inputs;
  for (const auto& tensor : spec.tensors) {
    if (is_result(spec, tensor.operand)) continue;
    Tensor_attributes attributes;
    inputs[tensor.operand] = graph->tensor(describe(attributes, spec, tensor));
  }
  const Tensors results = (spec.backward ? add_backward : add_forward)(*graph, spec, inputs);
  for (const auto& tensor : spec.tensors) {
    if (!is_result(spec, tensor.operand)) continue;
    describe(*results.at(tensor.operand), spec, tensor).set_output(true);
  }
  return graph;
}

// The frontend reports some faults by status and others by exception.
template <class Call>
std::string fault_of(const Call& call) {
  try {
    frontend::error_t status = call();
    return status.is_good() ? "" : "cudnn-frontend: " + status.get_message();
  } catch (const std::exception& exception) {
    return std::string("cudnn-frontend: ") + exception.what();
  }
}

}  // namespace

BuiltAttentionGraph build_attention_graph(void* library, cudnnContext* handle,
                                          const AttentionGraphSpec& spec) {
  [[maybe_unused]] static const void* const opened = frontend::cudnn_dlhandle = library;
  std::shared_ptr<Graph> graph;
  int64_t workspace_bytes = 0;
  const std::string refusal = fault_of([&] {
    graph = make_graph(spec);
    frontend::error_t status = graph->build(handle, {frontend::HeurMode_t::A});
    return status.is_good() ? graph->get_workspace_size(workspace_bytes) : status;
  });
  if (!refusal.empty()) return {.refusal = refusal};

  const auto execute = [graph, spec](cudnnContext* runner, std::span<void* const> memory,
                                     void* workspace) {
    std::unordered_map<int64_t, void*> by_id;
    for (const auto& tensor : spec.tensors) {
      by_id[id_of(tensor.operand)] = memory[static_cast<size_t>(tensor.operand)];
    }
    return fault_of([&] { return graph->execute(runner, by_id, workspace); });
  };
  return {.workspace_bytes = static_cast<size_t>(workspace_bytes), .execute = execute};
}

}  // namespace plait::internal::cuda

#endif
