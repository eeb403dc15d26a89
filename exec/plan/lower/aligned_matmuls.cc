// cuBLASLt's fast kernels need the rows of half matrices to start at multiples of 16 bytes. This
// pads an axis of a large matmul that would break that, such as a vocabulary of 50257, with
// zeros, and takes the result's own part.
#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "plait/exec/plan/ir/cost.h"
#include "plait/exec/plan/ir/def_use.h"
#include "plait/exec/plan/lower/library_calls.h"
#include "plait/exec/plan/lower/matmul.h"
#include "plait/exec/plan/lower/passes.h"
#include "plait/exec/plan/lower/rules.h"
#include "plait/trace/ops.h"

namespace plait::internal {
namespace {

constexpr int64_t kAlignment = 8;
// A long axis grows little from padding, and is padded to a whole tile.
constexpr int64_t kLongAxis = 1024;
constexpr int64_t kTile = 64;
constexpr int64_t kMinExtent = 128;

bool is_odd(int64_t size) { return size % kAlignment != 0; }

Tensor with_padding_set(const Tensor& widened, int64_t size, double value) {
  return where(iota(widened.size(-1)) < size, widened, value);
}

// For some values, the same with a padded last axis. The padding holds anything.
class Widened : public std::map<ValueId, Tensor> {
 public:
  explicit Widened(const DefUse& links) : links_(links) {}

  // Set before any reshape, so that all readers of a factor share one copy.
  Tensor with_zeros(ValueId value) const {
    const ValueId root = before_reshapes(value);
    const Tensor x = with_padding_set(at(root), links_.type(root).shape.back(), 0);
    return reshape(x, at(value).shape());
  }
  bool is_computed(ValueId value) const {
    return !is_matmul(links_.producer(before_reshapes(value))->op);
  }

  // A function of the position, as a one-hot label is, can go on into the padding. A pad of it
  // would put a guard on each of its loads.
  std::optional<Tensor> continued(ValueId value, const Replayer& values, int64_t size,
                                  int depth = 3) const {
    const Node* node = links_.producer(value);
    if (node == nullptr || depth == 0) return std::nullopt;
    if (node->op == Op::iota) return iota(size);
    if (info(node->op).family != Family::elementwise || node->op == Op::check_index)
      return std::nullopt;
    Tensors operands = values.tensors_of(node->operands);
    for (size_t i = 0; i < operands.size(); ++i) {
      if (operands[i].rank() == 0 || operands[i].size(-1) == 1) continue;
      const std::optional<Tensor> wider = continued(node->operands[i], values, size, depth - 1);
      if (!wider) return std::nullopt;
      operands[i] = *wider;
    }
    return Trace::current().append(node->op, operands, node->attributes)[0];
  }

 private:
  ValueId before_reshapes(ValueId value) const {
    const Node* view = links_.producer(value, Op::reshape);
    return view != nullptr && contains(view->operands[0]) ? before_reshapes(view->operands[0])
                                                          : value;
  }

  const DefUse& links_;
};

bool appends_zeros(const Node& pad) {
  const Ints none(pad.attributes.ints("low").size());
  return pad.attributes.ints("low") == none && pad.attributes.ints("interior") == none &&
         pad.attributes.scalar("value").to_double() == 0;
}

// An operand as a transpose of the value that is stored. Padding that value serves all its readers.
struct Stored {
  Stored(const DefUse& links, ValueId operand)
      : value(operand), axes(range(links.type(operand).rank())) {
    while (const Node* view = links.producer(value, Op::transpose)) {
      axes = picked(view->attributes.ints("permutation"), axes);
      value = view->operands[0];
    }
    widths.resize(axes.size());
  }

  bool is_innermost(int64_t axis) const { return axes[axis] + 1 == std::ssize(axes); }
  void pad_axis(int64_t axis, int64_t size) {
    widths[axes[axis]].second = aligned_extent(size) - size;
  }
  Tensor padded(const Replayer& values, const Widened& widened) const {
    Tensor x = values.tensors_of({value})[0];
    auto missing = widths;
    if (widened.contains(value) && missing.back().second > 0) {
      x = widened.with_zeros(value);
      missing.back().second = 0;
    }
    const bool pads = std::ranges::any_of(missing, [](auto width) { return width.second > 0; });
    return transpose(pads ? pad(x, missing) : x, axes);
  }

  ValueId value;
  Ints axes;  // of `value`, for each of the operand's
  std::vector<std::pair<int64_t, int64_t>> widths;
};

// So that `x` broadcasts to `shape`.
Tensor padded_like(const Tensor& x, const Shape& shape) {
  std::vector<std::pair<int64_t, int64_t>> widths(x.rank());
  const Shape sizes = tail(shape, x.rank());
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (x.size(axis) != 1) widths[axis].second = sizes[axis] - x.size(axis);
  }
  return pad(x, widths, /*value=*/false);
}

Tensors aligned_matmul(const GraphData& graph, const DefUse& links, const Node& node,
                       const Replayer& values, Widened& widened, const Target& target) {
  const Types types = graph.types_of(node.operands);
  if (!is_half(types[0].dtype)) return {};
  const MatmulAxes axes(node.attributes, {types[0], types[1]});
  const std::array<MatmulAxes::Side, 2> sides = {axes.lhs, axes.rhs};
  const auto extent = [&](size_t side, const Ints& of) {
    return product(picked(types[side].shape, of));
  };
  const DType dtype = types[0].dtype;
  const Gemm gemm = {dtype,
                     dtype,
                     extent(0, axes.lhs.batch),
                     extent(0, axes.lhs.free),
                     extent(1, axes.rhs.free),
                     extent(0, axes.lhs.contracted)};
  if (std::min({gemm.m, gemm.n, gemm.k}) < kMinExtent) return {};
  // A copy of a factor is mostly a kernel that runs anyway, and what follows reads the padded
  // result.
  const bool pays = library_seconds(gemm, target, /*is_aligned=*/false) >
                    library_seconds(gemm, target) + pass_seconds(bytes_of(gemm), target);
  const auto is_worth_padding = [&](int64_t size) {
    return is_odd(size) && (pays || size >= kLongAxis);
  };

  std::array stored = {Stored(links, node.operands[0]), Stored(links, node.operands[1])};
  bool pads = false;
  for (size_t i = 0; i < axes.lhs.contracted.size(); ++i) {
    const int64_t left = axes.lhs.contracted[i];
    const int64_t right = axes.rhs.contracted[i];
    const int64_t size = types[0].shape[left];
    if (is_worth_padding(size) && (stored[0].is_innermost(left) || stored[1].is_innermost(right))) {
      stored[0].pad_axis(left, size);
      stored[1].pad_axis(right, size);
      pads = true;
    }
  }
  for (const size_t side : {0, 1}) {
    for (const int64_t axis : sides[side].free) {
      const bool ends_result = side == 1 && axis == axes.rhs.free.back();
      const int64_t size = types[side].shape[axis];
      if (is_worth_padding(size) && (ends_result || stored[side].is_innermost(axis))) {
        stored[side].pad_axis(axis, size);
        pads = true;
      }
    }
  }
  if (!pads) return {};

  Tensors operands = {stored[0].padded(values, widened), stored[1].padded(values, widened)};
  const Shape& shape = graph.types[node.results[0]].shape;
  if (node.op == Op::linear) {
    const auto product_of = [&](const Types& factors) {
      return infer_types(Op::dot_general, factors, node.attributes)[0].shape;
    };
    if (product_of({types[0], types[1]}) != shape) return {};  // the bias brings a batch
    operands.push_back(padded_like(values.tensors_of({node.operands[2]})[0],
                                   product_of({operands[0].type(), operands[1].type()})));
  }
  Tensor result = Trace::current().append(node.op, operands, node.attributes)[0];
  for (int64_t axis = 0; axis < result.rank(); ++axis) {
    if (result.size(axis) == shape[axis]) continue;
    if (axis + 1 == result.rank()) widened.emplace(node.results[0], result);
    result = slice(result, axis, 0, shape[axis]);
  }
  return {result};
}

// What follows a product keeps its padding. A loss and its gradient are then still one kernel, with
// wide accesses, that writes what the next product reads.
Tensors on_padded_rows(const GraphData& graph, const Node& node, const Replayer& values,
                       Widened& widened) {
  const auto has_padding = [&](ValueId value) { return widened.contains(value); };
  const auto first = std::ranges::find_if(node.operands, has_padding);
  if (first == node.operands.end()) return {};
  const Tensor source = widened.at(*first);
  const int64_t size = graph.types[*first].shape.back();
  const TensorType& type = graph.types[node.results[0]];
  const Family family = info(node.op).family;
  if (family == Family::reduction) {
    const Ints& axes = node.attributes.ints("axes");
    if (!is_float(type.dtype) || std::ranges::count(axes, source.rank() - 1) == 0) return {};
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    const double neutral = node.op == Op::sum ? 0 : node.op == Op::amax ? -kInfinity : kInfinity;
    return {record(node.op, {with_padding_set(source, size, neutral)}, node.attributes)};
  }
  // Other readers of a factor take it from the copy that its matmuls have.
  if (is_half(type.dtype) && first == node.operands.begin()) {
    if ((node.op == Op::slice || node.op == Op::gather) && widened.is_computed(*first)) {
      Tensors operands = values.tensors_of(node.operands);
      operands[0] = slice(widened.with_zeros(*first), -1, 0, size);
      return Trace::current().append(node.op, operands, node.attributes);
    }
    if (node.op == Op::pad && type.shape == source.shape() && appends_zeros(node))
      return {widened.with_zeros(*first)};
  }
  if (type.rank() == 0 || type.shape.back() != size) return {};
  Shape shape = type.shape;
  shape.back() = source.size(-1);
  Tensor result;
  if (node.op == Op::reshape) {
    result = reshape(source, shape);
  } else if (family == Family::elementwise && node.op != Op::check_index) {
    Tensors operands = values.tensors_of(node.operands);
    for (size_t i = 0; i < operands.size(); ++i) {
      if (has_padding(node.operands[i])) {
        operands[i] = widened.at(node.operands[i]);
      } else if (operands[i].rank() > 0 && operands[i].size(-1) == size) {
        const std::optional<Tensor> wider =
            widened.continued(node.operands[i], values, shape.back());
        operands[i] = wider ? *wider : padded_like(operands[i], shape);
      }
    }
    result = Trace::current().append(node.op, operands, node.attributes)[0];
  } else {
    return {};
  }
  widened.emplace(node.results[0], result);
  return {slice(result, -1, 0, size)};
}

}  // namespace

int64_t aligned_extent(int64_t size) {
  const int64_t multiple = size >= kLongAxis && is_odd(size) ? kTile : kAlignment;
  return ceil_div(size, multiple) * multiple;
}

GraphData align_matmuls(GraphData graph, const PlanOptions& options) {
  const auto has_odd_axis = [](const TensorType& type) {
    return is_half(type.dtype) && std::ranges::any_of(type.shape, [](int64_t size) {
             return size >= kMinExtent && is_odd(size);
           });
  };
  if (std::ranges::none_of(graph.types, has_odd_axis)) return graph;
  const DefUse links(graph);
  Widened widened(links);
  return without_dead_nodes(replace_nodes(graph, [&](const Node& node, const Replayer& values) {
    return is_matmul(node.op) ? aligned_matmul(graph, links, node, values, widened, options.target)
                              : on_padded_rows(graph, node, values, widened);
  }));
}

}  // namespace plait::internal
