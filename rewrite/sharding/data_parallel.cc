#include "plait/rewrite/sharding/data_parallel.h"

#include "plait/rewrite/batching/axis_options.h"
#include "plait/rewrite/sharding/partition.h"
#include "plait/rewrite/subgraphs/unused_work.h"
#include "plait/trace/replayer.h"

namespace plait {
namespace internal {
namespace {

constexpr int64_t kMaxRanks = int64_t{1} << 24;
constexpr const char* kWholeHint = "\nFor a value that all ranks hold whole, give no axis.";

void check_ranks(int64_t ranks) {
  if (ranks >= 1 && ranks <= kMaxRanks) return;
  Trace::current().fail_here("ranks must be from 1 to ", kMaxRanks, ", not ", ranks,
                             ". Give it the communicator's ranks().");
}

// `axis` counted from the start.
int64_t checked_axis(int64_t axis, const std::string& name, const TensorType& type) {
  if (axis < -type.rank() || axis >= type.rank()) {
    Trace::current().fail_here("axis ", axis, " is out of range for '", name, "' (",
                               to_string(type), ").", kWholeHint);
  }
  return axis < 0 ? axis + type.rank() : axis;
}

Placements placements_for(const GraphData& graph, const std::vector<NamedValue>& values,
                          const std::vector<Axis>& axes, int64_t ranks) {
  Placements placements(values.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const Axis& asked = axes[i];
    if (!asked) continue;
    const TensorType& type = graph.types[values[i].value];
    const int64_t axis = checked_axis(*asked, values[i].name, type);
    if (!exact_quotient(type.shape[axis], ranks)) {
      Trace::current().fail_here("axis ", axis, " of '", values[i].name, "' (", to_string(type),
                                 ") does not divide among ", ranks, " ranks.\nPad the batch, and ",
                                 "mask the padding out of the loss.");
    }
    placements[i] = Placement::sharded({axis});
  }
  return placements;
}

// `caller` is the line for errors, and for the collectives of the inputs and outputs.
Graph shard_graph(const GraphData& whole, const std::vector<Axis>& in_axes,
                  const std::vector<Axis>& out_axes, const Ranks& ranks, Provenance caller) {
  Trace trace(Trace::Kind::root);
  caller.made_by = kDataParallel;
  trace.origin() = Origin{.name = kDataParallel, .provenance = std::move(caller)};
  check_ranks(ranks.count);
  const GraphData graph = without_unused_work(whole);
  if (const Node* node = find_collective(graph)) {
    trace.fail_here("the function has a collective already: ", location_prefix(node->provenance),
                    info(node->op).name, ".\nWrite it for the whole batch, as for one process.");
  }
  PlacedValues inputs;
  for (const Placement& placement : placements_for(graph, graph.inputs, in_axes, ranks.count)) {
    const auto& [name, value] = graph.inputs[inputs.size()];
    TensorType type = graph.types[value];
    if (placement.is_sharded()) type.shape = local_shape(type.shape, placement.cut, ranks);
    inputs.push_back({trace.add_input(name, type), placement});
  }
  for (Placed& input : inputs) {
    if (!input.placement.is_whole()) continue;
    input.tensor = record(Op::replicated, {input.tensor}, {{"ranks", ranks.count}});
  }
  const PlacedValues outputs =
      partition(graph, inputs, ranks, placements_for(graph, graph.outputs, out_axes, ranks.count));
  GraphData part = without_unused_work(trace.finish(tensors_of(outputs), names_of(graph.outputs)));
  part.inherit_from(whole);
  part.transforms.emplace_back(kDataParallel);
  return finish_pass(std::move(part), kDataParallel);
}

}  // namespace

Tensors call_data_parallel(const FlatFunction& fn, const DataParallelCall& call) {
  const Call user(kDataParallel, call.location);
  const TransformCall transform = {kDataParallel, call.location};
  const Ranks ranks = {call.options.ranks, call.options.allow_gather};
  check_ranks(ranks.count);
  const std::vector<size_t>& starts = call.arguments.starts;
  std::vector<Axis> in_axes;
  size_t position = 0;
  for (const Axis& axis : argument_axes(call.options.in_axes, starts.size() - 1, none)) {
    in_axes.resize(starts[++position], axis);
  }
  if (!any_set(presence_of(in_axes))) {
    user.fail("no tensor is sharded, so there is no batch. Give an argument an axis in in_axes.");
  }
  std::vector<NamedType> whole = argument_types(transform, call.arguments);
  for (size_t i = 0; i < whole.size(); ++i) {
    auto& [name, type] = whole[i];
    const Axis& axis = in_axes[i];
    if (!axis) continue;
    check_graph_shape(joined(type.shape, {ranks.count}));
    int64_t& size = type.shape[checked_axis(*axis, name, type)];
    size = Dim(size) * ranks.count;
  }
  const AxesByKey out_axes = result_axes(call.options.out_axes, call.result_elements, none);
  const InnerGraph inner = capture_inner(transform, Nesting::nested, fn, whole);
  const GraphData& graph = inner.graph.data();
  const Provenance caller = {.file = call.location.file_name(),
                             .line = static_cast<int32_t>(call.location.line())};
  return replay_inner(
      transform,
      shard_graph(graph, in_axes, axes_by_name(graph.outputs, out_axes, none), ranks, caller),
      call.arguments.leaves.values, inner.closures);
}

}  // namespace internal

absl::StatusOr<Graph> data_parallel(const Graph& graph, const GraphDataParallelOptions& options) {
  return internal::guarded([&] {
    const internal::GraphData& whole = graph.data();
    if (options.axes.empty()) {
      internal::fail("data_parallel: no input is sharded. Give one an axis.");
    }
    const internal::AxesByKey axes(options.axes.begin(), options.axes.end());
    internal::check_keys(internal::kDataParallel, whole.inputs, axes, "input");
    internal::check_keys(internal::kDataParallel, whole.outputs, options.out_axes, "output");
    return internal::as_replayed(
        internal::shard_graph(whole, internal::axes_by_name(whole.inputs, axes, none),
                              internal::axes_by_name(whole.outputs, options.out_axes, none),
                              {options.ranks, options.allow_gather}, {}),
        internal::kDataParallel);
  });
}

}  // namespace plait
