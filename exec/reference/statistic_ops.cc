// Means, norms, softmax and losses.
#include <cmath>
#include <limits>
#include <utility>

#include "plait/exec/reference/evaluation.h"
#include "plait/graph/core/fail.h"

namespace plait::internal {
namespace {

// The first operand, in groups of the elements that differ only along some axes.
struct Groups {
  Groups(const Evaluation& e, Ints group_axes)
      : shape(e.shape(0)), axes(std::move(group_axes)), values(widened<double>(e.operands[0])) {}

  // For each group, `combine(total, value)` over its values.
  template <class Combine>
  Reals reduce(double initial, const Combine& combine) const {
    Reals totals(product(without(shape, axes)), initial);
    walk_groups(shape, axes, [&](int64_t i, int64_t group) {
      totals[group] = combine(totals[group], values[i]);
    });
    return totals;
  }

  // Replaces each value with `function(value, statistics[its group])`.
  template <class Function>
  void update(const Reals& statistics, const Function& function) {
    walk_groups(shape, axes, [&](int64_t i, int64_t group) {
      values[i] = function(values[i], statistics[group]);
    });
  }

  double group_size() const { return static_cast<double>(product(picked(shape, axes))); }
  Reals sums_of_squares() const {
    return reduce(0, [](double total, double x) { return total + x * x; });
  }

  Shape shape;
  Ints axes;
  Reals values;
};

Reals means(const Groups& x) {
  Reals totals = x.reduce(0, [](double total, double value) { return total + value; });
  const double size = x.group_size();
  for (double& total : totals) total /= size;
  return totals;
}

Reals norms(const Groups& x) {
  Reals totals = x.sums_of_squares();
  for (double& total : totals) total = std::sqrt(total);
  return totals;
}

Reals log_probabilities(const Evaluation& e, int64_t axis) {
  Groups x(e, {axis});
  x.update(x.reduce(-std::numeric_limits<double>::infinity(),
                    [](double largest, double value) { return std::fmax(largest, value); }),
           [](double value, double largest) { return value - largest; });
  x.update(x.reduce(0, [](double total, double value) { return total + std::exp(value); }),
           [](double value, double total) { return value - std::log(total); });
  return std::move(x.values);
}

Reals probabilities(const Evaluation& e) {
  Reals values = log_probabilities(e, e.attributes.integer("axis"));
  for (double& value : values) value = std::exp(value);
  return values;
}

Reals normalised(const Evaluation& e) {
  Groups x(e, e.attributes.ints("axes"));
  const double size = x.group_size();
  const double epsilon = e.attributes.real("epsilon");
  x.update(means(x), [](double value, double average) { return value - average; });
  x.update(x.sums_of_squares(), [&](double value, double squares) {
    return value / std::sqrt(squares / size + epsilon);
  });
  const Reals scale = widened<double>(e.operands[1]);
  const Reals shift = widened<double>(e.operands[2]);
  walk(
      x.shape, [&](int64_t i, int64_t j) { x.values[i] = x.values[i] * scale[j] + shift[j]; },
      row_major_strides(x.shape), broadcast_strides(e.shape(1), x.shape.size()));
  return std::move(x.values);
}

Reals losses(const Evaluation& e) {
  const Reals logs = log_probabilities(e, e.result.rank());
  const Ints labels = widened<int64_t>(e.operands[1]);
  const int64_t classes = e.shape(0).back();
  Reals result(labels.size());
  for (int64_t i = 0; i < std::ssize(labels); ++i) {
    result[i] = 0 - logs[i * classes + e.checked(labels[i], classes)];  // never -0
  }
  return result;
}

Reals compute(const Evaluation& e) {
  switch (e.node.op) {
    case Op::mean:
      return means({e, e.attributes.ints("axes")});
    case Op::norm2:
      return norms({e, e.attributes.ints("axes")});
    case Op::softmax:
      return probabilities(e);
    case Op::log_softmax:
      return log_probabilities(e, e.attributes.integer("axis"));
    case Op::group_norm:
    case Op::layer_norm:
    case Op::instance_norm:
    case Op::batch_norm:
      return normalised(e);
    case Op::cross_entropy:
      return losses(e);
    default:
      fail_internal("the reference cannot evaluate ", info(e.node.op).name, ".");
  }
}

}  // namespace

Array evaluate_statistic(const Evaluation& e) { return rounded(compute(e), e.result); }

}  // namespace plait::internal
