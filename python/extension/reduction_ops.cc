// Reductions, sorting and losses.
#include "plait/python/extension/bindings.h"
#include "plait/python/extension/op_binder.h"
#include "plait/trace/ops.h"

namespace plait::python {
namespace {

using namespace nb::literals;
using Axes = const std::optional<IntList>&;

// No axes in Python means all of them.
IntList or_all(Axes axes, const Tensor& x) {
  if (axes) return *axes;
  std::vector<int64_t> every;
  for (int64_t axis = 0; axis < x.rank(); ++axis) every.push_back(axis);
  return every;
}

template <Tensor (*Reduce)(const TensorArg&, const IntList&, bool)>
void bind_reduction(const OpBinder& def, const char* name) {
  def(
      name,
      +[](const Tensor& x, Axes axes, bool keep_axes) {
        return Reduce(x, or_all(axes, x), keep_axes);
      },
      "x"_a, "axes"_a = nb::none(), "keep_axes"_a = false);
}

template <Tensor (*Spread)(const TensorArg&, const IntList&, const VarianceOptions&)>
void bind_spread(const OpBinder& def, const char* name) {
  def(
      name,
      +[](const Tensor& x, Axes axes, int64_t correction, bool keep_axes) {
        return Spread(x, or_all(axes, x), {.correction = correction, .keep_axes = keep_axes});
      },
      "x"_a, "axes"_a = nb::none(), "correction"_a = 1, "keep_axes"_a = false);
}

template <Tensor (*Overall)(const TensorArg&), Tensor (*Along)(const TensorArg&, int64_t, bool)>
void bind_search(const OpBinder& def, const char* name) {
  def(
      name,
      +[](const Tensor& x, std::optional<int64_t> axis, bool keep_axis) {
        if (axis) return Along(x, *axis, keep_axis);
        return keep_axis ? reshape(Overall(x), Shape(x.rank(), 1)) : Overall(x);
      },
      "x"_a, "axis"_a = nb::none(), "keep_axis"_a = false);
}

std::pair<Tensor, Tensor> as_pair(const ValuesAndIndices& both) {
  return {both.values, both.indices};
}

template <ValuesAndIndices (*Find)(const TensorArg&, int64_t, bool)>
void bind_extreme(const OpBinder& def, const char* name) {
  def(
      name,
      +[](const Tensor& x, int64_t axis, bool keep_axis) {
        return as_pair(Find(x, axis, keep_axis));
      },
      "x"_a, "axis"_a, "keep_axis"_a = false);
}

void bind_ordering(const OpBinder& def) {
  bind_search<argmax, argmax>(def, "argmax");
  bind_search<argmin, argmin>(def, "argmin");
  bind_extreme<max_with_index>(def, "max_with_index");
  bind_extreme<min_with_index>(def, "min_with_index");
  def(
      "sort",
      +[](const Tensor& x, int64_t axis, bool descending) {
        return as_pair(sort(x, {.axis = axis, .descending = descending}));
      },
      "x"_a, "axis"_a = -1, "descending"_a = false);
  def(
      "argsort",
      +[](const Tensor& x, int64_t axis, bool descending) {
        return argsort(x, {.axis = axis, .descending = descending});
      },
      "x"_a, "axis"_a = -1, "descending"_a = false);
  def(
      "top_k",
      +[](const Tensor& x, const Size& k, int64_t axis, bool largest) {
        return as_pair(top_k(x, code_of(k), {.axis = axis, .largest = largest}));
      },
      "x"_a, "k"_a, "axis"_a = -1, "largest"_a = true);
}

void bind_vectors(const OpBinder& def) {
  def(
      "vector_norm",
      +[](const Tensor& x, double order, Axes axes, bool keep_axes) {
        return vector_norm(x, order, or_all(axes, x), keep_axes);
      },
      "x"_a, "order"_a, "axes"_a = nb::none(), "keep_axes"_a = false);
  def(
      "normalize",
      +[](const Tensor& x, int64_t axis, double order, double epsilon) {
        return normalize(x, {.axis = axis, .order = order, .epsilon = epsilon});
      },
      "x"_a, "axis"_a = -1, "order"_a = 2.0, "epsilon"_a = 1e-12);
  def(
      "cosine_similarity",
      +[](const Tensor& a, const Tensor& b, int64_t axis, double epsilon) {
        return cosine_similarity(a, b, {.axis = axis, .epsilon = epsilon});
      },
      "a"_a, "b"_a, "axis"_a = -1, "epsilon"_a = 1e-8);
  def("dot", dot, "a"_a, "b"_a);
  def("outer", outer, "a"_a, "b"_a);
}

template <Tensor (*Loss)(const TensorArg&, const Tensor&, const CrossEntropyOptions&)>
void bind_class_loss(const OpBinder& def, const char* name, const char* scores_name) {
  def(
      name,
      +[](const Tensor& scores, const Tensor& labels, Reduction reduction, int64_t class_axis,
          std::optional<int64_t> ignore_label) {
        return Loss(
            scores, labels,
            {.reduction = reduction, .class_axis = class_axis, .ignore_label = ignore_label});
      },
      nb::arg(scores_name), "labels"_a, "reduction"_a = "mean", "class_axis"_a = -1,
      "ignore_label"_a = nb::none());
}

void bind_losses(const OpBinder& def) {
  bind_class_loss<cross_entropy>(def, "cross_entropy", "logits");
  bind_class_loss<nll_loss>(def, "nll_loss", "log_probabilities");
  def("mse_loss", mse_loss, "prediction"_a, "target"_a, "reduction"_a = "mean");
  def("l1_loss", l1_loss, "prediction"_a, "target"_a, "reduction"_a = "mean");
  def("huber_loss", huber_loss, "prediction"_a, "target"_a, "reduction"_a = "mean",
      "delta"_a = 1.0);
  def("binary_cross_entropy_with_logits", binary_cross_entropy_with_logits, "logits"_a, "target"_a,
      "reduction"_a = "mean");
}

}  // namespace

void bind_reduction_ops(nb::module_& ops) {
  const OpBinder def(ops);
  bind_reduction<sum>(def, "sum");
  bind_reduction<prod>(def, "prod");
  bind_reduction<mean>(def, "mean");
  bind_reduction<amax>(def, "amax");
  bind_reduction<amin>(def, "amin");
  bind_reduction<norm2>(def, "norm2");
  bind_reduction<logsumexp>(def, "logsumexp");
  bind_reduction<any>(def, "any");
  bind_reduction<all>(def, "all");
  bind_spread<variance>(def, "variance");
  bind_spread<standard_deviation>(def, "standard_deviation");
  def("cumsum", cumsum, "x"_a, "axis"_a);
  def("cumprod", cumprod, "x"_a, "axis"_a);
  bind_ordering(def);
  bind_vectors(def);
  bind_losses(def);
}

}  // namespace plait::python
