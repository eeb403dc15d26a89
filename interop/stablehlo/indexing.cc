// The ops that take or give positions.
#include <array>

#include "absl/strings/str_cat.h"
#include "plait/interop/stablehlo/rules.h"

namespace plait::internal::stablehlo {
namespace {

// What each axis of a gather's source is to StableHLO, or each axis of a scatter's target.
struct IndexedAxes {
  Ints whole;           // the indices broadcast along these
  Ints collapsed;       // the indexed axis, and those along which the source broadcasts
  Ints paired;          // source and indices move together
  Ints paired_indices;  // the same axes, among those of the indices that are not `whole`
  Shape gathered;

  IndexedAxes(const Shape& source, const Shape& indices, int64_t axis) : gathered(indices) {
    for (int64_t i = 0; i < std::ssize(source); ++i) {
      if (i != axis && indices[i] == 1) {
        whole.push_back(i);
        gathered[i] = source[i];
      } else if (i == axis || source[i] == 1) {
        collapsed.push_back(i);
      } else {
        paired.push_back(i);
        paired_indices.push_back(i - std::ssize(whole));
      }
    }
  }

  // gather and scatter have the same five lists under different names.
  std::string text(const std::array<const char*, 5>& names, int64_t axis) const {
    const std::array<Ints, 5> lists = {whole, collapsed, paired, paired_indices, Ints{axis}};
    std::string result;
    for (size_t i = 0; i < lists.size(); ++i) {
      if (!lists[i].empty()) absl::StrAppend(&result, names[i], " = ", list(lists[i]), ", ");
    }
    return absl::StrCat(result, "index_vector_dim = ", gathered.size() - whole.size());
  }
};

// In i64, since XLA computes its bounds in the type of the indices.
Value start_indices(Builder& b, const Value& indices, const IndexedAxes& axes) {
  return b.reshape(b.convert(indices, i64), without(indices.shape(), axes.whole));
}

Value comes_before(Builder& b, const Value& low, const Value& high) {
  Value is_less = b.compare("LT", low, high);
  if (!is_float(low.dtype())) return is_less;
  const Value only_high_is_nan =
      b.apply("and", {b.compare("EQ", low, low), b.compare("NE", high, high)});
  return b.apply("or", {is_less, only_high_is_nan});
}

}  // namespace

Value gather(Builder& b, const Value& source, const Value& indices, int64_t axis) {
  const IndexedAxes axes(source.shape(), indices.shape(), axis);
  const std::string numbers =
      axes.text({"offset_dims", "collapsed_slice_dims", "operand_batching_dims",
                 "start_indices_batching_dims", "start_index_map"},
                axis);
  const Shape sizes = with_ones_at(source.shape(), joined(axes.collapsed, axes.paired));
  return b.generic("gather", {source, start_indices(b, indices, axes)},
                   absl::StrCat("dimension_numbers = #stablehlo.gather<", numbers,
                                ">, slice_sizes = ", dense_array(sizes)),
                   {}, {{source.dtype(), axes.gathered}})[0];
}

Value scatter_add(Builder& b, const Values& operands, int64_t axis) {
  if (operands[2].type.num_elements() == 0) return operands[0];
  const IndexedAxes axes(operands[0].shape(), operands[1].shape(), axis);
  const std::string numbers =
      axes.text({"update_window_dims", "inserted_window_dims", "input_batching_dims",
                 "scatter_indices_batching_dims", "scatter_dims_to_operand_dims"},
                axis);
  const Values wide = {b.widen(operands[0]), start_indices(b, operands[1], axes),
                       b.widen(operands[2])};
  const Values sums =
      b.generic("scatter", wide,
                absl::StrCat("scatter_dimension_numbers = #stablehlo.scatter<", numbers, ">"),
                {b.combiner("add", wide[0].dtype())}, {wide[0].type});
  return b.convert(sums[0], operands[0].dtype());
}

// One gather for each spatial axis, which turns it into the pair (position, offset in the window).
Value unfold(Builder& b, Value x, const Attributes& attributes, const TensorType& result) {
  const Ints& window = attributes.ints("window");
  const int64_t spatial = std::ssize(window);
  const int64_t leading = x.type.rank() - spatial;
  Shape pairs = head(x.shape(), leading);
  Ints positions = range(leading);
  Ints offsets;
  for (int64_t i = 0; i < spatial; ++i) {
    const TensorType grid = {i64, {result.shape[leading + i], window[i]}};
    const auto steps = [&](int64_t axis, const char* name) {
      return b.apply("multiply", {b.iota(grid, axis), b.full(grid, attributes.ints(name)[i])});
    };
    const Value indices = b.apply("add", {steps(0, "stride"), steps(1, "dilation")});
    Shape shape(x.type.rank(), 1);
    shape[leading + i] = grid.num_elements();
    x = gather(b, x, b.reshape(indices, shape), leading + i);
    pairs = joined(pairs, grid.shape);
    positions.push_back(leading + 2 * i);
    offsets.push_back(leading + 2 * i + 1);
  }
  return b.transpose(b.reshape(x, pairs), joined(positions, offsets));
}

Value argsort(Builder& b, const Value& keys, const Attributes& attributes) {
  const int64_t axis = attributes.integer("axis");
  const bool descending = attributes.flag("descending");
  const Values items = {keys, b.iota({i64, keys.shape()}, axis)};
  const std::string order =
      b.region({{keys.dtype()}, {keys.dtype()}, {i64}, {i64}}, [&](const Values& x) {
        return Values{descending ? comes_before(b, x[1], x[0]) : comes_before(b, x[0], x[1])};
      });
  const Values sorted =
      b.generic("sort", items, absl::StrCat("dimension = ", axis, " : i64, is_stable = true"),
                {order}, types_of(items));
  Ints stop = keys.shape();
  stop[axis] = attributes.integer("count");
  return b.slice(sorted[1], Ints(stop.size(), 0), stop, Ints(stop.size(), 1));
}

}  // namespace plait::internal::stablehlo
