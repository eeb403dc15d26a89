// A weight that is used at every step of an unrolled loop gets a long sum of thin matmuls as its
// gradient. Each writes far more than it reads, so a run of them becomes one matmul of their joined
// operands. That changes the order of a sum, and so needs relaxed numerics.
#include <map>

#include "plait/exec/plan/ir/def_use.h"
#include "plait/exec/plan/lower/matmul.h"
#include "plait/exec/plan/lower/passes.h"
#include "plait/exec/plan/lower/rules.h"
#include "plait/trace/ops.h"
#include "plait/trace/subgraph.h"

namespace plait::internal {
namespace {

constexpr int64_t kMinTerms = 4;
constexpr int64_t kMaxTerms = 32;
// The operands stay in memory until the run ends. This bounds their elements, in results.
constexpr int64_t kMaxKept = 4;

// `start` plus some matmuls.
struct Run {
  ValueId start = 0;
  std::vector<const Node*> matmuls;
};

// The matmul that only the sum reads, perhaps through a widening cast.
const Node* matmul_behind(const DefUse& links, ValueId term) {
  if (links.sole_reader(term) == nullptr) return nullptr;
  if (const Node* cast = links.producer(term, Op::cast)) {
    if (links.type(term).dtype != f32 || !is_half(links.type(cast->operands[0]).dtype))
      return nullptr;
    term = cast->operands[0];
  }
  return links.sole_reader(term) == nullptr ? nullptr : links.producer(term, Op::dot_general);
}

bool can_join(const GraphData& graph, const Run& run, const Node& matmul) {
  const Node& first = *run.matmuls[0];
  const Types operands = graph.types_of(matmul.operands);
  const int64_t terms = std::ssize(run.matmuls) + 1;
  const int64_t each = operands[0].num_elements() + operands[1].num_elements();
  return first.attributes == matmul.attributes && graph.types_of(first.operands) == operands &&
         terms <= kMaxTerms && each > 0 &&
         each * terms <= kMaxKept * graph.types[matmul.results[0]].num_elements();
}

// By the result of their last addition.
std::map<ValueId, Run> find_runs(const GraphData& graph) {
  const DefUse links(graph);
  std::map<ValueId, Run> runs;
  for (const Node& node : graph.nodes) {
    if (node.op != Op::add) continue;
    const TensorType& type = graph.types[node.results[0]];
    if (!is_float(type.dtype) || graph.types_of(node.operands) != Types{type, type}) continue;
    for (const size_t side : {1, 0}) {
      const Node* matmul = matmul_behind(links, node.operands[side]);
      if (matmul == nullptr) continue;
      Run run = {node.operands[1 - side]};
      const auto before = runs.find(run.start);
      if (before != runs.end() && links.sole_reader(run.start) != nullptr &&
          can_join(graph, before->second, *matmul)) {
        run = std::move(runs.extract(before).mapped());
      }
      run.matmuls.push_back(matmul);
      runs.emplace(node.results[0], std::move(run));
      break;
    }
  }
  std::erase_if(runs, [](const auto& run) { return std::ssize(run.second.matmuls) < kMinTerms; });
  return runs;
}

Tensor record_joined(const Run& run, const Replayer& values, const TensorType& result) {
  const Rewriting in_place_of(*run.matmuls[0]);
  Tensors lhs;
  Tensors rhs;
  for (const Node* matmul : run.matmuls) {
    const Tensors x = values.tensors_of(matmul->operands);
    const MatmulAxes axes(matmul->attributes, types_of(x));
    lhs.push_back(as_stack(x[0], axes.lhs.batch, axes.lhs.contracted, axes.lhs.free));
    rhs.push_back(as_stack(x[1], axes.rhs.batch, axes.rhs.contracted, axes.rhs.free));
  }
  const Tensor left = swap_axes(concat(lhs, 1), 1, 2);
  return reshape(batched_matmul(left, concat(rhs, 1), result.dtype), result.shape);
}

}  // namespace

GraphData join_summed_matmuls(GraphData graph, const PlanOptions& /*options*/) {
  const std::map<ValueId, Run> runs = find_runs(graph);
  if (runs.empty()) return graph;
  return without_dead_nodes(replace_nodes(graph, [&](const Node& node, const Replayer& values) {
    const auto run = runs.find(node.results[0]);
    if (run == runs.end()) return Tensors{};
    const Tensor joined = record_joined(run->second, values, graph.types[node.results[0]]);
    return Tensors{values.tensors_of({run->second.start})[0] + joined};
  }));
}

}  // namespace plait::internal
