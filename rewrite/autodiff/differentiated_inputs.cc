#include "plait/rewrite/autodiff/differentiated_inputs.h"

#include "absl/strings/str_join.h"
#include "plait/graph/core/name_trees.h"
#include "plait/graph/core/nearest_name.h"
#include "plait/trace/replayer.h"
#include "plait/trace/trace.h"

namespace plait::internal {
namespace {

std::string not_a_float(const std::string& name, const TensorType& type) {
  return absl::StrCat("cannot differentiate by '", name, "', which is ", to_string(type),
                      ". Only floats have gradients.\n");
}

}  // namespace

std::vector<size_t> chosen_inputs(const char* transform, const GraphData& graph,
                                  const GradOptions& options) {
  if (graph.inputs.empty()) fail(transform, ": the graph has no inputs to differentiate by.");
  std::vector<std::string> roots = options.wrt;
  if (roots.empty()) {
    const std::string& first = graph.inputs[0].name;
    roots.push_back(first.substr(0, first.find('.')));
  }
  std::vector<size_t> chosen;
  const NameTrees trees(graph.inputs);
  for (const std::string& root : roots) {
    const std::vector<size_t> covered = trees.covered_by(root);
    if (covered.empty()) {
      const std::vector<std::string> names = names_of(graph.inputs);
      fail(transform, ": the graph has no input '", root, "'.",
           did_you_mean(root, with_tree_names(names)),
           " Its inputs are: ", absl::StrJoin(names, ", "), ".");
    }
    const size_t count_before = chosen.size();
    for (const size_t i : covered) {
      const auto& [name, value] = graph.inputs[i];
      const bool is_named = name == root && !options.wrt.empty();
      if (graph.role(name) == Role::frozen && !is_named) continue;
      if (!is_float(graph.types[value].dtype)) {
        fail(transform, ": ", not_a_float(name, graph.types[value]), "Name float inputs in wrt.");
      }
      chosen.push_back(i);
    }
    if (chosen.size() == count_before) {
      fail(transform, ": '", root, "' holds only frozen inputs, such as buffers and parameters ",
           "that do not require grad. To differentiate by one anyway, name it in full, as in '",
           graph.inputs[covered[0]].name, "'.");
    }
  }
  return chosen;
}

std::vector<size_t> chosen_inputs(const TransformCall& call, const FlatArguments& arguments,
                                  const std::vector<size_t>& chosen_arguments) {
  const Call user(call.name, call.location);
  std::vector<size_t> chosen;
  for (const size_t argument : chosen_arguments) {
    for (size_t i = arguments.starts.at(argument); i < arguments.starts.at(argument + 1); ++i) {
      const TensorType& type = user.type_of(arguments.leaves.values[i]);
      if (!is_float(type.dtype)) {
        user.fail(not_a_float(arguments.leaves.paths[i], type), "Cast it, or choose the arguments ",
                  "by position, as in ", call.name, "<1>.");
      }
      chosen.push_back(i);
    }
  }
  return chosen;
}

std::string UniqueNames::claim(const std::string& wanted) {
  std::string name = wanted;
  for (int suffix = 2; !taken_.insert(name).second; ++suffix) {
    name = absl::StrCat(wanted, "_", suffix);
  }
  return name;
}

}  // namespace plait::internal
