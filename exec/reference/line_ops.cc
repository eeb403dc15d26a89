// Products, running totals, sorting and resizing: the ops that work on one line of elements at a
// time.
#include <algorithm>
#include <cmath>
#include <concepts>
#include <type_traits>

#include "plait/exec/reference/evaluation.h"
#include "plait/graph/core/fail.h"

namespace plait::internal {
namespace {

// Replaces each line along `axis` with `function(line)`, which has `length` elements.
template <class Out, class In, class Function>
std::vector<Out> map_lines(const std::vector<In>& values, const Shape& shape, int64_t axis,
                           int64_t length, const Function& function) {
  const int64_t outer = product(head(shape, axis));
  const int64_t inner = product(tail(shape, std::ssize(shape) - axis - 1));
  std::vector<Out> result(outer * length * inner);
  std::vector<In> line(shape[axis]);
  for (int64_t i = 0; i < outer; ++i) {
    for (int64_t k = 0; k < inner; ++k) {
      for (int64_t j = 0; j < shape[axis]; ++j) line[j] = values[(i * shape[axis] + j) * inner + k];
      const std::vector<Out> mapped = function(line);
      for (int64_t j = 0; j < length; ++j) result[(i * length + j) * inner + k] = mapped[j];
    }
  }
  return result;
}

// Integers wrap.
template <class T>
T combined(T a, T b, bool multiplies) {
  using Wrapping = std::conditional_t<std::integral<T>, uint64_t, T>;
  const auto left = static_cast<Wrapping>(a);
  const auto right = static_cast<Wrapping>(b);
  return static_cast<T>(multiplies ? left * right : left + right);
}

template <class T>
Array products(const Evaluation& e) {
  const std::vector<T> factors = widened<T>(e.operands[0]);
  std::vector<T> totals(e.result.num_elements(), 1);
  walk_groups(e.shape(0), e.attributes.ints("axes"), [&](int64_t i, int64_t group) {
    totals[group] = combined(totals[group], factors[i], /*multiplies=*/true);
  });
  return rounded(totals, e.result);
}

template <class T>
Array running_totals(const Evaluation& e) {
  const int64_t axis = e.attributes.integer("axis");
  const auto accumulate = [&](std::vector<T> line) {
    for (size_t i = 1; i < line.size(); ++i) {
      line[i] = combined(line[i - 1], line[i], e.node.op == Op::cumprod);
    }
    return line;
  };
  return rounded(
      map_lines<T>(widened<T>(e.operands[0]), e.shape(0), axis, e.shape(0)[axis], accumulate),
      e.result);
}

template <class T>
Array sorted_positions(const Evaluation& e) {
  const bool descending = e.attributes.flag("descending");
  const auto is_less = [](T a, T b) { return !std::isnan(a) && (std::isnan(b) || a < b); };
  const auto order = [&](const std::vector<T>& line) {
    Ints positions = range(std::ssize(line));
    std::ranges::stable_sort(positions, [&](int64_t a, int64_t b) {
      return descending ? is_less(line[b], line[a]) : is_less(line[a], line[b]);
    });
    return positions;
  };
  return rounded(
      map_lines<int64_t>(widened<T>(e.operands[0]), e.shape(0), e.attributes.integer("axis"),
                         e.attributes.integer("count"), order),
      e.result);
}

// `element(line, i, size)` gives element i of a line's new `size`.
template <class T, class Element>
Array resized(const Evaluation& e, const Element& element) {
  std::vector<T> values = widened<T>(e.operands[0]);
  Shape shape = e.shape(0);
  for (int64_t axis = 0; axis < e.result.rank(); ++axis) {
    const int64_t size = e.result.shape[axis];
    if (size == shape[axis]) continue;
    values = map_lines<T>(values, shape, axis, size, [&](const std::vector<T>& line) {
      std::vector<T> result(size);
      for (int64_t i = 0; i < size; ++i) result[i] = element(line, i, size);
      return result;
    });
    shape[axis] = size;
  }
  return rounded(values, e.result);
}

template <class T>
T nearest(const std::vector<T>& line, int64_t i, int64_t size) {
  return line[i * std::ssize(line) / size];
}

double value_at(const Reals& line, double position) {
  const auto below = static_cast<size_t>(position);
  const double fraction = position - static_cast<double>(below);
  return line[below] * (1 - fraction) + line[std::min(below + 1, line.size() - 1)] * fraction;
}

double with_aligned_corners(const Reals& line, int64_t i, int64_t size) {
  const auto steps = static_cast<double>(std::max<int64_t>(size - 1, 1));
  return value_at(line, static_cast<double>(i * (std::ssize(line) - 1)) / steps);
}

double with_aligned_edges(const Reals& line, int64_t i, int64_t size) {
  const double centre =
      (static_cast<double>(i) + 0.5) * static_cast<double>(line.size()) / static_cast<double>(size);
  return value_at(line, std::max(centre - 0.5, 0.0));
}

double window_mean(const Reals& line, int64_t i, int64_t size) {
  const int64_t start = i * std::ssize(line) / size;
  const int64_t stop = ceil_div((i + 1) * std::ssize(line), size);
  double total = 0;
  for (int64_t j = start; j < stop; ++j) total += line[j];
  return total / static_cast<double>(stop - start);
}

template <class T>
Array evaluate_in(const Evaluation& e) {
  switch (e.node.op) {
    case Op::prod:
      return products<T>(e);
    case Op::cumsum:
    case Op::cumprod:
      return running_totals<T>(e);
    case Op::argsort:
      return sorted_positions<T>(e);
    case Op::upsample_nearest:
      return resized<T>(e, nearest<T>);
    case Op::upsample_linear:
      return resized<double>(
          e, e.attributes.flag("align_corners") ? with_aligned_corners : with_aligned_edges);
    case Op::adaptive_avg_pool:
      return resized<double>(e, window_mean);
    default:
      fail_internal("the reference cannot evaluate ", info(e.node.op).name, ".");
  }
}

}  // namespace

Array evaluate_lines(const Evaluation& e) {
  return is_float(e.operands[0].dtype()) ? evaluate_in<double>(e) : evaluate_in<int64_t>(e);
}

}  // namespace plait::internal
