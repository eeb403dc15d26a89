#include "plait/rewrite/batching/axis_options.h"

#include "absl/strings/str_join.h"
#include "plait/graph/core/name_trees.h"
#include "plait/graph/core/nearest_name.h"
#include "plait/trace/capture.h"
#include "plait/trace/replayer.h"
#include "plait/trace/trace.h"

namespace plait::internal {
namespace {

std::vector<Axis> axis_for_each(const std::vector<Axis>& axes, size_t count, Axis otherwise,
                                const char* option, const char* trees) {
  if (axes.size() == count) return axes;
  if (axes.size() > 1) {
    Trace::current().fail_here(option, " has ", axes.size(), " entries for ", count, " ", trees,
                               ". Give one for each, or a single one for all.");
  }
  std::vector<Axis> same_for_all(count, axes.empty() ? otherwise : axes[0]);
  return same_for_all;
}

}  // namespace

void check_keys(const char* transform, const std::vector<NamedValue>& values, const AxesByKey& axes,
                const char* kind) {
  const NameTrees trees(values);
  for (const auto& [key, axis] : axes) {
    if (!trees.covered_by(key).empty()) continue;
    const std::vector<std::string> names = names_of(values);
    fail(transform, ": the graph has no ", kind, " '", key, "'.",
         did_you_mean(key, with_tree_names(names)), " Its ", kind,
         "s are: ", names.empty() ? "none" : absl::StrJoin(names, ", "), ".");
  }
}

std::vector<Axis> axes_by_name(const std::vector<NamedValue>& values, const AxesByKey& axes,
                               Axis otherwise) {
  std::vector<Axis> result(values.size(), otherwise);
  const NameTrees trees(values);
  // A key sorts before the longer keys under it, which therefore overwrite it.
  for (const auto& [key, axis] : axes) {
    for (const size_t i : trees.covered_by(key)) result[i] = axis;
  }
  return result;
}

int64_t batch_axis(int64_t axis, const std::string& name, const TensorType& example) {
  const int64_t rank = example.rank() + 1;
  if (axis < -rank || axis >= rank) {
    Trace::current().fail_here("axis ", axis, " is out of range for '", name, "', which is ",
                               to_string(example), " in one example. Use ", -rank, " to ", rank - 1,
                               ".");
  }
  return axis < 0 ? axis + rank : axis;
}

AxesByKey data_axes(const GraphData& graph) {
  AxesByKey axes;
  for (const NamedValue& input : graph.inputs) {
    axes[input.name] = graph.role(input.name) == Role::data ? Axis(0) : std::nullopt;
  }
  return axes;
}

std::vector<Axis> argument_axes(const std::vector<Axis>& in_axes, size_t count, Axis otherwise) {
  return axis_for_each(in_axes, count, otherwise, "in_axes", "argument(s)");
}

AxesByKey result_axes(const std::vector<Axis>& out_axes, std::optional<size_t> elements,
                      Axis otherwise) {
  const std::vector<Axis> axes =
      axis_for_each(out_axes, elements.value_or(1), otherwise, "out_axes", "result(s)");
  if (!elements) return {{kResultName, axes[0]}};
  AxesByKey by_name;
  for (size_t i = 0; i < axes.size(); ++i) by_name[absl::StrCat(kResultName, ".", i)] = axes[i];
  return by_name;
}

}  // namespace plait::internal
