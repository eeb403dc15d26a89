// Ops that move and pick elements.
#include "plait/python/extension/bindings.h"
#include "plait/python/extension/op_binder.h"
#include "plait/trace/ops.h"

namespace plait::python {
namespace {

using namespace nb::literals;
using Parts = const std::vector<Tensor>&;

template <auto Function>
Tensor with_size(const Tensor& x, const Size& size) {
  return Function(x, code_of(size));
}

template <auto Function>
Tensor with_size_and_axis(const Tensor& x, const Size& size, int64_t axis) {
  return Function(x, code_of(size), axis);
}

void bind_rearrangements(const OpBinder& def) {
  def(
      "split",
      +[](const Tensor& x, const Sizes& sizes, int64_t axis) {
        return split(x, shape_of(sizes), axis);
      },
      "x"_a, "sizes"_a, "axis"_a = 0);
  def("chunk", chunk, "x"_a, "count"_a, "axis"_a = 0);
  def(
      "tile", +[](const Tensor& x, const Sizes& counts) { return tile(x, shape_of(counts)); },
      "x"_a, "counts"_a);
  def("repeat_interleave", with_size_and_axis<repeat_interleave>, "x"_a, "count"_a, "axis"_a);
  def("roll", with_size_and_axis<roll>, "x"_a, "shift"_a, "axis"_a);
}

void bind_indexing(const OpBinder& def) {
  def("gather", gather, "x"_a, "axis"_a, "indices"_a);
  def("take", take, "x"_a, "axis"_a, "indices"_a);
  def("scatter", scatter, "x"_a, "axis"_a, "indices"_a, "updates"_a);
  def("scatter_add", scatter_add, "x"_a, "axis"_a, "indices"_a, "updates"_a);
  def("index_add", index_add, "x"_a, "axis"_a, "indices"_a, "updates"_a);
  def(
      "embedding",
      +[](const Tensor& table, const Tensor& ids, std::optional<int64_t> padding_id) {
        return embedding(table, ids, {.padding_id = padding_id});
      },
      "table"_a, "ids"_a, "padding_id"_a = nb::none());
  def(
      "one_hot",
      +[](const Tensor& indices, const Size& classes, DType dtype) {
        return one_hot(indices, code_of(classes), dtype);
      },
      "indices"_a, "classes"_a, "dtype"_a = "f32");
  def("tril", with_size<tril>, "x"_a, "diagonal"_a = 0);
  def("triu", with_size<triu>, "x"_a, "diagonal"_a = 0);
}

}  // namespace

void bind_shape_ops(nb::module_& ops) {
  const OpBinder def(ops);
  def(
      "reshape", +[](const Tensor& x, const Sizes& shape) { return reshape(x, shape_of(shape)); },
      "x"_a, "shape"_a);
  def("flatten", flatten, "x"_a, "first"_a = 0, "last"_a = -1);
  def(
      "squeeze",
      +[](const Tensor& x, const std::optional<IntList>& axes) {
        return axes ? squeeze(x, *axes) : squeeze(x);
      },
      "x"_a, "axes"_a = nb::none());
  def("unsqueeze", unsqueeze, "x"_a, "axis"_a);
  def("transpose", transpose, "x"_a, "permutation"_a);
  def("swap_axes", swap_axes, "x"_a, "a"_a, "b"_a);
  def("move_axis", move_axis, "x"_a, "source"_a, "target"_a);
  def(
      "broadcast_to",
      +[](const Tensor& x, const Sizes& shape) { return broadcast_to(x, shape_of(shape)); }, "x"_a,
      "shape"_a);
  def("flip", flip, "x"_a, "axes"_a);
  def(
      "slice",
      +[](const Tensor& x, int64_t axis, const Size& start, const std::optional<Size>& stop,
          int64_t step) {
        return slice(x, axis, code_of(start), stop ? std::optional(code_of(*stop)) : std::nullopt,
                     step);
      },
      "x"_a, "axis"_a, "start"_a, "stop"_a = nb::none(), "step"_a = 1);
  def(
      "select",
      +[](const Tensor& x, int64_t axis, const Size& index) {
        return select(x, axis, code_of(index));
      },
      "x"_a, "axis"_a, "index"_a);
  def(
      "pad",
      +[](const Tensor& x, const std::vector<std::pair<Size, Size>>& widths, Scalar value) {
        std::vector<std::pair<int64_t, int64_t>> codes;
        codes.reserve(widths.size());
        for (const auto& [before, after] : widths)
          codes.emplace_back(code_of(before), code_of(after));
        return pad(x, codes, value);
      },
      "x"_a, "widths"_a, "value"_a = 0);
  def(
      "concat", +[](Parts parts, int64_t axis) { return concat(parts, axis); }, "parts"_a,
      "axis"_a = 0);
  def(
      "stack", +[](Parts parts, int64_t axis) { return stack(parts, axis); }, "parts"_a,
      "axis"_a = 0);
  bind_rearrangements(def);
  bind_indexing(def);
}

}  // namespace plait::python
