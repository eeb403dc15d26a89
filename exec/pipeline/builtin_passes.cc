#include "plait/exec/pipeline/builtin_passes.h"

#include <utility>

#include "plait/exec/plan/algebra.h"
#include "plait/exec/reference/fold_constants.h"
#include "plait/graph/type_rules/subgraph.h"
#include "plait/rewrite/autocast.h"
#include "plait/rewrite/autodiff/grad.h"
#include "plait/rewrite/autodiff/jvp.h"
#include "plait/rewrite/autodiff/vjp.h"
#include "plait/rewrite/batching/vmap.h"
#include "plait/rewrite/jacobian.h"
#include "plait/rewrite/passes/decompose_graph.h"
#include "plait/rewrite/passes/extract.h"
#include "plait/rewrite/passes/taps.h"
#include "plait/rewrite/per_sample/clipped_grad.h"
#include "plait/rewrite/sharding/data_parallel.h"
#include "plait/rewrite/simplify/simplify.h"
#include "plait/trace/ops/reduce.h"
#include "plait/trace/replayer.h"

namespace plait::internal {
namespace {

// A graph with the inputs and the output names of `graph`, whose outputs `fn` computes.
Graph recaptured(const Graph& graph, const std::function<Tensors(const Tensors&)>& fn) {
  const auto named_outputs = [&](const Tensors& inputs) {
    return Leaves<Tensor>{names_of(graph.data().outputs), fn(inputs)};
  };
  return value_or_throw(capture_flat(named_outputs, graph.inputs()));
}

absl::StatusOr<Graph> sum_first_output(const Graph& graph) {
  if (graph.outputs().empty()) fail("sum: the graph has no output.");
  return recaptured(graph, [&](const Tensors& inputs) {
    Tensors outputs = replay_graph(graph.data(), inputs);
    const Rewriting made_by_pass(Node{.op = Op::sum}, "sum");
    outputs[0] = sum(outputs[0]);
    return outputs;
  });
}

absl::StatusOr<Graph> checkpoint_whole(const Graph& graph) {
  GraphData body = graph.data();
  body.transforms.clear();
  body.roles.clear();
  return recaptured(graph, [&](const Tensors& inputs) {
    const Rewriting made_by_pass(Node{.op = Op::checkpoint}, "checkpoint");
    return Trace::current().append(Op::checkpoint, inputs, {{"body", Graph(body)}});
  });
}

absl::StatusOr<Graph> factor_per_sample_and_warn(const Graph& graph) {
  PassReport report;
  Graph result = factor_per_sample(graph, report.warnings);
  add_to_report(report);
  return result;
}

absl::StatusOr<Graph> with_forward_laplacian(const Graph& graph) {
  return forward_laplacian(graph);
}

absl::StatusOr<Graph> vjp_forward(const Graph& graph, const GradOptions& options) {
  return value_or_throw(vjp(graph, options)).forward;
}

absl::StatusOr<Graph> vjp_backward(const Graph& graph, const GradOptions& options) {
  return value_or_throw(vjp(graph, options)).backward;
}

std::vector<std::string> texts_of(const std::vector<Word>& words) {
  std::vector<std::string> texts;
  for (const Word& word : words) texts.push_back(word.text);
  return texts;
}

template <absl::StatusOr<Graph> (*kTransform)(const Graph&)>
Pass::Function without_options(const PassOptions&) {
  return kTransform;
}

template <absl::StatusOr<Graph> (*kTransform)(const Graph&, const GradOptions&)>
Pass::Function derivative(const PassOptions& given) {
  const GradOptions options = {texts_of(given.list("wrt"))};
  return [options](const Graph& graph) { return kTransform(graph, options); };
}

Pass::Function configure_vmap(const PassOptions& given) {
  given.require("size", "vmap(size=4, axes={x: 0})");
  GraphVmapOptions options = {.size = given.integer(given.word("size").value()),
                              .share_keys = given.flag("share_keys").value_or(false)};
  for (const auto& [input, axis] : given.pairs("axes")) {
    options.axes[input.text] = given.integer(axis);
  }
  for (const auto& [output, axis] : given.pairs("out_axes")) {
    options.out_axes[output.text] = axis.text == "none" ? none : std::optional(given.integer(axis));
  }
  if (const auto size = given.word("chunk_size")) options.chunk_size = given.integer(*size);
  return [options](const Graph& graph) { return vmap(graph, options); };
}

Pass::Function configure_clipped_grad(const PassOptions& given) {
  constexpr const char* kExample = "clipped_grad(size=32, max_norm=1.0)";
  given.require("size", kExample);
  given.require("max_norm", kExample);
  GraphClipOptions options = {.size = given.integer(given.word("size").value()),
                              .max_norm = given.real(given.word("max_norm").value()),
                              .wrt = texts_of(given.list("wrt")),
                              .weights = given.word("weights").value_or(Word()).text,
                              .share_keys = given.flag("share_keys").value_or(false)};
  for (const auto& [input, axis] : given.pairs("axes"))
    options.axes[input.text] = given.integer(axis);
  for (const auto& [tree, max_norm] : given.pairs("groups"))
    options.groups[tree.text] = given.real(max_norm);
  if (const auto size = given.word("chunk_size")) options.chunk_size = given.integer(*size);
  return [options](const Graph& graph) { return clipped_grad(graph, options); };
}

Pass::Function configure_data_parallel(const PassOptions& given) {
  constexpr const char* kExample = "data_parallel(ranks=4, axes={x: 0})";
  given.require("ranks", kExample);
  given.require("axes", kExample);
  GraphDataParallelOptions options = {.ranks = given.integer(given.word("ranks").value()),
                                      .allow_gather = given.flag("allow_gather").value_or(true)};
  for (const auto& [input, axis] : given.pairs("axes")) {
    options.axes[input.text] = given.integer(axis);
  }
  for (const auto& [output, axis] : given.pairs("out_axes")) {
    options.out_axes[output.text] = axis.text == "none" ? none : std::optional(given.integer(axis));
  }
  return [options](const Graph& graph) { return data_parallel(graph, options); };
}

CastClass cast_class_named(const PassOptions& given, const Word& name) {
  return static_cast<CastClass>(
      given.choice(name, {kCastClassNames.begin(), kCastClassNames.end()}));
}

Pass::Function configure_autocast(const PassOptions& given) {
  return
      [options = autocast_options(given)](const Graph& graph) { return autocast(graph, options); };
}

Pass::Function configure_tap(const PassOptions& given) {
  given.require("at", "tap(at=[block3/attention])");
  return [places = texts_of(given.list("at"))](const Graph& graph) { return tap(graph, places); };
}

Pass::Function configure_extract(const PassOptions& given) {
  const ExtractOptions options = {.scope = given.word("scope").value_or(Word()).text,
                                  .from = texts_of(given.list("from")),
                                  .to = texts_of(given.list("to"))};
  return [options](const Graph& graph) { return extract(graph, options); };
}

Pass::Function configure_decompose(const PassOptions& given) {
  DecomposeOptions options;
  for (const Word& op : given.list("ops")) options.ops.push_back(given.op_name(op));
  return [options](const Graph& graph) { return plait::decompose(graph, options); };
}

}  // namespace

AutocastOptions autocast_options(const PassOptions& given) {
  AutocastOptions options = {
      .enabled = given.flag("enabled").value_or(true),
      .always_first = given.flag("always_first").value_or(false),
      .restore_output_types = given.flag("restore_output_types").value_or(false)};
  if (const auto dtype = given.word("dtype")) {
    options.dtype = given.choice(*dtype, {"f16", "bf16"}) == 0 ? f16 : bf16;
  }
  if (given.flag("lower_backward").value_or(false)) {
    options.policy = AutocastPolicy::lower_backward();
  }
  for (const auto& [op, cast_class] : given.pairs("policy")) {
    const std::string name = given.policy_key(op);
    options.policy.overrides[name] = cast_class_named(given, cast_class);
  }
  return options;
}

std::vector<OptionHelp> autocast_option_help() {
  return {{"dtype", "bf16", "The half type. Default: f16."},
          {"policy", "{tanh: float32}",
           "By op or \"scope:op\": lower, float32, float16, promote and so on."},
          {"lower_backward", "true", "Lowers the backward convolutions too."},
          {"enabled", "false", "Pins every node in its present types."},
          {"always_first", "true", "Fails if the graph holds an unpinned backward pass."},
          {"restore_output_types", "true", "Casts the outputs back to their present types."}};
}

std::vector<BuiltinPass> builtin_passes() {
  const std::vector<OptionHelp> wrt = {
      {"wrt", "[x, w]", "The inputs to differentiate by. Default: the first argument."}};
  const std::vector<OptionHelp> vmap_options = {
      {"size", "4", "The batch size. Required."},
      {"axes", "{x: 0}", "The mapped inputs and their batch axes. Default: all data."},
      {"out_axes", "{out: 1}", "The outputs' batch axes, or none. Default: 0."},
      {"chunk_size", "2", "Takes this many examples at a time. Default: all."},
      {"share_keys", "true", "Gives all examples the same random numbers."}};
  const std::vector<OptionHelp> clip_options = {
      vmap_options[0],
      {"max_norm", "1.0", "The bound for one example's gradient. Required."},
      wrt[0],
      vmap_options[1],
      {"groups", "{params.head: 0.5}", "Trees that are clipped by themselves, and their bounds."},
      {"weights", "mask", "A new input that multiplies each example before it is clipped."},
      vmap_options[3],
      vmap_options[4]};
  const std::vector<OptionHelp> data_parallel_options = {
      {"ranks", "4", "The number of processes. Required."},
      {"axes", "{x: 0}", "The sharded inputs and their batch axes. Required."},
      {"out_axes", "{out: 0}", "The sharded outputs' axes. Default: none."},
      {"allow_gather", "false", "Fails if an op needs all of a sharded value."}};
  return {
      {"grad", "Differentiates the first output. Gives grad.<input>, then the other outputs.", wrt,
       derivative<grad>},
      {"value_and_grad", "As grad, but gives all outputs and then the gradients.", wrt,
       derivative<value_and_grad>},
      {"jvp", "Adds the inputs tangent.<input> and the outputs tangent.<output>.", wrt,
       derivative<jvp>},
      {"vjp_forward", "The forward pass: gives the outputs, then residual.<n>.", wrt,
       derivative<vjp_forward>},
      {"vjp_backward",
       "The backward pass: from residual.<n> and cotangent.<output> to grad.<input>.", wrt,
       derivative<vjp_backward>},
      {"jacrev", "Gives jacobian.<output>.<input>, by reverse mode.", wrt, derivative<jacrev>},
      {"jacfwd", "Gives jacobian.<output>.<input>, by forward mode.", wrt, derivative<jacfwd>},
      {"hessian", "Gives hessian.<output>.<input>.<input>.", wrt, derivative<hessian>},
      {"vmap", "Maps the graph over a batch. Inputs that axes does not name are shared.",
       vmap_options, configure_vmap},
      {"clipped_grad", "Gives the sum of a batch's clipped gradients, the outputs, and grad_norm.",
       clip_options, configure_clipped_grad},
      {"data_parallel", "Gives one rank's part of a graph of the whole batch.",
       data_parallel_options, configure_data_parallel},
      {"sum",
       "Totals the first output, so that grad can follow vmap.",
       {},
       without_options<sum_first_output>},
      {"autocast", "Applies mixed precision.", autocast_option_help(), configure_autocast},
      {"checkpoint",
       "Makes a later backward pass compute the whole graph again.",
       {},
       without_options<checkpoint_whole>},
      {"decompose",
       "Replaces composite ops with the ops that define them.",
       {{"ops", "[gelu, softmax]", "Default: all. Your own ops are all called composite."}},
       configure_decompose},
      {"factor_per_sample",
       "Computes what reads per-sample gradients from their factors, and says where it does not.",
       {},
       without_options<factor_per_sample_and_warn>},
      {"forward_laplacian",
       "Takes second directional derivatives from their forward tangents alone.",
       {},
       without_options<with_forward_laplacian>},
      {"tap",
       "Marks values, whose derivatives a later pass then marks too.",
       {{"at", "[block3, x]", "Scopes, source lines or values. Required."}},
       configure_tap},
      {"expose_taps",
       "Adds the outputs tap.<name> and tap.grad.<name>.",
       {},
       without_options<expose_taps>},
      {"extract",
       "Keeps a part of the graph.",
       {{"scope", "block3", "The nodes in this scope."},
        {"from", "[x, 7]", "The nodes that depend on these values."},
        {"to", "[12]", "The nodes that these values need."}},
       configure_extract},
      {"simplify",
       "Merges equal nodes, applies algebra and drops dead nodes.",
       {},
       without_options<simplify>},
      {"remove_dead_code",
       "Drops the nodes that no output needs.",
       {},
       without_options<remove_dead_code>},
      {"merge_common_nodes",
       "Merges equal nodes, but not casts.",
       {},
       without_options<merge_common_nodes>},
      {"fold_constants",
       "Computes the nodes that read only constants.",
       {},
       without_options<fold_constants>},
  };
}

}  // namespace plait::internal
