#include "plait/trace/control_flow.h"

#include <string>

#include "plait/trace/matching_trees.h"
#include "plait/trace/subgraph.h"

namespace plait::internal {
namespace {

bool is_under_autocast() { return Trace::current().settings().mixed_types_promote; }

void check_is_bool_scalar(const char* what, const TensorType& type) {
  if (type == TensorType{boolean, {}}) return;
  Trace::current().fail_here(
      "the ", what, " must be a bool scalar, not ", to_string(type), ".\n",
      type.dtype == boolean ? "Reduce it with any or all, or decide for each element with vmap."
                            : "Compare it with something.");
}

Body checked_step(const FlatStep& step, const Leaves<Tensor>& initial) {
  return [&step, before = tree_type_of("the initial carry", initial)](const Tensors& inputs) {
    const StepResult result = call_users(step, inputs);
    check_same_tree(tree_type_of("the next carry", result.carry), before, is_under_autocast());
    return chained(result.carry.values, result.outputs.values);
  };
}

int64_t count_steps(const Call& call, const Leaves<Tensor>& sequences,
                    std::optional<int64_t> length) {
  if (length && *length < 0) call.fail("the length ", *length, " is negative.");
  std::string source = "the options";
  for (size_t i = 0; i < sequences.values.size(); ++i) {
    const TensorType& type = call.type_of(sequences.values[i]);
    const std::string leaf = absl::StrCat("'", sequences.paths[i], "' (", to_string(type), ")");
    if (type.rank() == 0) {
      call.fail(leaf, " has no axis to scan along.\nLet the step capture what all steps share.");
    }
    if (!length) source = leaf;
    if (length && *length != type.shape[0]) {
      call.fail("the lengths differ: ", to_string(Dim(*length)), " in ", source, " and ",
                to_string(Dim(type.shape[0])), " in ", leaf, ".");
    }
    length = type.shape[0];
  }
  if (!length) call.fail("there is no sequence, so the options must give a length.");
  return *length;
}

}  // namespace

Tensors cond_flat(const TensorArg& predicate, const FlatBranch& if_true,
                  const FlatBranch& if_false) {
  const Call call("cond", predicate);
  check_is_bool_scalar("predicate", predicate.type());
  TreeType first = {};
  return record_cond(
      predicate,
      [&] {
        const Leaves<Tensor> result = call_users(if_true);
        first = tree_type_of("the true branch", result);
        return result.values;
      },
      [&] {
        const Leaves<Tensor> result = call_users(if_false);
        check_same_tree(tree_type_of("the false branch", result), first, is_under_autocast());
        return result.values;
      });
}

Tensors scan_flat(const FlatStep& step, const Leaves<Tensor>& initial,
                  const Leaves<Tensor>& sequences, const ScanOptions& options,
                  std::source_location location) {
  const Call call("scan", location);
  const int64_t length = count_steps(call, sequences, options.length);
  return record_scan(checked_step(step, initial), initial.values, sequences.values, length,
                     options.reverse);
}

Tensors while_loop_flat(const FlatFunction& condition, const FlatStep& step,
                        const Leaves<Tensor>& initial, std::source_location location) {
  const Call call("while_loop", location);
  const auto checked_condition = [&](const Tensors& carries) {
    const Leaves<Tensor> verdict = call_users(condition, carries);
    const Types types = tree_type_of("the condition", verdict).types;
    if (types.size() != 1) call.fail("the condition must be one tensor, not ", types.size(), ".");
    check_is_bool_scalar("condition", types[0]);
    return verdict.values;
  };
  return record_while_loop(checked_condition, checked_step(step, initial), initial.values);
}

}  // namespace plait::internal
