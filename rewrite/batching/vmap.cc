#include "plait/rewrite/batching/vmap.h"

#include <algorithm>

#include "plait/rewrite/batching/axis_options.h"
#include "plait/rewrite/batching/batch_replay.h"
#include "plait/rewrite/batching/vmap_rules.h"
#include "plait/trace/ops/random.h"
#include "plait/trace/ops/shape.h"
#include "plait/trace/replayer.h"
#include "plait/trace/trace.h"

namespace plait {
namespace internal {
namespace {

// The batch's size, and its axis in each input and output of a graph.
struct BatchLayout {
  int64_t size = 0;
  std::vector<Axis> inputs;
  std::vector<Axis> outputs;
  std::optional<int64_t> chunk_size = std::nullopt;
  bool splits_keys = false;
};

Tensors add_batch_inputs(const GraphData& graph, const BatchLayout& layout) {
  Tensors inputs;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const auto& [name, value] = graph.inputs[i];
    TensorType type = graph.types[value];
    if (const Axis axis = layout.inputs[i]) {
      type.shape = inserted(type.shape, batch_axis(*axis, name, type), layout.size);
    }
    inputs.push_back(Trace::current().add_input(name, type));
  }
  return inputs;
}

// The outputs, each with the batch where `layout` wants it.
Tensors placed_outputs(const GraphData& graph, const Batch& outputs, const BatchLayout& layout) {
  Tensors placed = outputs.tensors;
  for (size_t i = 0; i < placed.size(); ++i) {
    const auto& [name, value] = graph.outputs[i];
    if (const Axis axis = layout.outputs[i]) {
      const int64_t position = batch_axis(*axis, name, graph.types[value]);
      if (!outputs.is_mapped[i]) placed[i] = repeated(placed[i], layout.size);
      placed[i] = move_axis(placed[i], 0, position);
    } else if (outputs.is_mapped[i]) {
      Trace::current().fail_here("out_axes has none for '", name, "', but this ",
                                 to_string(graph.types[value]),
                                 " depends on a mapped input. Give it an axis.");
    }
  }
  return placed;
}

// `caller` is the line for errors, and for the views that move the batch in inputs and outputs.
Graph map_graph(const GraphData& graph, const BatchLayout& layout, Provenance caller) {
  Trace trace(Trace::Kind::root);
  caller.made_by = kVmap;
  trace.origin() = Origin{.name = kVmap, .provenance = std::move(caller)};
  const std::optional<int64_t>& chunk_size = layout.chunk_size;
  if (chunk_size && *chunk_size < 1) {
    trace.fail_here("chunk_size must be at least 1, not ", *chunk_size, ".");
  }
  Batch inputs = {add_batch_inputs(graph, layout), presence_of(layout.inputs), layout.size};
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    Tensor& input = inputs.tensors[i];
    if (const Axis axis = layout.inputs[i]) {
      input = move_axis(input, *axis, 0);
    } else if (layout.splits_keys && graph.role(graph.inputs[i].name) == Role::key) {
      input = move_axis(split_keys(input, layout.size), -2, 0);
      inputs.is_mapped[i] = true;
    }
  }
  const Tensors outputs = placed_outputs(
      graph, replay_in_chunks(graph, inputs, chunk_size.value_or(layout.size)), layout);
  GraphData batched = trace.finish(outputs, names_of(graph.outputs));
  batched.inherit_from(graph);
  batched.transforms.emplace_back(kVmap);
  return finish_pass(std::move(batched), kVmap);
}

// What a call's arguments say about the batch, and about one example of it.
struct BatchArguments {
  std::vector<NamedType> example;
  BatchLayout layout;
};

BatchArguments split_off_batch(const Call& call, const VmapCall& given) {
  constexpr const char* kHint = "\nTo share an argument between examples, give it none in in_axes.";
  const auto& [leaves, starts] = given.arguments;
  const std::vector<Axis> axes = argument_axes(given.options.in_axes, starts.size() - 1, 0);
  BatchArguments result;
  for (size_t position = 0; position < axes.size(); ++position) {
    result.layout.inputs.resize(starts[position + 1], axes[position]);
  }
  std::string first_mapped;
  for (size_t i = 0; i < leaves.values.size(); ++i) {
    result.example.push_back({leaves.paths[i], call.type_of(leaves.values[i])});
    const Axis asked = result.layout.inputs[i];
    if (!asked) continue;
    TensorType& type = result.example.back().type;
    const std::string leaf = absl::StrCat("'", leaves.paths[i], "' (", to_string(type), ")");
    if (*asked < -type.rank() || *asked >= type.rank()) {
      call.fail("axis ", *asked, " is out of range for ", leaf, ".", kHint);
    }
    const int64_t axis = call.axis(*asked, leaves.values[i]);
    const std::string mapped =
        absl::StrCat(to_string(Dim(type.shape[axis])), " on axis ", axis, " of ", leaf);
    if (first_mapped.empty()) {
      first_mapped = mapped;
      result.layout.size = type.shape[axis];
    } else if (type.shape[axis] != result.layout.size) {
      call.fail("the batch sizes differ: ", first_mapped, " and ", mapped, ".", kHint);
    }
    type.shape = without(type.shape, {axis});
  }
  if (first_mapped.empty()) {
    call.fail("no tensor is mapped, so there is no batch. Give an argument an axis in in_axes.");
  }
  return result;
}

}  // namespace

Tensors call_vmapped(const FlatFunction& fn, const VmapCall& call) {
  const Call in_outer_trace(kVmap, call.location);
  const TransformCall transform = {kVmap, call.location};
  auto [example_types, layout] = split_off_batch(in_outer_trace, call);
  const AxesByKey out_axes = result_axes(call.options.out_axes, call.result_elements, 0);
  const InnerGraph inner = capture_inner(transform, Nesting::nested, fn, example_types);
  const GraphData& example = inner.graph.data();
  layout.inputs.resize(example.inputs.size(), none);  // closures are shared
  layout.outputs = axes_by_name(example.outputs, out_axes, 0);
  layout.chunk_size = call.options.chunk_size;
  const Provenance caller = {.file = call.location.file_name(),
                             .line = static_cast<int32_t>(call.location.line())};
  return replay_inner(transform, map_graph(example, layout, caller), call.arguments.leaves.values,
                      inner.closures);
}

}  // namespace internal

absl::StatusOr<Graph> vmap(const Graph& graph, const GraphVmapOptions& options) {
  return internal::guarded([&] {
    const internal::GraphData& example = graph.data();
    if (options.size < 0) internal::fail("vmap: the batch size ", options.size, " is negative.");
    const internal::AxesByKey axes =
        options.axes.empty() ? internal::data_axes(example)
                             : internal::AxesByKey(options.axes.begin(), options.axes.end());
    internal::check_keys(internal::kVmap, example.inputs, axes, "input");
    internal::check_keys(internal::kVmap, example.outputs, options.out_axes, "output");
    const internal::BatchLayout layout = {
        .size = options.size,
        .inputs = internal::axes_by_name(example.inputs, axes, none),
        .outputs = internal::axes_by_name(example.outputs, options.out_axes, 0),
        .chunk_size = options.chunk_size,
        .splits_keys = !options.share_keys};
    if (!internal::any_set(internal::presence_of(layout.inputs))) {
      internal::fail("vmap: no input is mapped. Give one an axis.");
    }
    return internal::as_replayed(internal::map_graph(example, layout, {}), internal::kVmap);
  });
}

}  // namespace plait
