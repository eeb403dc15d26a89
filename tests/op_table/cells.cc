#include "plait/tests/op_table/cells.h"
#include "plait/graph/type_rules/subgraph.h"

#include <algorithm>
#include <exception>
#include <functional>
#include <set>
#include <variant>

#include "absl/strings/str_join.h"
#include "plait/exec/plan/plan.h"
#include "plait/exec/reference/evaluation.h"
#include "plait/graph/io/text.h"
#include "plait/rewrite/autodiff/rules/vjp_rules.h"
#include "plait/rewrite/decompose/decompose.h"
#include "plait/tests/laws/reach.h"
#include "plait/tests/laws/variants.h"

namespace plait::test {
namespace {

using internal::Family;
using internal::Op;

// A node as a sample of its own, which keeps the reasons of the sample that it is from.
struct Specimen {
  Sample whole;
  Sample decomposed;  // if the op has a decomposition
};

Specimen specimen_of(const ReachedNode& reached, Sample sample) {
  sample.inputs.clear();
  for (const auto& [dtype, shape] : reached.operands) {
    sample.inputs.push_back({.shape = shape, .dtype = dtype});
  }
  Specimen specimen = {sample, sample};
  internal::Node node = reached.node;
  node.provenance = {};
  if (info(node.op).family == Family::collective) {
    // With one rank the planner would drop it.
    node.attributes.set("ranks", int64_t{2});
    for (Input& input : specimen.whole.inputs) input.shape.assign(input.shape.size(), 2);
  }
  specimen.whole.fn = [node](const Tensors& x) {
    const internal::Rewriting origin(node);
    return internal::Trace::current().append(node.op, x, node.attributes);
  };
  specimen.decomposed.fn = [node](const Tensors& x) {
    const internal::Rewriting origin(node);
    return decompose(node.op, x, node.attributes);
  };
  return specimen;
}

// Those with float operands come first. Empty tensors would say nothing about a method.
std::map<Op, std::vector<Specimen>> all_specimens() {
  Samples samples = op_samples();
  for (const Sample& sample : all_samples()) {
    if (sample.large) samples.push_back(sample);
  }
  std::map<Op, std::vector<Specimen>> specimens;
  const auto is_empty = [](const TensorType& type) { return type.num_elements() == 0; };
  for (const Sample& sample : samples) {
    for (const Sample& subject : {sample, derivative_of(sample), in_dtype(sample, bf16),
                                  derivative_of(in_dtype(sample, bf16))}) {
      for (const ReachedNode& reached : nodes_reached_by(subject)) {
        if (std::ranges::any_of(reached.operands, is_empty)) continue;
        specimens[reached.node.op].push_back(specimen_of(reached, sample));
      }
    }
  }
  for (auto& [op, list] : specimens) {
    std::ranges::stable_partition(
        list, [](const Specimen& specimen) { return !float_inputs(specimen.whole).empty(); });
  }
  return specimens;
}

bool holds_graphs(Op op) {
  return info(op).family == Family::call ||
         (info(op).family == Family::control && op != Op::barrier);
}

Sample with_results(Sample sample, size_t first, size_t last) {
  sample.fn = [fn = sample.fn, first, last](const Tensors& x) {
    const Tensors results = fn(x);
    return Tensors(results.begin() + first, results.begin() + std::min(last, results.size()));
  };
  return sample;
}

// The ops that compute some results, without those that only make, move or cast values.
std::set<Op> arithmetic_for(const Sample& sample, size_t first, size_t last) {
  std::set<Op> ops = ops_reached_by(with_results(sample, first, last));
  std::erase_if(ops, [](Op op) {
    return op == Op::cast || info(op).family == Family::view || info(op).family == Family::source;
  });
  return ops;
}

bool has_no_derivative(Op op, const Specimen& specimen) {
  const auto is_float_output = [](const NamedType& output) { return is_float(output.type.dtype); };
  return has_zero_derivative(op) ||
         std::ranges::none_of(graph_of(specimen.whole).outputs(), is_float_output);
}

// Of a composite's first result: the others are statistics for its backward op.
std::string grad_cell(Op op, const Specimen& specimen) {
  if (has_no_derivative(op, specimen)) return "zero";
  const size_t results = info(op).family == Family::composite ? 1 : SIZE_MAX;
  const auto arithmetic = [&](const Sample& sample) {
    const Sample gradient = gradient_of(with_results(sample, 0, results));
    return arithmetic_for(gradient, 0, float_inputs(sample).size());
  };
  const std::set<Op> ops = arithmetic(specimen.whole);
  const std::optional<Op> backward = internal::find_op(std::string(info(op).name) + "_backward");
  if (backward && ops.contains(*backward)) return "backward op";
  const bool decomposes = has_decomposition(op) && ops == arithmetic(specimen.decomposed);
  return decomposes ? "decomposition" : "rule";
}

std::string jvp_cell(Op op, const Specimen& specimen) {
  if (has_no_derivative(op, specimen)) return "zero";
  const auto arithmetic = [](const Sample& sample) {
    return arithmetic_for(jvp_of(sample), graph_of(sample).outputs().size(), SIZE_MAX);
  };
  const std::set<Op> ops = arithmetic(specimen.whole);
  if (!holds_graphs(op) && ops.size() == ops.count(op)) return "linear";
  const bool decomposes = has_decomposition(op) && ops == arithmetic(specimen.decomposed);
  return decomposes ? "decomposition" : "rule";
}

std::string vmap_cell(Op op, const Specimen& specimen) {
  if (info(op).family == Family::source) return "shared";
  Mapping mapping;
  mapping.axes.assign(specimen.whole.inputs.size(), 0);
  return ops_reached_by(vmapped(specimen.whole, mapping)).contains(op) ? "same op" : "other ops";
}

std::string autocast_cell(Op op, const Specimen& specimen) {
  graph_of(under_autocast(specimen.whole, f16));  // It throws if autocast refuses the op.
  if (holds_graphs(op)) return "inside";
  if (float_inputs(specimen.whole).empty()) return "no floats";
  return internal::kCastClassNames.at(static_cast<size_t>(info(op).cast_class));
}

std::string reference_cell(Op op) {
  if (holds_graphs(op)) return "its graphs";
  return has_decomposition(op) && evaluator_of(op) == nullptr ? "decomposition" : "direct";
}

struct StepName {
  bool on_cuda;

  const char* operator()(const internal::Kernel&) const { return "kernel"; }
  const char* operator()(const internal::FusedGemm&) const { return "kernel"; }
  const char* operator()(const internal::Gemm&) const { return on_cuda ? "cuBLASLt" : "GEMM"; }
  const char* operator()(const internal::Convolution&) const { return "cuDNN"; }
  const char* operator()(const internal::Attention&) const { return "cuDNN"; }
  const char* operator()(const internal::Fft&) const { return on_cuda ? "cuFFT" : "Eigen"; }
  const char* operator()(const internal::LinalgCall& call) const {
    using Kind = internal::LinalgCall::Kind;
    if (call.kind == Kind::pivot_order) return on_cuda ? "own kernel" : "own loop";
    return !on_cuda ? "Eigen" : call.kind == Kind::triangular_solve ? "cuBLAS" : "cuSOLVER";
  }
  const char* operator()(const internal::CustomCall& call) const {
    return call.is_builtin() ? "own kernel" : "your code";
  }
  const char* operator()(const internal::LibraryCall& call) const {
    return std::visit(*this, call);
  }
  const char* operator()(const internal::Control&) const { return "control step"; }
  const char* operator()(const internal::Collective&) const { return on_cuda ? "NCCL" : "MPI"; }
};

std::string plan_cell(Op op, const std::vector<Specimen>& specimens, bool on_cuda) {
  std::set<std::string> names;
  std::set<std::string> planned;
  for (const Specimen& specimen : specimens) {
    const Graph graph = graph_of(specimen.whole);
    if (!planned.insert(to_text(graph)).second) continue;
    for (const internal::Step& step :
         internal::make_plan(graph, {.target = on_cuda ? internal::kH100 : internal::Target()})
             .steps) {
      names.insert(std::visit(StepName{on_cuda}, step.work));
    }
  }
  if (info(op).family == Family::call) return "inlined";
  return names.contains("control step") ? "control step" : absl::StrJoin(names, ", ");
}

Row row_of(Op op, const std::vector<Specimen>& specimens) {
  const Specimen& first = specimens[0];
  Row row;
  const auto attempt = [&](const char* transform, const auto& cell, const std::string& reason) {
    try {
      return cell(op, first);
    } catch (const std::exception&) {
      row.holes[transform] = reason;
      return std::string("**error**");
    }
  };
  row.grad = attempt("grad", grad_cell, first.whole.no_reverse_mode);
  row.jvp = attempt("jvp", jvp_cell, first.whole.no_forward_mode);
  row.vmap = attempt("vmap", vmap_cell, "");
  row.autocast = attempt("autocast", autocast_cell, "");
  row.reference = reference_cell(op);
  row.cpu = plan_cell(op, specimens, /*on_cuda=*/false);
  row.cuda = plan_cell(op, specimens, /*on_cuda=*/true);
  return row;
}

}  // namespace

std::map<Op, Row> op_rows() {
  std::map<Op, Row> rows;
  for (const auto& [op, specimens] : all_specimens()) rows[op] = row_of(op, specimens);
  return rows;
}

}  // namespace plait::test
