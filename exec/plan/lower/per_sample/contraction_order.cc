#include "plait/exec/plan/lower/per_sample/contraction_order.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "plait/exec/plan/lower/matmul.h"
#include "plait/exec/plan/lower/per_sample/factored_sums.h"
#include "plait/exec/plan/lower/rules.h"
#include "plait/graph/core/element.h"
#include "plait/trace/ops.h"

namespace plait::internal {
namespace {

// The search takes 3 to the power of this many steps.
constexpr size_t kMaxFactors = 8;
// So many roundings to bf16 in one sum average out, as those of the gradient would have.
constexpr double kLongSum = 1024;

Ints among(Ints labels, const Ints& others, bool is_among = true) {
  std::erase_if(labels, [&](int64_t label) { return contains(others, label) != is_among; });
  return labels;
}
Ints except(const Ints& labels, const Ints& others) { return among(labels, others, false); }
Ints either(const Ints& a, const Ints& b) { return joined(a, except(b, a)); }

Ints positions_of(const Ints& labels, const Ints& within) {
  Ints positions;
  for (const int64_t label : labels)
    positions.push_back(std::ranges::find(within, label) - within.begin());
  return positions;
}

// It has an axis for each label. While only costs are wanted, it has no tensor.
struct Part {
  Ints labels;
  std::optional<Tensor> tensor = std::nullopt;
  Ints row = {};  // as in NetworkFactor

  // With size 1 for the labels of `all` that it lacks.
  Tensor along(const Ints& all) const {
    const Tensor ordered = transpose(*tensor, positions_of(among(all, labels), labels));
    Shape shape;
    for (const int64_t label : all)
      shape.push_back(contains(labels, label) ? tensor->size(positions_of({label}, labels)[0]) : 1);
    return reshape(ordered, shape);
  }
};

// How two parts meet.
struct Pairing {
  Ints stack;
  Ints rows;
  Ints columns;
  Ints summed;

  Pairing(const Ints& left, const Ints& right, const Ints& kept)
      : stack(among(among(left, right), kept)),
        rows(among(except(left, right), kept)),
        columns(among(except(right, left), kept)),
        summed(except(among(left, right), kept)) {}

  bool is_matmul() const { return !rows.empty() && !columns.empty() && !summed.empty(); }
};

class Contraction {
 public:
  // With `values`, it records the factors.
  Contraction(const GraphData& graph, const Network& network, const Target& target,
              const Replayer* values)
      : network_(network) {
    // A piece without a factored gradient, such as that of a bias, is all in f32.
    for (const GradientUse& use : network.gradients) {
      const DType own = graph.types[use.source->results[0]].dtype;
      narrow_ = &use == network.gradients.data() || own == narrow_ ? own : f32;
    }
    for (const NetworkFactor& factor : network.factors) {
      if (graph.types[factor.value].dtype == f64) narrow_ = wide_ = f64;
    }
    move_ = move_cost(narrow_, target);
    for (const NetworkFactor& factor : network.factors) {
      parts_.push_back({factor.labels, std::nullopt, factor.row});
      if (values != nullptr) parts_.back().tensor = tensor_of(graph, factor, *values);
    }
    is_possible_ = look_up_rows() && parts_.size() <= kMaxFactors;
    if (is_possible_) search();
  }

  std::optional<double> cost() const {
    return is_possible_ ? std::optional(best_.back().cost) : std::nullopt;
  }

  Tensor record() const {
    const Part all = summed_to(record_subset(best_.size() - 1), network_.kept_labels());
    const Tensor result =
        converted(reshape(all.along(network_.kept_labels()), network_.shape()), wide_);
    return network_.is_negated ? -result : result;
  }

 private:
  struct Choice {
    Ints labels;  // that the other parts or the result still need
    double cost = 0;
    size_t left = 0;  // a subset of the subset
  };

  double count(const Ints& labels) const {
    double elements = 1;
    for (const int64_t label : labels) elements *= static_cast<double>(network_.sizes[label]);
    return elements;
  }

  Tensor tensor_of(const GraphData& graph, const NetworkFactor& factor,
                   const Replayer& values) const {
    Tensor x = factor.scatter != nullptr ? checked_rows(graph, *factor.scatter, values)
                                         : values.tensors_of({factor.value})[0];
    for (const auto& [shape, axis, start, size] : factor.cutouts)
      x = slice(reshape(x, shape), axis, start, start + size);
    x = reshape(x, picked(network_.sizes, factor.labels));
    return factor.is_reciprocal ? reciprocal(converted(x, wide_)) : x;
  }

  // A sum over the rows of a table, of which one counts, is a gather from each factor that has
  // them.
  bool look_up_rows() {
    while (true) {
      const auto found =
          std::ranges::find_if(parts_, [](const Part& part) { return !part.row.empty(); });
      if (found == parts_.end()) return true;
      const Part indices = std::move(*found);
      parts_.erase(found);
      const Ints& row = indices.row;
      if (row.size() != 1 || contains(network_.kept_labels(), row[0])) return false;
      for (Part& part : parts_) {
        if (part.row != row && !contains(part.labels, row[0])) continue;
        const Ints all = either(indices.labels, except(part.labels, row));
        if (part.tensor && part.row == row) {
          part.tensor = converted(part.along(all) == indices.along(all), wide_);
        } else if (part.tensor) {
          const Ints order = inserted(all, std::ssize(indices.labels), row[0]);
          const int64_t axis = std::ssize(indices.labels);
          part.tensor = squeeze(gather(part.along(order), axis, indices.along(order)), axis);
        }
        part.labels = all;
        if (part.row == row) part.row.clear();
      }
    }
  }

  void search() {
    best_.resize(size_t{1} << parts_.size());
    for (size_t subset = 1; subset < best_.size(); ++subset) {
      Ints own;
      Ints needed = network_.kept_labels();
      for (size_t i = 0; i < parts_.size(); ++i) {
        Ints& side = (subset >> i & 1) != 0 ? own : needed;
        side = either(side, parts_[i].labels);
      }
      Choice& best = best_[subset] = {among(own, needed)};
      if (std::has_single_bit(subset)) continue;
      best.cost = HUGE_VAL;
      for (size_t left = (subset - 1) & subset; left > 0; left = (left - 1) & subset) {
        if (left > (subset ^ left)) continue;
        const Choice& a = best_[left];
        const Choice& b = best_[subset ^ left];
        // Outside a matmul, a multiply-add costs about a tenth of a move.
        const double each = Pairing(a.labels, b.labels, best.labels).is_matmul() ? 1 : move_ / 10;
        const double cost = a.cost + b.cost + each * count(either(a.labels, b.labels)) +
                            move_ * (count(a.labels) + count(b.labels) + count(best.labels));
        if (cost < best.cost) best = {best.labels, cost, left};
      }
    }
  }

  Part summed_to(const Part& part, const Ints& kept) const {
    const Ints axes = positions_of(except(part.labels, kept), part.labels);
    if (axes.empty()) return part;
    return {among(part.labels, kept),
            internal::record(Op::sum, {converted(*part.tensor, wide_)}, {{"axes", axes}})};
  }

  Part record_subset(size_t subset, bool goes_to_matmul = false) const {
    const Choice& choice = best_[subset];
    if (std::has_single_bit(subset))
      return summed_to(parts_[std::countr_zero(subset)], choice.labels);
    // The larger side comes first, so that its layout goes on.
    const size_t other = subset ^ choice.left;
    const bool flips = count(best_[choice.left].labels) < count(best_[other].labels);
    const bool is_matmul =
        Pairing(best_[choice.left].labels, best_[other].labels, choice.labels).is_matmul();
    const Part left = record_subset(flips ? other : choice.left, is_matmul);
    const Part right = record_subset(flips ? choice.left : other, is_matmul);
    const Pairing pair(left.labels, right.labels, choice.labels);
    if (!pair.is_matmul()) {
      const Ints all = either(left.labels, right.labels);
      return summed_to(
          {all, converted(left.along(all), wide_) * converted(right.along(all), wide_)},
          choice.labels);
    }
    // The gradient was rounded to bf16, and an operand now is in its place. f16 lacks the range.
    const bool are_narrow =
        narrow_ == bf16 || (left.tensor->dtype() == narrow_ && right.tensor->dtype() == narrow_);
    const auto matrices = [&](const Part& part, const Ints& rows, const Ints& columns) {
      return as_stack(converted(*part.tensor, are_narrow ? narrow_ : wide_),
                      positions_of(pair.stack, part.labels), positions_of(rows, part.labels),
                      positions_of(columns, part.labels));
    };
    const Ints labels = joined(pair.stack, pair.rows, pair.columns);
    // The next matmul would round it anyway, and a long sum averages the errors out.
    const bool is_rounded =
        narrow_ == bf16 &&
        (goes_to_matmul || count(except(labels, network_.kept_labels())) >= kLongSum);
    const Tensor result =
        batched_matmul(matrices(left, pair.rows, pair.summed),
                       matrices(right, pair.summed, pair.columns), is_rounded ? narrow_ : wide_);
    return {labels, reshape(result, picked(network_.sizes, labels))};
  }

  const Network& network_;
  DType narrow_ = f32;
  DType wide_ = f32;
  double move_ = 0;
  std::vector<Part> parts_;
  bool is_possible_ = false;
  std::vector<Choice> best_;  // by subset of the parts
};

}  // namespace

std::optional<double> contraction_cost(const GraphData& graph, const Network& network,
                                       const Target& target) {
  return Contraction(graph, network, target, nullptr).cost();
}

Tensor record_network(const GraphData& graph, const Network& network, const Replayer& values,
                      const Target& target) {
  return Contraction(graph, network, target, &values).record();
}

}  // namespace plait::internal
