#include "plait/rewrite/per_sample/clipped_grad.h"

#include <algorithm>
#include <set>

#include "plait/graph/core/name_trees.h"
#include "plait/rewrite/autodiff/differentiated_inputs.h"
#include "plait/rewrite/batching/axis_options.h"
#include "plait/rewrite/batching/vmap.h"
#include "plait/rewrite/training/clipping.h"
#include "plait/trace/ops.h"
#include "plait/trace/replayer.h"
#include "plait/trace/subgraph.h"

namespace plait {
namespace internal {
namespace {

constexpr const char* kName = "clipped_grad";

std::string argument_of(const std::string& input) { return input.substr(0, input.find('.')); }

std::vector<Axis> input_axes(const GraphData& graph, const std::vector<size_t>& wrt,
                             const GraphClipOptions& options) {
  AxesByKey axes(options.axes.begin(), options.axes.end());
  if (axes.empty()) {
    std::vector<std::string> shared = options.shared;
    for (const size_t input : wrt) shared.push_back(argument_of(graph.inputs[input].name));
    axes = data_axes(graph);
    const NameTrees trees(graph.inputs);
    for (const std::string& tree : std::set(shared.begin(), shared.end())) {
      for (const size_t input : trees.covered_by(tree)) axes[graph.inputs[input].name] = none;
    }
  }
  check_keys(kName, graph.inputs, axes, "input");
  std::vector<Axis> by_input = axes_by_name(graph.inputs, axes, none);
  for (const size_t input : wrt) {
    if (!by_input[input]) continue;
    fail(kName, ": all examples must share what is differentiated, but `axes` maps ",
         graph.inputs[input].name, ".");
  }
  if (!any_set(presence_of(by_input))) fail(kName, ": no input is mapped. Give one an axis.");
  return by_input;
}

// One example at a time it would be another model, and its running statistics would have no bound.
void refuse_batch_statistics(const GraphData& graph) {
  for_each_node(graph, [](const Node& node) {
    if (node.op != Op::batch_norm) return;
    fail(location_prefix(node.provenance), kName,
         ": a batch norm in training mixes the examples of a batch, so none has a gradient of its "
         "own.\nUse a group norm, or keep this layer in evaluation mode.");
  });
}

struct Group {
  double max_norm;
  std::vector<size_t> gradients = {};
};

std::vector<Group> groups_of(const GraphData& graph, const std::vector<size_t>& wrt,
                             const GraphClipOptions& options) {
  std::vector<Group> groups = {{options.max_norm}};
  AxesByKey numbers;
  for (const auto& [tree, max_norm] : options.groups) {
    numbers[tree] = std::ssize(groups);
    groups.push_back({max_norm});
  }
  std::vector<NamedValue> parameters;
  for (const size_t input : wrt) parameters.push_back(graph.inputs[input]);
  check_keys(kName, parameters, numbers, "differentiated input");
  const std::vector<Axis> chosen = axes_by_name(parameters, numbers, 0);
  for (size_t i = 0; i < chosen.size(); ++i) groups[*chosen[i]].gradients.push_back(i);
  std::erase_if(groups, [](const Group& group) { return group.gradients.empty(); });
  return groups;
}

// Records the clipped gradient of some examples. All mapped inputs have them on axis 0.
class BatchClipper {
 public:
  BatchClipper(const Graph& graph, const GraphClipOptions& options, const std::vector<size_t>& wrt,
               Flags is_mapped)
      : joint_(value_or_throw(value_and_grad(graph, {options.wrt}))),
        groups_(groups_of(graph.data(), wrt, options)),
        is_mapped_(std::move(is_mapped)),
        count_(wrt.size()) {}

  const Graph& joint() const { return joint_; }

  // Any weights are a last input. It gives the sums, and then results for each example.
  Tensors whole(const Tensors& inputs, int64_t size) const {
    const std::vector<NamedValue>& names = joint_.data().inputs;
    GraphVmapOptions batch = {.size = size, .share_keys = true};
    for (size_t i = 0; i < names.size(); ++i) {
      if (is_mapped_[i]) batch.axes[names[i].name] = 0;
    }
    Cursor<Tensor> given(inputs);
    Cursor<Tensor> results(
        replay_graph(value_or_throw(vmap(joint_, batch)).data(), given.next(names.size())));
    const Tensors own = results.next(joint_.outputs().size() - count_);
    const Tensors gradients = results.rest();
    const Tensors weights = given.rest();
    Tensors sums(count_);
    std::optional<Tensor> norms;
    for (const auto& [max_norm, members] : groups_) {
      Tensors marked;
      for (const size_t i : members)
        marked.push_back(record(Op::per_sample_gradient, {gradients[i]}));
      const auto [clipped, norm] = clip_and_sum_flat(
          marked, max_norm, {}, weights.empty() ? std::nullopt : std::optional(weights[0]));
      for (size_t i = 0; i < members.size(); ++i) sums[members[i]] = clipped[i];
      norms = norms ? hypot(*norms, norm) : norm;
    }
    return chained(sums, own, Tensors{norms.value()});
  }

  // The examples that fill no chunk go first, and start the sums.
  Tensors in_chunks(const Tensors& inputs, int64_t size, int64_t chunk) const {
    const int64_t first = Dim(size) % chunk;
    const Dim chunks = Dim(size) / chunk;
    Tensors start = inputs;
    Tensors sequences;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!is_mapped_[i]) continue;
      start[i] = slice(inputs[i], 0, 0, first);
      const Shape example = tail(inputs[i].shape(), inputs[i].rank() - 1);
      sequences.push_back(
          reshape(slice(inputs[i], 0, first, size), joined({chunks, chunk}, example)));
    }
    Tensors results = whole(start, first);
    const auto step = [&](const Tensors& state) {
      Tensors own = inputs;
      for (size_t i = 0, next = count_; i < own.size(); ++i) {
        if (is_mapped_[i]) own[i] = state[next++];
      }
      Tensors added = whole(own, chunk);
      for (size_t i = 0; i < count_; ++i) added[i] += state[i];
      return added;
    };
    const Tensors rest =
        record_scan(step, Cursor(results).next(count_), sequences, chunks, /*reverse=*/false);
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = i < count_ ? rest[i] : concat({results[i], flatten(rest[i], 0, 1)});
    return results;
  }

 private:
  Graph joint_;
  std::vector<Group> groups_;
  Flags is_mapped_;
  size_t count_;  // of the gradients
};

// With the batch on axis 0 of those that are mapped, which then include the keys and the weights.
Tensors add_batch_inputs(const GraphData& graph, const GraphClipOptions& options,
                         const std::vector<Axis>& axes, Flags& is_mapped) {
  Trace& trace = Trace::current();
  Tensors inputs;
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto& [name, value] = graph.inputs[i];
    TensorType type = graph.types[value];
    if (const Axis axis = axes[i]) {
      type.shape = inserted(type.shape, batch_axis(*axis, name, type), options.size);
    }
    inputs.push_back(trace.add_input(name, type));
    const bool splits = !axes[i] && !options.share_keys && graph.role(name) == Role::key;
    if (axes[i]) inputs[i] = move_axis(inputs[i], *axes[i], 0);
    if (splits) inputs[i] = move_axis(split_keys(inputs[i], options.size), -2, 0);
    is_mapped.push_back(axes[i] || splits);
  }
  if (options.weights.empty()) return inputs;
  if (!NameTrees(graph.inputs).covered_by(options.weights).empty()) {
    trace.fail_here("the graph has an input '", options.weights,
                    "' already. Give the weights a new name.");
  }
  is_mapped.push_back(true);
  return chained(inputs, Tensors{trace.add_input(options.weights, {f32, {options.size}})});
}

}  // namespace

Graph clipped_graph(const Graph& graph, const GraphClipOptions& options, const Provenance& caller) {
  const GraphData& data = graph.data();
  if (options.size < 0) fail(kName, ": the batch size ", options.size, " is negative.");
  if (options.chunk_size.value_or(1) < 1)
    fail(kName, ": chunk_size must be at least 1, not ", *options.chunk_size, ".");
  refuse_batch_statistics(data);
  const std::vector<size_t> wrt = chosen_inputs(kName, data, {options.wrt});
  const std::vector<Axis> axes = input_axes(data, wrt, options);

  Trace trace(Trace::Kind::root);
  trace.origin() = Origin{.name = kName, .provenance = {caller.file, caller.line, "", kName}};
  Flags is_mapped;
  const Tensors inputs = add_batch_inputs(data, options, axes, is_mapped);
  const BatchClipper clipper(graph, options, wrt, is_mapped);
  const int64_t chunk = options.chunk_size.value_or(options.size);
  const Tensors outputs = !surely_at_most(options.size, chunk)
                              ? clipper.in_chunks(inputs, options.size, chunk)
                              : clipper.whole(inputs, options.size);

  std::vector<std::string> names = names_of(clipper.joint().data().outputs);
  std::ranges::rotate(names, names.begin() + std::ssize(data.outputs));
  names.push_back(UniqueNames(names).claim("grad_norm"));
  GraphData result = without_dead_nodes(trace.finish(outputs, names));
  result.inherit_from(data);
  result.transforms.emplace_back(kName);
  return finish_pass(std::move(result), kName);
}

Tensors clipped_grad_flat(std::source_location location, const FlatFunction& fn,
                          const FlatArguments& arguments, const ClipOptions& options) {
  const TransformCall transform = {kName, location};
  const Call user(kName, location);
  const std::string params = argument_name(0);
  GraphClipOptions of_graph = {
      .max_norm = options.max_norm, .wrt = {params}, .chunk_size = options.chunk_size};
  for (const auto& [path, max_norm] : options.groups)
    of_graph.groups[absl::StrCat(params, ".", path)] = max_norm;
  std::vector<NamedType> example = argument_types(transform, arguments);
  for (size_t i = arguments.starts[1]; i < example.size(); ++i) {
    auto& [name, type] = example[i];
    if (type.rank() == 0 || (!of_graph.axes.empty() && type.shape[0] != of_graph.size)) {
      user.fail("'", name, "' is ", to_string(type),
                ", but all arguments after the first need the same batch on axis 0.");
    }
    of_graph.size = type.shape[0];
    of_graph.axes[name] = 0;
    type.shape.erase(type.shape.begin());
  }
  if (of_graph.axes.empty()) user.fail("the function takes no batch after its parameters.");
  InnerGraph inner = capture_inner(transform, Nesting::derivative, fn, example);
  if (const std::optional<Tensor>& weights = options.weights) {
    if (user.type_of(*weights).shape != Shape{of_graph.size}) {
      user.fail("the weights are ", to_string(weights->type()), ", but there are ",
                to_string(Dim(of_graph.size)), " examples.");
    }
    of_graph.weights = "weights";
    inner.closures.push_back(Trace::current().cast_if_needed(*weights, f32, kRuleCast));
  }
  return replay_inner(
      transform, clipped_graph(inner.graph, of_graph, Trace::current().origin().value().provenance),
      arguments.leaves.values, inner.closures);
}

}  // namespace internal

absl::StatusOr<Graph> clipped_grad(const Graph& graph, const GraphClipOptions& options) {
  return internal::guarded([&] { return internal::clipped_graph(graph, options, {}); });
}

}  // namespace plait
