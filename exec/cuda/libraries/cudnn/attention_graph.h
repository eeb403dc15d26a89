// An attention call as a graph of NVIDIA's cudnn-frontend. Its headers take a minute to compile, so
// only attention_graph.cc includes them, and that file depends on little that changes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

struct cudnnContext;

namespace plait::internal::cuda {

// Each tensor has four axes.
enum class AttentionOperand : uint8_t {
  query,
  key,
  value,
  output,
  log_sum_exp,
  bias,
  query_gradient,
  key_gradient,
  value_gradient,
  output_gradient,
  query_count,  // int32, one for each batch element; cuDNN masks the tokens beyond it
  key_count,
};

struct AttentionGraphSpec {
  struct Tensor {
    AttentionOperand operand;
    std::vector<int64_t> shape;
    std::vector<int64_t> strides;
  };

  bool backward = false;
  bool bfloat = false;  // or f16
  bool causal = false;
  float scale = 1;
  int architecture = 0;  // 90 for an H100
  std::vector<Tensor> tensors;
};

struct BuiltAttentionGraph {
  // Takes the memory of each tensor at the position of its AttentionOperand, and runs on the
  // handle's stream. Returns what went wrong, or nothing.
  using Execute =
      std::function<std::string(cudnnContext* handle, std::span<void* const>, void* workspace)>;

  std::string refusal;  // if not empty, there is nothing to execute
  size_t workspace_bytes = 0;
  Execute execute;
};

// `library` is what dlopen returned for cuDNN. A CUDA graph that records the result does not keep
// it alive. Call it from one thread at a time.
BuiltAttentionGraph build_attention_graph(void* library, cudnnContext* handle,
                                          const AttentionGraphSpec& spec);

}  // namespace plait::internal::cuda
