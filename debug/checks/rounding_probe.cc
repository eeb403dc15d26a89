#include <algorithm>
#include <cmath>

#include "plait/debug/checks/adjoints.h"
#include "plait/debug/checks/rounding.h"
#include "plait/debug/checks/widen.h"
#include "plait/debug/values/elements.h"
#include "plait/debug/values/mismatch.h"
#include "plait/graph/core/name_trees.h"
#include "plait/graph/core/nearest_name.h"
#include "plait/graph/flops.h"
#include "plait/trace/ops.h"
#include "plait/trace/replayer.h"

namespace plait::internal {
namespace {

// Other inputs must have room in f16 too.
constexpr double kLargestSafeF16 = 65504.0 / 8;

// In the wide graph these would seem to round what their operands' nodes did.
bool only_selects(const Node& node) {
  constexpr std::array kSelections = {
      Op::constant,          Op::where,           Op::negate, Op::abs,   Op::relu,
      Op::maximum,           Op::minimum,         Op::amax,   Op::amin,  Op::gather,
      Op::stop_gradient,     Op::barrier,         Op::tap,    Op::check, Op::max_pool,
      Op::max_pool_backward, Op::upsample_nearest};
  return info(node.op).family == Family::view || std::ranges::count(kSelections, node.op) > 0;
}

bool rounds(const GraphData& graph, const Node& node, ValueId result, DType wide) {
  const DType dtype = graph.types[result].dtype;
  if (!is_float(dtype) || size_of(dtype) >= size_of(wide) || only_selects(node)) return false;
  if (node.op != Op::cast) return true;
  const DType from = graph.types[node.operands[0]].dtype;
  return !is_float(from) || promote_types(from, dtype) != dtype;
}

Tensor weighed_rounding(const Tensor& value, const Tensor& adjoint, DType dtype) {
  const Tensor error = kept_cast(kept_cast(value, dtype), value.dtype()) - value;
  // A mask may overflow where nothing depends on it.
  return sum(square(where(logical_and(is_finite(value), adjoint != 0), adjoint * error, 0)));
}

}  // namespace

OutputTrees output_trees(const char* caller, const Graph& graph,
                         const std::vector<std::string>& names) {
  const std::vector<NamedType> outputs = graph.outputs();
  std::vector<bool> is_chosen(outputs.size(), names.empty());
  for (const std::string& name : names) {
    const std::vector<size_t> covered = NameTrees(outputs).covered_by(name);
    if (covered.empty()) {
      fail(caller, ": there is no output '", name, "'.",
           did_you_mean(name, with_tree_names(names_of(graph.data().outputs))));
    }
    for (const size_t i : covered) is_chosen[i] = true;
  }
  OutputTrees trees;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto& [name, type] = outputs[i];
    if (is_chosen[i] && is_float(type.dtype)) trees[name.substr(0, name.find('.'))].push_back(i);
  }
  if (trees.empty()) fail(caller, ": there is no float output.");
  return trees;
}

Graph distance_graph(const OutputTrees& trees, const Graph& actual, const Graph& expected) {
  Trace trace(Trace::Kind::root);
  const Rewriting without_a_line(Node{});
  const Tensors arrays = add_numbered_inputs(trace, chained(actual.outputs(), expected.outputs()));
  Tensors errors;
  for (const auto& [name, positions] : trees) {
    Tensor off = zeros({}, f64);
    Tensor size = off;
    for (const size_t i : positions) {
      const Tensor got = kept_cast(arrays[i], f64);
      const Tensor wanted = kept_cast(arrays[arrays.size() / 2 + i], f64);
      off = off + sum(square(where(got == wanted, 0, got - wanted)));  // A mask's infinities agree.
      size = size + sum(square(finite_part(wanted)));
    }
    errors.push_back(where(is_nan(off), HUGE_VAL, where(off == 0, 0, sqrt(off / size))));
  }
  return Graph(trace.finish({stack(errors)}, {"errors"}));
}

RoundingProbe::RoundingProbe(const Graph& graph, const OutputTrees& trees, DType wide,
                             const CompileOptions& options)
    : program_(compile_without_donation(build(graph, trees, wide), options)) {}

Graph RoundingProbe::build(const Graph& graph, const OutputTrees& trees, DType wide) {
  Trace trace(Trace::Kind::root);
  const Rewriting without_a_line(Node{});
  const Tensors inputs = add_numbered_inputs(trace, graph.inputs());
  // Adding it gives a value an adjoint, even one that is made of constants.
  const Tensor zero = trace.add_input("zero", {wide, {}});
  RandomDirections directions(trace, graph.outputs().size());
  Tensors watched;
  const auto watch = [&](const WideNode& site, const Tensors& operands, const auto& record) {
    const GraphData& narrow = site.place.graph.data();
    Tensors results = record(operands);
    for (size_t i = 0; i < results.size(); ++i) {
      if (!rounds(narrow, site.node, site.node.results[i], wide)) continue;
      watched.push_back(results[i] = results[i] + zero);
      values_.push_back({{site.place.graph, site.node.results[i], site.place.prefix},
                         &site.node,
                         site.top,
                         i == 0 ? contraction_flops(narrow, site.node) : 0});
    }
    return results;
  };
  const Tensors outputs = Widening{wide, /*follows_values=*/true, watch}.replay(graph, inputs);

  Tensor objective = zeros({}, wide);
  for (const auto& [name, positions] : trees) {
    Tensor along = zeros({}, wide);
    Tensor squares = along;
    for (const size_t i : positions) {
      along = along + sum(outputs[i] * directions.next_like(outputs[i]));
      squares = squares + sum(square(finite_part(outputs[i])));
    }
    objective = objective + along * stop_gradient(where(squares > 0, rsqrt(squares), 0));
  }
  return adjoint_graph(
      trace, kept_cast(objective, wide), watched, {inputs.size()},
      [&](const Tensors& values, const SparseTensors& adjoints) {
        Tensors sums;
        for (size_t i = 0; i < values.size(); ++i) {
          const Tensor& value = values[i];
          const Tensor adjoint = adjoints[i].value_or(zeros({}, wide));
          const DType own = values_[i].place.graph.data().types[values_[i].place.value].dtype;
          const Tensor overflows = where(
              logical_and(abs(finite_part(value)) > kLargestSafeF16, adjoint != 0), HUGE_VAL, 0.0);
          sums.push_back(weighed_rounding(value, adjoint, own));
          sums.push_back(own == bf16 ? weighed_rounding(value, adjoint, f16) + sum(overflows)
                                     : sums.back());
        }
        return sums;
      });
}

std::vector<RoundingEffect> RoundingProbe::run(Arrays inputs, int directions) const {
  inputs.push_back(value_or_throw(Array::zeros(program_.inputs()[inputs.size()].type)));
  for (Array& input : inputs) input = value_or_throw(to_device(input, program_.device()));
  inputs.emplace_back();
  std::vector<RoundingEffect> effects(values_.size());
  const auto share = [&](const Array& sum) {
    const double squares = reals_of(sum)[0];
    return std::isnan(squares) ? HUGE_VAL : squares / directions;
  };
  for (int seed = 0; seed < directions && !effects.empty(); ++seed) {
    inputs.back() = make_key(seed);
    const Arrays sums = run_to_host(program_, inputs);
    for (size_t i = 0; i < effects.size(); ++i) {
      effects[i].in_own_type += share(sums[2 * i]);
      effects[i].in_f16 += share(sums[2 * i + 1]);
    }
  }
  return effects;
}

}  // namespace plait::internal
