// Ops whose kernels are your own. docs/custom.md is the manual.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <source_location>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "plait/graph/cast_class.h"
#include "plait/graph/custom_signature.h"
#include "plait/trace/tensor.h"

namespace plait {

// The memory of one run, all dense and row-major, and on the device that runs it.
struct CustomBuffers {
  std::span<const void* const> operands;
  std::span<void* const> results;  // not initialised
  // Only on CUDA.
  void* workspace = nullptr;
  void* stream = nullptr;  // a cudaStream_t
};

// `source` is compiled by NVRTC. Its kernel `name` is extern "C", and takes a pointer for each
// operand, then for each result, and then to any workspace.
struct CudaKernel {
  std::string source;
  std::string name;
  int64_t blocks = 1;
  int64_t threads = 1;
  int64_t shared_bytes = 0;  // dynamic
};

// The call that a rule is asked about.
struct CustomSite {
  CustomSignature signature;
  std::vector<Tensor> operands;
  std::vector<Tensor> results;  // empty for `vmap`
};

// Only `types` is required. Each function may throw, and may be called from several threads at
// once.
struct CustomOp {
  std::function<std::vector<TensorType>(const CustomSignature&)> types;

  // For cpu() and reference().
  std::function<void(const CustomSignature&, const CustomBuffers&)> cpu = nullptr;

  // For cuda(): source, or else a function that puts its work on the stream.
  std::function<CudaKernel(const CustomSignature&)> cuda_kernel = nullptr;
  std::function<void(const CustomSignature&, const CustomBuffers&)> cuda_launcher = nullptr;
  std::function<size_t(const CustomSignature&)> workspace_bytes = nullptr;
  // A launcher that waits, or that must be called on every run, keeps its program out of CUDA
  // graphs.
  bool capturable = true;

  // From a cotangent for each result to one for each operand, and from a tangent for each operand
  // to one for each result. An empty `Tensor()` is zero.
  using Derivative =
      std::function<std::vector<Tensor>(const CustomSite&, const std::vector<Tensor>&)>;
  Derivative vjp = nullptr;
  Derivative jvp = nullptr;

  // The site's signature is that of one example. The operands that are marked have the batch on
  // axis 0, and so must all results. Without a rule, vmap calls the op once for each example.
  std::function<std::vector<Tensor>(const CustomSite&, const std::vector<bool>& is_mapped)> vmap =
      nullptr;
  // In place of a rule: the op works on this many last axes of its first operand. The axes before
  // them are a batch, with which every operand and result begins.
  std::optional<int64_t> core_rank = std::nullopt;

  // How autocast casts the float operands.
  CastClass cast_class = CastClass::float32;
};

// For the rest of the process. It is an error if the name is taken.
absl::Status register_custom_call(const std::string& name, CustomOp op);

std::vector<Tensor> custom_call(const std::string& name, const std::vector<Tensor>& operands,
                                const CustomAttributes& attributes = {},
                                std::source_location location = std::source_location::current());

}  // namespace plait
