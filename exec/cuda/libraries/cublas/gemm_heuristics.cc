#include "plait/exec/cuda/libraries/cublas/gemm_heuristics.h"

#include <cstdint>
#include <mutex>
#include <vector>

#include "plait/exec/cuda/libraries/cublas/api.h"

namespace plait::internal::cuda {
namespace {

using Candidate = cublasLtMatmulHeuristicResult_t;

constexpr char kWhat[] = "choosing a cuBLASLt kernel";
constexpr int kMaxCandidates = 64;

template <class Value>
Value get(const cublasLtMatmulAlgo_t& algorithm, cublasLtMatmulAlgoConfigAttributes_t name) {
  Value value = 0;
  size_t written = 0;
  check(cublas_api().cublasLtMatmulAlgoConfigGetAttribute(&algorithm, name, &value, sizeof(value),
                                                          &written),
        kWhat);
  return value;
}

template <class Value>
void set(cublasLtMatmulAlgo_t& algorithm, cublasLtMatmulAlgoConfigAttributes_t name, Value value) {
  check(cublas_api().cublasLtMatmulAlgoConfigSetAttribute(&algorithm, name, &value, sizeof(value)),
        kWhat);
}

// The faulty algorithm has only the stages 8xAUTO, 16xAUTO and so on, which are numbered in a row.
int stage_terms(uint32_t stages) {
  constexpr uint32_t kFirst = CUBLASLT_MATMUL_STAGES_8xAUTO;
  return stages >= kFirst && stages <= CUBLASLT_MATMUL_STAGES_128xAUTO ? 8 << (stages - kFirst) : 0;
}

// Larger clusters are all alike to the faults.
int cluster_blocks(uint16_t shape) {
  if (shape == CUBLASLT_CLUSTER_SHAPE_AUTO) return 0;
  if (shape == CUBLASLT_CLUSTER_SHAPE_1x1x1) return 1;
  return shape == CUBLASLT_CLUSTER_SHAPE_2x1x1 || shape == CUBLASLT_CLUSTER_SHAPE_1x2x1 ? 2 : 4;
}

std::vector<Candidate> suggestions(const GemmQuery& query, int wanted) {
  std::vector<Candidate> candidates(wanted);
  int found = 0;
  const cublasStatus_t status = cublas_api().cublasLtMatmulAlgoGetHeuristic(
      query.handle, query.product, query.a, query.b, query.result, query.result, query.preference,
      wanted, candidates.data(), &found);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return {};
  check(status, kWhat);
  candidates.resize(found);
  return candidates;
}

// Empty if cuBLASLt cannot run the algorithm so.
std::optional<Candidate> reconfigured(const GemmQuery& query, cublasLtMatmulAlgo_t algorithm,
                                      const GemmKernel& from, const GemmKernel& to) {
  if (to.splits != from.splits) {
    set<int32_t>(algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM, to.splits);
    if (to.splits == 1) {
      set<uint32_t>(algorithm, CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME,
                    CUBLASLT_REDUCTION_SCHEME_NONE);
    }
  }
  if (to.cluster_blocks != from.cluster_blocks) {
    set<uint16_t>(
        algorithm, CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID,
        to.cluster_blocks == 1 ? CUBLASLT_CLUSTER_SHAPE_1x1x1 : CUBLASLT_CLUSTER_SHAPE_2x1x1);
  }
  Candidate checked = {};
  const cublasStatus_t status =
      cublas_api().cublasLtMatmulAlgoCheck(query.handle, query.product, query.a, query.b,
                                           query.result, query.result, &algorithm, &checked);
  if (status != CUBLAS_STATUS_SUCCESS || checked.workspaceSize > kMaxGemmWorkspaceBytes) {
    return std::nullopt;
  }
  checked.algo = algorithm;  // The check leaves it out.
  return checked;
}

}  // namespace

GemmKernel describe_kernel(const cublasLtMatmulAlgo_t& algorithm) {
  return {.algorithm = get<int32_t>(algorithm, CUBLASLT_ALGO_CONFIG_ID),
          .splits = get<int32_t>(algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM),
          .stage_terms = stage_terms(get<uint32_t>(algorithm, CUBLASLT_ALGO_CONFIG_STAGES_ID)),
          .cluster_blocks =
              cluster_blocks(get<uint16_t>(algorithm, CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID))};
}

std::optional<Candidate> choose_gemm_kernel(const Platform& platform, const Gemm& gemm,
                                            const GemmQuery& query) {
  // cuBLASLt remembers its choices, and guards them in no way that ThreadSanitizer can see.
  static std::mutex choosing;
  const std::lock_guard lock(choosing);
  // The first suggestion nearly always does, and a list takes longer.
  for (const int wanted : {1, kMaxCandidates}) {
    for (const Candidate& candidate : suggestions(query, wanted)) {
      const GemmKernel kernel = describe_kernel(candidate.algo);
      // The product needs its splits more than it needs the bias added on the way.
      if (rounds_before_bias(platform, gemm, kernel)) return std::nullopt;
      for (const GemmKernel& variant : sound_variants(platform, gemm, kernel)) {
        if (variant == kernel) return candidate;
        if (const auto other = reconfigured(query, candidate.algo, kernel, variant)) return other;
      }
    }
  }
  return std::nullopt;
}

}  // namespace plait::internal::cuda
