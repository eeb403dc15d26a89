// The walk over a graph, the ops that need no file of their own, and the module around them.
#include "plait/interop/stablehlo/stablehlo.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_join.h"
#include "plait/graph/core/buffer.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/named_sizes.h"
#include "plait/interop/stablehlo/rules.h"
#include "plait/rewrite/autodiff/derived_graph.h"
#include "plait/rewrite/decompose/decompose.h"

namespace plait::internal {
namespace stablehlo {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Value constant(Builder& b, const Array& array) {
  const TensorType stored = {array.dtype() == boolean ? u8 : array.dtype(), array.shape()};
  const Values values = b.emit(
      {stored},
      absl::StrCat("stablehlo.constant dense<", elements_text(array), "> : ", type_text(stored)));
  return cast(b, values[0], array.dtype());
}

Value iota(Builder& b, const TensorType& type) {
  if (type.dtype != boolean && !is_half(type.dtype)) return b.iota(type, 0);
  const bool f32_is_exact = type.num_elements() <= int64_t{1} << std::numeric_limits<float>::digits;
  return cast(b, b.iota({f32_is_exact ? f32 : i64, type.shape}, 0), type.dtype);
}

Value pad(Builder& b, const Value& x, const Attributes& attributes, const TensorType& result) {
  if (x.type.num_elements() == 0) return b.full(result, attributes.scalar("value"));
  if (x.type == result) return x;
  const Values operands = {x, b.full({x.dtype()}, attributes.scalar("value"))};
  return b.typed(
      absl::StrCat("stablehlo.pad ", name_list(operands), ", low = ", list(attributes.ints("low")),
                   ", high = ", list(attributes.ints("high")),
                   ", interior = ", list(attributes.ints("interior"))),
      operands, {result})[0];
}

// XLA may skip a rounding to a half type, but not across a barrier. Autocast's casts get none,
// since they are there for speed and a barrier prevents fusion.
Value cast_as_written(Builder& b, const Node& node, const Value& x, DType dtype) {
  Value y = cast(b, x, dtype);
  if (!is_half(dtype) || x.dtype() == dtype || node.attributes.text("reason") != kUserCast)
    return y;
  return b.generic("optimization_barrier", {y}, "", {}, {y.type})[0];
}

// Nothing for an op that StableHLO has no counterpart of.
std::optional<Value> translate(Builder& b, const Node& node, const Values& x,
                               const TensorType& result) {
  const Attributes& attributes = node.attributes;
  switch (node.op) {
    case Op::constant:
      return constant(b, attributes.array("value"));
    case Op::literal:
    case Op::full:
      return b.full(result, attributes.scalar("value"));
    case Op::iota:
      return iota(b, result);
    case Op::cast:
      return cast_as_written(b, node, x[0], result.dtype);
    case Op::reshape:
      return b.reshape(x[0], result.shape);
    case Op::transpose:
      return b.transpose(x[0], attributes.ints("permutation"));
    case Op::broadcast:
      return b.broadcast(x[0], result.shape);
    case Op::slice:
      return b.slice(x[0], attributes.ints("start"), attributes.ints("stop"),
                     attributes.ints("step"));
    case Op::pad:
      return pad(b, x[0], attributes, result);
    case Op::flip:
      return b.reverse(x[0], attributes.ints("axes"));
    case Op::concat:
      return b.typed(absl::StrCat("stablehlo.concatenate ", name_list(x),
                                  ", dim = ", attributes.integer("axis")),
                     x, {result})[0];
    case Op::unfold:
      return unfold(b, x[0], attributes, result);
    case Op::sum:
      return b.convert(b.reduce("add", b.widen(x[0]), 0, attributes.ints("axes")), result.dtype);
    case Op::amax:
      return b.reduce("maximum", x[0], result.dtype == boolean ? 0 : -kInfinity,
                      attributes.ints("axes"));
    case Op::amin:
      return b.reduce("minimum", x[0], kInfinity, attributes.ints("axes"));
    case Op::gather:
      return gather(b, x[0], x[1], attributes.integer("axis"));
    case Op::scatter_add:
      return scatter_add(b, x, attributes.integer("axis"));
    case Op::argsort:
      return argsort(b, x[0], attributes);
    case Op::dot_general:
    case Op::convolution:
    case Op::convolution_backward_input:
    case Op::convolution_backward_weight:
      return contraction(b, node, x, result);
    case Op::linear:
      return linear(b, node, x, result);
    case Op::fft:
      return fft(b, x[0], attributes, result);
    case Op::max_pool:
    case Op::avg_pool:
      return pool(b, node, x[0], result);
    default:
      if (info(node.op).family != Family::elementwise) return std::nullopt;
      return elementwise(b, node.op, x, result);
  }
}

void check_indices(Builder& b, const Node& node, const Values& operands) {
  const auto check = [&](const Value& indices, int64_t size) {
    const Value wide = b.convert(indices, i64);
    b.require(b.apply("and", {b.compare("GE", wide, 0), b.compare("LT", wide, size)}));
  };
  if (node.op == Op::check_index) {
    check(operands[0], node.attributes.integer("size"));
  } else if (node.op == Op::gather ||
             (node.op == Op::scatter_add && operands[2].type.num_elements() > 0)) {
    check(operands[1], operands[0].shape()[node.attributes.integer("axis")]);
  }
}

Values inline_graph(Builder& b, const GraphData& graph, const Values& inputs,
                    const Node* composite);

// The parts of a `composite` get its name, which is the one that the user knows.
Values export_node(Builder& b, const Node& node, const Values& operands, const Types& results,
                   const Node* composite) {
  const Node& named = composite == nullptr ? node : *composite;
  b.locate(named.provenance, info(named.op).name);
  if (info(node.op).family == Family::linalg) {
    if (const std::optional<Values> found = linear_algebra(b, node, operands, results))
      return *found;
    const GraphData loops = factorization_graph(node, types_of(operands), results);
    return inline_graph(b, loops, operands, &named);
  }
  if (std::ranges::all_of(results, [](const TensorType& t) { return t.num_elements() == 0; })) {
    Values empty;
    for (const TensorType& type : results) empty.push_back(b.full(type, 0));
    return empty;
  }
  if (info(node.op).family == Family::collective) {
    if (node.attributes.integer("ranks") == 1) return operands;
    fail_with(absl::StatusCode::kUnimplemented, location_prefix(node.provenance),
              info(node.op).name, ": an op that joins ranks cannot be exported to StableHLO.\n",
              "Export the graph of the whole batch, and let XLA shard it.");
  }
  if (node.op == Op::custom_call) {
    fail_with(absl::StatusCode::kUnimplemented, location_prefix(node.provenance), "custom_call '",
              node.attributes.text("name"), "': its code cannot be exported to StableHLO.\n",
              "Replace it with other ops, by a node_pass.");
  }
  if (info(node.op).family == Family::call) {
    return inline_graph(b, node.attributes.graph("body").data(), operands, nullptr);
  }
  if (node.op == Op::barrier || holds_subgraphs(node.op)) {
    return control(b, node, operands, results);
  }
  // Where a composite makes indices for itself, they are in range, unless it checks them.
  if (node.op == Op::check_index || info(named.op).operands.find('i') != std::string_view::npos) {
    check_indices(b, node, operands);
  }
  if (const std::optional<Value> result = translate(b, node, operands, results[0]))
    return {*result};
  return inline_graph(b, decomposition_graph(node, "", types_of(operands)), operands, &named);
}

Values inline_graph(Builder& b, const GraphData& graph, const Values& inputs,
                    const Node* composite) {
  Values values(graph.types.size());
  for (size_t i = 0; i < inputs.size(); ++i) values[graph.inputs[i].value] = inputs[i];
  const std::vector<bool> live = find_live_nodes(graph);
  for (size_t id = 0; id < live.size(); ++id) {
    if (!live[id]) continue;
    const Node& node = graph.nodes[id];
    Values operands;
    for (const ValueId operand : node.operands) operands.push_back(values[operand]);
    const Types types = graph.types_of(node.results);
    const Values results = export_node(b, node, operands, types, composite);
    if (types_of(results) != types) {
      fail_internal("exporting ", info(node.op).name, " changed its type.");
    }
    for (size_t i = 0; i < results.size(); ++i) values[node.results[i]] = results[i];
  }
  Values outputs;
  for (const NamedValue& output : graph.outputs) outputs.push_back(values[output.value]);
  return outputs;
}

Values parameters_of(Builder& b, const GraphData& graph) {
  Values inputs;
  for (const NamedValue& input : graph.inputs)
    inputs.push_back(b.parameter(graph.types[input.value]));
  return inputs;
}

// StableHLO cannot fail a run. These are the values that JAX gives for an index out of range.
Scalar failure_value(DType dtype) {
  if (is_float(dtype)) return std::numeric_limits<double>::quiet_NaN();
  return is_integer(dtype) && !is_unsigned(dtype) ? -kInfinity : kInfinity;
}

std::string main_function(Module& module, const GraphData& graph) {
  Builder b(module);
  const Values inputs = parameters_of(b, graph);
  Values outputs = inline_graph(b, graph, inputs, nullptr);
  std::vector<std::string> output_names;
  for (const NamedValue& output : graph.outputs) output_names.push_back(output.name);
  if (const std::optional<Value>& in_range = b.in_range()) {
    b.locate({}, "index_out_of_range");
    for (Value& output : outputs) {
      output = b.select(*in_range, output, b.like(output, failure_value(output.dtype())));
    }
    // Any integer or bool could be a true result.
    const auto shows_nan = [](const Value& y) {
      return is_float(y.dtype()) && y.type.num_elements() > 0;
    };
    if (std::ranges::none_of(outputs, shows_nan)) {
      outputs.push_back(b.apply("not", {*in_range}));
      output_names.emplace_back("plait.failed");
    }
  }
  std::vector<std::string> parameters;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string name = string_text(graph.inputs[i].name);
    const Role role = graph.role(graph.inputs[i].name);
    const std::string role_text =
        role == Role::data ? "" : ", plait.role = " + string_text(to_string(role));
    parameters.push_back(absl::StrCat("\n      ", inputs[i].name, ": ", type_text(inputs[i].type),
                                      " {plait.name = ", name, role_text, "} loc(", name, ")"));
  }
  std::vector<std::string> results;
  for (size_t i = 0; i < outputs.size(); ++i) {
    results.push_back(absl::StrCat("\n      ", type_text(outputs[i].type),
                                   " {plait.name = ", string_text(output_names[i]), "}"));
  }
  return absl::StrCat("  func.func public @main(", absl::StrJoin(parameters, ","), ") -> (",
                      absl::StrJoin(results, ","), ") {\n", b.finish(outputs), "  }\n");
}

std::string module_text(const GraphData& graph) {
  Module module;
  std::string text = main_function(module, graph);
  text.insert(0,
              "// XLA rounds half types as Plait does only with xla_allow_excess_precision=false.\n"
              "module @plait {\n");
  for (const std::string& function : module.functions) text += function;
  text += "}\n";
  std::vector<const std::string*> locations(module.locations.size());
  for (const auto& [location, alias] : module.locations) locations[alias] = &location;
  for (size_t alias = 0; alias < locations.size(); ++alias) {
    absl::StrAppend(&text, "#loc", alias, " = loc(", *locations[alias], ")\n");
  }
  return text;
}

}  // namespace

Callee define_function(Module& module, const GraphData& graph, const std::string& name) {
  Builder b(module);
  const Values inputs = parameters_of(b, graph);
  Values outputs = inline_graph(b, graph, inputs, nullptr);
  if (b.in_range()) outputs.push_back(*b.in_range());
  Callee callee = {absl::StrCat(name, "_", module.functions.size()), types_of(outputs),
                   b.in_range().has_value()};
  module.functions.push_back(absl::StrCat("  func.func private @", callee.name, "(",
                                          declarations(inputs), ") -> (", type_list(callee.results),
                                          ") {\n", b.finish(outputs), "  }\n"));
  return callee;
}

}  // namespace stablehlo

absl::StatusOr<std::string> to_stablehlo(const Graph& graph, const DimValues& sizes) {
  return guarded([&] {
    const Graph fixed = sizes.empty() ? graph : value_or_throw(specialize(graph, sizes));
    std::vector<std::string> missing;
    for (const auto& entry : names_in(fixed.data())) missing.push_back(entry.first);
    if (!missing.empty()) {
      fail("StableHLO: the module is specialized, but these sizes have no value: ",
           absl::StrJoin(missing, ", "), ".\nGive them with --sizes ", missing[0],
           "=SIZE, or with stablehlo(", missing[0], "=SIZE) in Python.");
    }
    return stablehlo::module_text(fixed.data());
  });
}

}  // namespace plait::internal
