// Scans, searches, segment reductions, sampling and CTC.
#include <algorithm>
#include <initializer_list>
#include <string>

#include "absl/strings/str_join.h"
#include "plait/python/extension/bindings.h"
#include "plait/python/extension/op_binder.h"
#include "plait/trace/ops.h"

namespace plait::python {
namespace {

using namespace nb::literals;

// `names` are in the order of the enum.
template <class Enum>
Enum chosen(const char* what, const std::string& name, std::initializer_list<const char*> names) {
  const auto* found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) {
    internal::fail(what, " must be one of ", absl::StrJoin(names, ", "), ", not '", name, "'.");
  }
  return static_cast<Enum>(found - names.begin());
}

Combiner combiner_named(const std::string& name) {
  return chosen<Combiner>("the combiner", name, {"sum", "mean", "prod", "max", "min"});
}

template <ValuesAndIndices (*Run)(const TensorArg&, int64_t)>
std::pair<Tensor, Tensor> as_pair(const Tensor& x, int64_t axis) {
  const auto [values, indices] = Run(x, axis);
  return {values, indices};
}

}  // namespace

void bind_segment_ops(nb::module_& ops) {
  const OpBinder def(ops);
  def("cummax", as_pair<cummax>, "x"_a, "axis"_a);
  def("cummin", as_pair<cummin>, "x"_a, "axis"_a);
  def("logcumsumexp", logcumsumexp, "x"_a, "axis"_a);
  def(
      "searchsorted",
      +[](const Tensor& sorted, const Tensor& values, bool right) {
        return searchsorted(sorted, values, {.right = right});
      },
      "sorted"_a, "values"_a, "right"_a = false);
  def(
      "scatter_reduce",
      +[](const Tensor& x, int64_t axis, const Tensor& indices, const Tensor& updates,
          const std::string& combiner, bool include_self) {
        return scatter_reduce(x, axis, indices, updates, combiner_named(combiner),
                              {.include_self = include_self});
      },
      "x"_a, "axis"_a, "indices"_a, "updates"_a, "combiner"_a, "include_self"_a = true);
  def(
      "embedding_bag",
      +[](const Tensor& table, const Tensor& ids, const Tensor& offsets,
          const std::string& combiner, const std::optional<Tensor>& weights,
          std::optional<int64_t> padding_id) {
        return embedding_bag(
            table, ids, offsets,
            {.combiner = combiner_named(combiner), .weights = weights, .padding_id = padding_id});
      },
      "table"_a, "ids"_a, "offsets"_a, "combiner"_a = "mean", "weights"_a = nb::none(),
      "padding_id"_a = nb::none());
  def(
      "grid_sample",
      +[](const Tensor& x, const Tensor& grid, const std::string& interpolation,
          const std::string& outside, bool align_corners) {
        return grid_sample(
            x, grid,
            {.interpolation = chosen<Interpolation>("interpolation", interpolation,
                                                    {"linear", "nearest", "cubic"}),
             .outside = chosen<Outside>("outside", outside, {"zeros", "border", "reflection"}),
             .align_corners = align_corners});
      },
      "x"_a, "grid"_a, "interpolation"_a = "linear", "outside"_a = "zeros",
      "align_corners"_a = false);
  def(
      "ctc_loss",
      +[](const Tensor& scores, const Tensor& targets, const Tensor& input_lengths,
          const Tensor& target_lengths, int64_t blank) {
        return ctc_loss(scores, targets, input_lengths, target_lengths, {.blank = blank});
      },
      "log_probabilities"_a, "targets"_a, "input_lengths"_a, "target_lengths"_a, "blank"_a = 0);
}

}  // namespace plait::python
