// Sources, elementwise ops, reductions, indexing and dot_general.
#include <utility>

#include "plait/exec/formula.h"
#include "plait/exec/reference/evaluation.h"

namespace plait::internal {
namespace {

template <class T>
using Add = formula::Formula<Op::add, T>;
template <class T>
using Multiply = formula::Formula<Op::multiply, T>;

template <class T>
using Function = T (*)(T, T);

template <class T>
Function<T> function_of(Op op) {
  return formula::with_formula<T>(op, []<class Formula>(Formula) -> Function<T> {
    return [](T a, T b) { return static_cast<T>(Formula::apply(a, b)); };
  });
}

Ints strides_in_result(const Evaluation& e, const Array& operand) {
  return broadcast_strides(operand.shape(), e.result.rank());
}

template <class T>
std::vector<T> apply_formula(const Evaluation& e) {
  const Function<T> function = function_of<T>(e.node.op == Op::bias_add ? Op::add : e.node.op);
  const std::vector<T> a = widened<T>(e.operands.front());
  const std::vector<T> b = widened<T>(e.operands.back());
  std::vector<T> result;
  result.reserve(e.result.num_elements());
  walk(
      e.result.shape, [&](int64_t i, int64_t j) { result.push_back(function(a[i], b[j])); },
      strides_in_result(e, e.operands.front()), strides_in_result(e, e.operands.back()));
  return result;
}

template <class T>
std::vector<T> choose(const Evaluation& e) {
  const Ints condition = widened<int64_t>(e.operands[0]);
  const std::vector<T> a = widened<T>(e.operands[1]);
  const std::vector<T> b = widened<T>(e.operands[2]);
  std::vector<T> result;
  result.reserve(e.result.num_elements());
  walk(
      e.result.shape,
      [&](int64_t c, int64_t i, int64_t j) { result.push_back(condition[c] != 0 ? a[i] : b[j]); },
      strides_in_result(e, e.operands[0]), strides_in_result(e, e.operands[1]),
      strides_in_result(e, e.operands[2]));
  return result;
}

template <class T>
std::vector<T> reduce_axes(const Evaluation& e, Op combine) {
  const Function<T> function = function_of<T>(combine);
  const std::vector<T> x = widened<T>(e.operands[0]);
  const Ints& axes = e.attributes.ints("axes");
  std::vector<T> result(e.result.num_elements());
  // An extremum may start from any of its elements.
  if (combine != Op::add) {
    walk_groups(e.shape(0), axes, [&](int64_t i, int64_t group) { result[group] = x[i]; });
  }
  walk_groups(e.shape(0), axes,
              [&](int64_t i, int64_t group) { result[group] = function(result[group], x[i]); });
  return result;
}

// Calls `visit(position, element)` for each position in `shape` and the element of the first
// operand that its index names.
template <class Visit>
void walk_indexed(const Evaluation& e, const Shape& shape, const Visit& visit) {
  const int64_t axis = e.attributes.integer("axis");
  const int64_t size = e.shape(0)[axis];
  const Ints indices = widened<int64_t>(e.operands[1]);
  Ints strides = broadcast_strides(e.shape(0), shape.size());
  const int64_t stride = std::exchange(strides[axis], 0);
  walk(
      shape,
      [&](int64_t position, int64_t start, int64_t i) {
        visit(position, start + e.checked(indices[i], size) * stride);
      },
      row_major_strides(shape), strides, broadcast_strides(e.shape(1), shape.size()));
}

template <class T>
std::vector<T> gather_elements(const Evaluation& e) {
  const std::vector<T> source = widened<T>(e.operands[0]);
  std::vector<T> result(e.result.num_elements());
  walk_indexed(e, e.result.shape, [&](int64_t to, int64_t from) { result[to] = source[from]; });
  return result;
}

template <class T>
std::vector<T> scatter_elements(const Evaluation& e) {
  std::vector<T> result = widened<T>(e.operands[0]);
  const std::vector<T> updates = widened<T>(e.operands[2]);
  walk_indexed(e, e.shape(2), [&](int64_t from, int64_t to) {
    result[to] = Add<T>::apply(result[to], updates[from]);
  });
  return result;
}

// An operand of dot_general with its axes in the order batch, free, contracted.
template <class T>
std::vector<T> as_matrices(const Array& operand, const Ints& batch, const Ints& contracted) {
  const Shape& shape = operand.shape();
  const Ints order =
      joined(batch, without(range(std::ssize(shape)), joined(batch, contracted)), contracted);
  const std::vector<T> values = widened<T>(operand);
  std::vector<T> result;
  result.reserve(values.size());
  walk(
      picked(shape, order), [&](int64_t i) { result.push_back(values[i]); },
      picked(row_major_strides(shape), order));
  return result;
}

template <class T>
std::vector<T> contract(const Evaluation& e) {
  const Ints& lhs_batch = e.attributes.ints("lhs_batch");
  const Ints& lhs_contract = e.attributes.ints("lhs_contract");
  const std::vector<T> lhs = as_matrices<T>(e.operands[0], lhs_batch, lhs_contract);
  const std::vector<T> rhs = as_matrices<T>(e.operands[1], e.attributes.ints("rhs_batch"),
                                            e.attributes.ints("rhs_contract"));
  const int64_t batch = product(picked(e.shape(0), lhs_batch));
  const int64_t k = product(picked(e.shape(0), lhs_contract));
  const int64_t m = product(without(e.shape(0), joined(lhs_batch, lhs_contract)));
  const int64_t n = e.result.num_elements() / (batch * m);
  std::vector<T> result(batch * m * n);
  for (int64_t row = 0; row < batch * m; ++row) {
    for (int64_t column = 0; column < n; ++column) {
      const T* a = lhs.data() + row * k;
      const T* b = rhs.data() + (row / m * n + column) * k;
      T total = 0;
      for (int64_t i = 0; i < k; ++i) total = Add<T>::apply(total, Multiply<T>::apply(a[i], b[i]));
      result[row * n + column] = total;
    }
  }
  return result;
}

template <class T>
std::vector<T> compute(const Evaluation& e) {
  switch (e.node.op) {
    case Op::cast:
      return widened<T>(e.operands[0]);
    case Op::where:
      return choose<T>(e);
    case Op::sum:
      return reduce_axes<T>(e, Op::add);
    case Op::amax:
      return reduce_axes<T>(e, Op::maximum);
    case Op::amin:
      return reduce_axes<T>(e, Op::minimum);
    case Op::gather:
      return gather_elements<T>(e);
    case Op::scatter_add:
      return scatter_elements<T>(e);
    case Op::dot_general:
      return contract<T>(e);
    default:
      return apply_formula<T>(e);
  }
}

Array check_indices(const Evaluation& e) {
  const Ints indices = widened<int64_t>(e.operands[0]);
  const int64_t size = e.attributes.integer("size");
  for (const int64_t index : indices) e.checked(index, size);
  return rounded(indices, e.result);
}

}  // namespace

Array evaluate_basic(const Evaluation& e) {
  switch (e.node.op) {
    case Op::constant:
      return e.attributes.array("value");
    case Op::literal:
    case Op::full:
      return filled(e.result, e.attributes.scalar("value"));
    case Op::iota:
      return rounded(range(e.result.num_elements()), e.result);
    case Op::check_index:
      return check_indices(e);
    default:
      const DType data = e.operands[info(e.node.op).is_data(0) ? 0 : 1].dtype();
      return is_float(data) ? rounded(compute<double>(e), e.result)
                            : rounded(compute<int64_t>(e), e.result);
  }
}

}  // namespace plait::internal
