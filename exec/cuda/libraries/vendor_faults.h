// The known faults of NVIDIA's libraries, and what each one rules out. Nothing here needs a GPU.
// docs/internals/vendor_faults.md gives the sources.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "plait/exec/plan/ir/library_call.h"

namespace plait::internal::cuda {

// A GPU and the libraries that run on it.
struct Platform {
  int architecture = 0;  // 90 for an H100
  size_t cublas = 0;     // as cublasLtGetVersion gives it: 130100 for 13.1.0
  size_t cudnn = 0;      // as cudnnGetVersion gives it, or 0 where cuDNN plays no part
  bool uses_mps = false;
};

enum class Fault : uint8_t {
  split_k_drops_terms,
  long_leading_dimension,
  concurrent_tensor_memory,
  large_clusters_under_mps,
  shared_batch_overread,
  vector_with_bias,
  bias_after_rounding,
  long_operand_span,
  convolution_overread,
  convolution_varies,
  early_attention,
  attention_of_one_token,
  maximum_before_scale,
  uneven_attention_bias,
  unmasked_partial_tile,
};

bool has_fault(const Platform& platform, Fault fault);

// What the faults depend on in one of cuBLASLt's algorithm configurations.
struct GemmKernel {
  int algorithm = 0;
  int splits = 1;          // of K
  int stage_terms = 0;     // how much of K a pipeline stage takes, or 0 if unknown
  int cluster_blocks = 1;  // 0 if cuBLASLt decides at the launch

  bool operator==(const GemmKernel&) const = default;
};

// Why no kernel of cuBLASLt can be trusted with the product. Empty if some can.
std::string known_fault(const Platform& platform, const Gemm& gemm);

// The kernel itself if it is sound. Otherwise those that differ from it in splits or clusters and
// are sound, the nearest first.
std::vector<GemmKernel> sound_variants(const Platform& platform, const Gemm& gemm,
                                       const GemmKernel& kernel);

// Whether the kernel rounds the product to a half type before it adds the bias.
bool rounds_before_bias(const Platform& platform, const Gemm& gemm, const GemmKernel& kernel);

// Whether cuDNN's engines of this family are to be left out.
bool is_faulty_engine(const Platform& platform, const Convolution& convolution, int64_t family,
                      bool deterministic);

// Why cuDNN cannot be trusted with the call. Empty if it can.
std::string known_fault(const Platform& platform, const Attention& attention);

// Whether cuDNN must be told the numbers of queries and keys, as if there were padding.
bool needs_token_counts(const Platform& platform, const Attention& attention);

}  // namespace plait::internal::cuda
