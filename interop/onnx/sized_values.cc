#include "plait/interop/onnx/sized_values.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "plait/exec/reference/reference.h"
#include "plait/graph/core/element.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/named_sizes.h"

namespace plait::internal::onnx {
namespace {

using Elements = std::vector<Fraction>;

constexpr int64_t kMaxSizedElements = 1024;
// f32 holds each integer within it, and a product of two such cannot overflow.
constexpr int64_t kFloatLimit = int64_t{1} << 24;

[[noreturn]] void fail_on(Op op) { fail("the import does not follow it through ", info(op).name); }

bool is_exact(Fraction x) { return std::has_single_bit(static_cast<uint64_t>(x.bottom)); }

// A truth is 0 or 1, so one that the bounds leave open is an expression too.
Dim at_most(Dim a, Dim b) {
  const std::optional<bool> answer = is_at_most(a, b);
  return answer ? Dim(*answer ? 1 : 0) : min(max(b - a + 1, 0), 1);
}

Dim equals(Dim a, Dim b) { return at_most(a, b) + at_most(b, a) - 1; }

// Fails unless `dtype` holds `x` for all values of the names, or rounds it just once.
Fraction checked(Fraction x, DType dtype) {
  const auto [least, most] = x.top.bounds();
  if (!is_float(dtype)) {
    // A model whose sizes overflow a signed type has no meaning to keep.
    if (dtype == i64 || (dtype == i32 && x.top.is_named())) return x;
    if (fits(least, dtype) && fits(most, dtype)) return x;
  } else if (!is_half(dtype)) {
    while (x.bottom % 2 == 0 && exact_quotient(x.top, 2)) x = {x.top / 2, x.bottom / 2};
    const int64_t limit = dtype == f64 && x.top.is_named() ? int64_t{1} << 53 : kFloatLimit;
    if (least > -limit && most < limit && x.bottom < kFloatLimit) return x;
  }
  fail(to_string(x.top), " may be too large to be exact in ", to_string(dtype));
}

Elements elements_of(const KnownValue& value) {
  if (const auto* sized = std::get_if<SizedValue>(&value)) return sized->elements;
  const auto& array = std::get<Array>(value);
  Elements elements;
  if (!is_float(array.dtype())) {
    for (const int64_t x : value_or_throw(array.to_vector<int64_t>())) elements.push_back({x});
    return elements;
  }
  for (const double x : value_or_throw(array.to_vector<double>())) {
    const std::optional<Fraction> fraction = as_fraction(x);
    if (!fraction) fail("arithmetic with ", x, " rounds");
    elements.push_back(*fraction);
  }
  return elements;
}

Fraction cast_to(Fraction x, DType dtype) {
  if (dtype == boolean) return {1 - equals(x.top, 0)};
  return is_float(dtype) ? x : Fraction{truncated_quotient(x.top, x.bottom)};
}

Fraction quotient(Fraction a, Fraction b) {
  if (const std::optional<Dim> whole = exact_quotient(a.top, b.top); whole && !may_be_zero(b.top)) {
    return {*whole * b.bottom, a.bottom};
  }
  if (b.top.is_named() || b.top.code() == 0) fail("it is divided by ", to_string(b.top));
  return {a.top * (b.top.code() < 0 ? -b.bottom : b.bottom), a.bottom * std::abs(b.top.code())};
}

Fraction unary(Op op, Fraction x, DType dtype) {
  switch (op) {
    case Op::cast:
      return cast_to(x, dtype);
    case Op::floor:
      return {x.top / x.bottom};
    case Op::ceil:
      return {divided_up(x.top, x.bottom)};
    case Op::negate:
      return {-x.top, x.bottom};
    case Op::abs:
      return {max(x.top, -x.top), x.bottom};
    case Op::relu:
      return {max(x.top, 0), x.bottom};
    case Op::logical_not:
      return {1 - x.top};
    default:
      fail_on(op);
  }
}

Fraction binary(Op op, Fraction x, Fraction y) {
  if (!is_exact(x) || !is_exact(y)) fail("a quotient is rounded on the way");
  const int64_t bottom = std::max(x.bottom, y.bottom);
  const Dim a = x.top * (bottom / x.bottom);
  const Dim b = y.top * (bottom / y.bottom);
  switch (op) {
    case Op::add:
      return {a + b, bottom};
    case Op::subtract:
      return {a - b, bottom};
    case Op::multiply:
    case Op::logical_and:
      return {x.top * y.top, x.bottom * y.bottom};
    case Op::divide:
      return quotient(x, y);
    case Op::floor_divide:
      return {a / b};
    case Op::remainder:
      return {a % b, bottom};
    case Op::maximum:
    case Op::logical_or:
      return {max(a, b), bottom};
    case Op::minimum:
      return {min(a, b), bottom};
    case Op::equal:
      return {equals(a, b)};
    case Op::not_equal:
      return {1 - equals(a, b)};
    case Op::less:
      return {1 - at_most(b, a)};
    case Op::less_equal:
      return {at_most(a, b)};
    case Op::greater:
      return {1 - at_most(a, b)};
    case Op::greater_equal:
      return {at_most(b, a)};
    case Op::check:
      // A divisor that is 0 only at some sizes belongs to an empty tensor there.
      if (b.code() == 0) fail("it is divided by 0");
      return x;
    default:
      fail_on(op);
  }
}

Fraction chosen(Dim truth, Fraction a, Fraction b) {
  if (!truth.is_named()) return truth.code() != 0 ? a : b;
  if (a.bottom != 1 || b.bottom != 1) fail_on(Op::where);
  return {b.top + truth * (a.top - b.top)};
}

class Evaluator {
 public:
  Evaluator(const GraphData& graph, const Node& node, const std::vector<KnownValue>& operands)
      : graph_(graph), node_(node), operands_(operands), type_(graph.types[node.results[0]]) {}

  Elements run() const {
    switch (node_.op) {
      case Op::size:
        return {{node_.attributes.integer("size")}};
      case Op::reshape:
        return elements_of(operands_[0]);
      case Op::transpose:
      case Op::broadcast:
      case Op::slice:
      case Op::flip:
      case Op::concat:
      case Op::gather:
        return moved();
      case Op::sum:
        return reduced(Op::add);
      case Op::prod:
        return reduced(Op::multiply);
      case Op::amax:
        return reduced(Op::maximum);
      case Op::amin:
        return reduced(Op::minimum);
      default:
        if (info(node_.op).family != Family::elementwise && node_.op != Op::check) {
          fail_on(node_.op);
        }
        return elementwise();
    }
  }

 private:
  const Shape& shape_of(size_t operand) const {
    return graph_.types[node_.operands[operand]].shape;
  }

  // The reference moves the elements' positions.
  Elements moved() const {
    Elements pool;
    std::vector<Array> arrays;
    for (size_t i = 0; i < operands_.size(); ++i) {
      if (!info(node_.op).is_data(i)) {
        if (!std::holds_alternative<Array>(operands_[i])) fail("it is used as an index");
        arrays.push_back(std::get<Array>(operands_[i]));
        continue;
      }
      const int64_t first = std::ssize(pool);
      std::ranges::copy(elements_of(operands_[i]), std::back_inserter(pool));
      arrays.push_back(
          value_or_throw(Array::from_values({i64, shape_of(i)}, range(first, std::ssize(pool)))));
    }
    GraphData graph;
    Node node = {.op = node_.op, .attributes = node_.attributes};
    for (const Array& array : arrays) {
      node.operands.push_back(static_cast<ValueId>(graph.types.size()));
      graph.types.push_back(array.type());
    }
    node.results = {static_cast<ValueId>(graph.types.size())};
    graph.types.push_back({i64, type_.shape});
    Elements result;
    for (const int64_t position :
         value_or_throw(evaluate_node(graph, node, arrays)[0].to_vector<int64_t>())) {
      result.push_back(pool.at(position));
    }
    return result;
  }

  Elements reduced(Op step) const {
    if (type_.num_elements() != 1 || is_float(type_.dtype)) fail_on(node_.op);
    const Elements terms = elements_of(operands_[0]);
    return {std::accumulate(terms.begin() + 1, terms.end(), terms.at(0),
                            [&](Fraction a, Fraction b) { return binary(step, a, b); })};
  }

  Elements broadcast(size_t operand) const {
    const Elements given = elements_of(operands_[operand]);
    const Shape shape =
        joined(Ints(type_.shape.size() - shape_of(operand).size(), 1), shape_of(operand));
    const Ints from = row_major_strides(shape);
    const Ints to = row_major_strides(type_.shape);
    Elements result;
    for (int64_t i = 0; i < type_.num_elements(); ++i) {
      int64_t source = 0;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        source += i / to[axis] % shape[axis] * from[axis];
      }
      result.push_back(given[source]);
    }
    return result;
  }

  Elements elementwise() const {
    std::vector<Elements> x;
    x.reserve(operands_.size());
    for (size_t i = 0; i < operands_.size(); ++i) x.push_back(broadcast(i));
    Elements result;
    for (int64_t i = 0; i < type_.num_elements(); ++i) {
      const Fraction element = node_.op == Op::where ? chosen(x[0][i].top, x[1][i], x[2][i])
                               : x.size() == 1       ? unary(node_.op, x[0][i], type_.dtype)
                                                     : binary(node_.op, x[0][i], x[1][i]);
      result.push_back(type_.dtype == boolean ? element : checked(element, type_.dtype));
    }
    return result;
  }

  const GraphData& graph_;
  const Node& node_;
  const std::vector<KnownValue>& operands_;
  const TensorType& type_;
};

Array as_array(const TensorType& type, const Elements& elements) {
  Ints tops;
  std::vector<double> quotients;
  for (const auto& [top, bottom] : elements) {
    tops.push_back(top.code());
    quotients.push_back(static_cast<double>(top.code()) / static_cast<double>(bottom));
  }
  return value_or_throw(is_float(type.dtype) ? Array::from_values(type, quotients)
                                             : Array::from_values(type, tops));
}

// All that the node's value may depend on, with the first obstacle among its operands.
SizedValue sources_of(const GraphData& graph, const Node& node,
                      const std::vector<KnownValue>& operands) {
  SizedValue value;
  for (const KnownValue& operand : operands) {
    const auto* sized = std::get_if<SizedValue>(&operand);
    if (sized == nullptr) continue;
    add_names(value.names, sized->names);
    if (value.obstacle.empty()) value.obstacle = sized->obstacle;
  }
  Ints sizes = graph.types[node.results[0]].shape;
  for (const auto& [name, attribute] : node.attributes) {
    if (const auto* one = std::get_if<int64_t>(&attribute)) sizes.push_back(*one);
    if (const auto* several = std::get_if<Ints>(&attribute)) sizes = joined(sizes, *several);
  }
  for (const Dim size : sizes) add_names(value.names, size.names());
  return value;
}

}  // namespace

KnownValue evaluate_on_sizes(const GraphData& graph, const Node& node,
                             const std::vector<KnownValue>& operands) {
  SizedValue value = sources_of(graph, node, operands);
  if (!value.obstacle.empty()) return value;
  const TensorType& type = graph.types[node.results[0]];
  try {
    const auto check_is_small = [&](ValueId id) {
      const TensorType& one = graph.types[id];
      if (any_named(one.shape) || one.num_elements() > kMaxSizedElements) {
        fail("it comes from a tensor ", to_string(one));
      }
    };
    std::ranges::for_each(node.operands, check_is_small);
    check_is_small(node.results[0]);
    if (node.op != Op::size && touches_a_name(graph, node)) fail("it is used as a position");
    value.elements = Evaluator(graph, node, operands).run();
    DimNames left;
    for (const Fraction& element : value.elements) add_names(left, element.top.names());
    if (left.empty()) return as_array(type, value.elements);
    value.names = std::move(left);
  } catch (const Error& error) {
    value.elements.clear();
    value.obstacle = error.what();
  }
  return value;
}

std::optional<Fraction> as_fraction(double number) {
  for (int64_t bottom = 1; bottom < kFloatLimit; bottom *= 2) {
    const double top = number * static_cast<double>(bottom);
    if (std::isnan(top) || std::abs(top) >= kFloatLimit) break;
    if (top == std::floor(top)) return Fraction{static_cast<int64_t>(top), bottom};
  }
  return std::nullopt;
}

Dim truncated_quotient(Dim a, int64_t b) { return b == 1 ? a : max(a, 0) / b - max(-a, 0) / b; }

}  // namespace plait::internal::onnx
