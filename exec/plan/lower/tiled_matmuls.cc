#include <algorithm>
#include <ranges>

#include "plait/exec/plan/ir/cost.h"
#include "plait/exec/plan/ir/def_use.h"
#include "plait/exec/plan/ir/fused_gemm.h"
#include "plait/exec/plan/lower/library_calls.h"
#include "plait/exec/plan/lower/matmul.h"
#include "plait/exec/plan/lower/passes.h"
#include "plait/exec/plan/lower/rules.h"
#include "plait/exec/plan/lower/tiled_matmuls.h"
#include "plait/trace/ops.h"

namespace plait::internal {
namespace {

// A block walks through all terms, so few blocks must have few terms.
constexpr int64_t kTileSide = 64;
constexpr int64_t kMaxNarrowSide = 16;
constexpr int64_t kLeastTiles = 64;
constexpr int64_t kMaxTermsOfFewTiles = 256;

struct Sizes {
  Sizes(const GraphData& graph, const Node& matmul)
      : lhs(graph.types[matmul.operands[0]]),
        rhs(graph.types[matmul.operands[1]]),
        result(graph.types[matmul.results[0]]) {}

  int64_t terms() const { return lhs.shape[2]; }
  int64_t tiles() const {
    return result.shape[0] * ceil_div(result.shape[1], kTileSide) *
           ceil_div(result.shape[2], kTileSide);
  }
  bool result_is_largest() const {
    return result.num_elements() >= lhs.num_elements() + rhs.num_elements();
  }
  // cuBLASLt has no tile for these.
  bool is_narrow() const {
    const auto [least, most] = std::minmax(result.shape[1], result.shape[2]);
    return least <= kMaxNarrowSide && most >= kTileSide && terms() >= kTileSide;
  }
  Gemm gemm() const {
    Gemm call = describe_matmul(lhs, rhs);
    call.result_dtype = result.dtype;
    return call;
  }

  const TensorType& lhs;
  const TensorType& rhs;
  const TensorType& result;
};

bool has_tiles(const PlanOptions& options) {
  return options.target.is_ampere_or_later() && options.optimizations.tiled_products;
}

bool tiles_floats(const PlanOptions& options) { return has_tiles(options) && !options.allow_tf32; }

// Its few stages leave much of the waiting for memory in the open.
double tiled_seconds(const Gemm& gemm, int64_t further_bytes, const Target& target) {
  // Smaller tiles fill the device too, but each fetches nearly as much.
  const double filled =
      std::min(1.0, static_cast<double>(gemm.batch * gemm.m * gemm.n) /
                        static_cast<double>(2 * kTileSide * kTileSide * target.multiprocessors));
  const double efficiency = is_half(gemm.dtype)                ? 0.35 * filled
                            : target.has_fast_double_matmuls() ? 0.72
                                                               : 0.55;
  const double arithmetic = arithmetic_seconds(gemm, efficiency, target);
  const double memory = memory_seconds(bytes_of(gemm) + further_bytes, target);
  return kLaunchSeconds + std::max(arithmetic, memory) + 0.4 * std::min(arithmetic, memory);
}

// Where arithmetic decides, the library is as fast and needs no compiling.
bool tiles_beat_the_library(const Gemm& gemm, const Target& target, double saved_seconds = 0,
                            int64_t further_bytes = 0) {
  const double margin = 0.1 * arithmetic_seconds(gemm, 1, target);
  return tiled_seconds(gemm, further_bytes, target) + margin <
         library_seconds(gemm, target) + saved_seconds;
}

bool is_refused(const Sizes& sizes, const Node& matmul, const PlanOptions& options) {
  return !options.can_call(describe_matmul(sizes.lhs, sizes.rhs, matmul.op == Op::linear));
}

// Whether a kernel of tiles can stand in for cuBLASLt. A block walks through all terms, whereas a
// sum with few results is cut into parts.
bool suits_tiles(const TensorType& result, const PlanOptions& options) {
  constexpr int64_t kLeastResults = 4096;
  return has_tiles(options) && result.dtype != f64 && result.shape[1] > 1 && result.shape[2] > 1 &&
         result.num_elements() >= kLeastResults;
}

// Of a long sum, so that the parts' tiles just fill the device.
int64_t terms_of_a_part(const Sizes& sizes, const Target& target) {
  constexpr int64_t kResidentBlocks = 4;
  constexpr int64_t kDepth = 32;
  const int64_t parts = ceil_div(kResidentBlocks * target.multiprocessors, sizes.tiles());
  return std::max<int64_t>(ceil_div(sizes.terms(), parts * kDepth) * kDepth, 4 * kDepth);
}

// The values that an elementwise op reads, perhaps rearranged.
std::vector<bool> find_elementwise_operands(const GraphData& graph) {
  std::vector<bool> found(graph.types.size());
  for (const Node& node : std::views::reverse(graph.nodes)) {
    if (info(node.op).family == Family::elementwise ||
        (only_rearranges(node.op) && found[node.results[0]])) {
      for (const ValueId operand : node.operands) found[operand] = true;
    }
  }
  return found;
}

// The values that are an input, cast and perhaps rearranged.
std::vector<bool> find_cast_inputs(const GraphData& graph) {
  std::vector<bool> is_input(graph.types.size());
  std::vector<bool> found(graph.types.size());
  for (const NamedValue& input : graph.inputs) is_input[input.value] = true;
  for (const Node& node : graph.nodes) {
    if (node.op != Op::cast && !only_rearranges(node.op)) continue;
    is_input[node.results[0]] = is_input[node.operands[0]];
    found[node.results[0]] =
        node.op == Op::cast ? is_input[node.operands[0]] : found[node.operands[0]];
  }
  return found;
}

}  // namespace

bool may_take_an_epilogue(const GraphData& graph, const Node& matmul, const PlanOptions& options) {
  return suits_fused_gemm(Sizes(graph, matmul).gemm(), options);
}

std::vector<bool> find_tiled_matmuls(const GraphData& graph, const PlanOptions& options) {
  std::vector<bool> tiled(graph.types.size());
  if (!has_tiles(options)) return tiled;
  const std::vector<bool> has_epilogue = find_elementwise_operands(graph);
  const std::vector<bool> is_cast = find_cast_inputs(graph);
  for (const Node& node : graph.nodes) {
    if (!is_matmul(node.op)) continue;
    const Sizes sizes(graph, node);
    if (is_refused(sizes, node, options)) {
      tiled[node.results[0]] = true;
      continue;
    }
    if (sizes.terms() < 2 || sizes.tiles() == 0 ||
        (sizes.tiles() < kLeastTiles && sizes.terms() > kMaxTermsOfFewTiles)) {
      continue;
    }
    const Target& target = options.target;
    const ValueId result = node.results[0];
    double saved = 0;
    int64_t cast_bytes = 0;
    for (size_t i = 0; i < 2; ++i) {
      if (!is_cast[node.operands[i]] || !computes_factor_in_tiles(sizes.result.shape[2 - i]))
        continue;
      const int64_t bytes = graph.types[node.operands[i]].num_bytes();
      cast_bytes += bytes;
      saved += pass_seconds(3 * bytes, target);
    }
    if (has_epilogue[result] && (sizes.lhs.dtype == f32 || sizes.result_is_largest()) &&
        !may_take_an_epilogue(graph, node, options)) {
      saved += pass_seconds(2 * sizes.result.num_bytes(), target);
    }
    const DType dtype = sizes.lhs.dtype;
    tiled[result] =
        (is_half(dtype) || (dtype == f32 && tiles_floats(options))) &&
        (sizes.is_narrow() || tiles_beat_the_library(sizes.gemm(), target, saved, cast_bytes));
  }
  return tiled;
}

GraphData split_long_matmuls(GraphData graph, const PlanOptions& options) {
  const auto multiplies_floats = [&](const Node& node) {
    return node.op == Op::dot_general && graph.types[node.operands[0]].dtype == f32;
  };
  if (!tiles_floats(options) || std::ranges::none_of(graph.nodes, multiplies_floats)) return graph;
  return replace_nodes(graph, [&](const Node& node, const Replayer& values) {
    if (!multiplies_floats(node)) return Tensors{};
    const Sizes sizes(graph, node);
    if (sizes.tiles() == 0 || sizes.tiles() >= kLeastTiles ||
        !(sizes.is_narrow() || tiles_beat_the_library(sizes.gemm(), options.target))) {
      return Tensors{};
    }
    const int64_t part = terms_of_a_part(sizes, options.target);
    const int64_t parts = ceil_div(sizes.terms(), part);
    if (sizes.tiles() * parts < kLeastTiles) return Tensors{};
    const int64_t batch = sizes.result.shape[0];
    const int64_t m = sizes.result.shape[1];
    const int64_t n = sizes.result.shape[2];
    Tensors factors = values.tensors_of(node.operands);
    factors = {with_axis_size(factors[0], 2, parts * part),
               with_axis_size(factors[1], 1, parts * part)};
    const Tensor lhs = reshape(factors[0], {batch, m, parts, part});
    const Tensor rhs = reshape(factors[1], {batch * parts, part, n});
    const Tensor partial = batched_matmul(as_stack(lhs, {0, 2}, {1}, {3}), rhs, f32);
    return Tensors{sum(reshape(partial, {batch, parts, m, n}), 1)};
  });
}

GraphData replace_refused_matmuls(GraphData graph, const PlanOptions& options) {
  if (options.refused.empty()) return graph;
  return replace_nodes(graph, [&](const Node& node, const Replayer& values) {
    if (node.op != Op::dot_general) return Tensors{};
    const Sizes sizes(graph, node);
    if (!is_refused(sizes, node, options) || suits_tiles(sizes.result, options)) return Tensors{};
    const Tensors factors = values.tensors_of(node.operands);
    return Tensors{matmul_as_sum(factors[0], factors[1], sizes.result.dtype)};
  });
}

}  // namespace plait::internal
