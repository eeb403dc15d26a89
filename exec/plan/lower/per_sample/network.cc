#include "plait/exec/plan/lower/per_sample/network.h"

#include <algorithm>
#include <map>

namespace plait::internal {
namespace {

std::vector<Ints*> label_lists(Network& network) {
  std::vector<Ints*> lists;
  for (NetworkFactor& factor : network.factors)
    lists.insert(lists.end(), {&factor.labels, &factor.row});
  for (GradientUse& use : network.gradients)
    lists.insert(lists.end(), {&use.examples, &use.tokens});
  for (Ints& axis : network.axes) lists.push_back(&axis);
  return lists;
}

void replace_label(Network& network, int64_t label, const Ints& parts) {
  for (Ints* list : label_lists(network)) {
    const auto found = std::ranges::find(*list, label);
    if (found != list->end()) list->insert(list->erase(found), parts.begin(), parts.end());
  }
}

// Gives two axes of one size the same labels, by splitting those that are coarser.
bool unify(Network& network, size_t axis, size_t other) {
  for (size_t i = 0; i < network.axes[axis].size(); ++i) {
    int64_t fine = network.axes[axis][i];
    int64_t coarse = network.axes[other][i];
    if (network.sizes[coarse] < network.sizes[fine]) std::swap(fine, coarse);
    if (network.sizes[coarse] % network.sizes[fine] != 0) return false;
    replace_label(
        network, coarse,
        joined({fine}, network.add_labels({network.sizes[coarse] / network.sizes[fine]})[0]));
  }
  return true;
}

// With labels of its own for `other`, whose axes follow.
void append(Network& network, Network other) {
  for (Ints* list : label_lists(other)) *list = shifted(*list, std::ssize(network.sizes));
  network.sizes = joined(network.sizes, other.sizes);
  std::ranges::move(other.factors, std::back_inserter(network.factors));
  std::ranges::move(other.gradients, std::back_inserter(network.gradients));
  std::ranges::move(other.axes, std::back_inserter(network.axes));
  network.is_negated ^= other.is_negated;
}

}  // namespace

Network Network::of_value(ValueId value, const Shape& shape) {
  Network network;
  network.axes = network.add_labels(shape);
  network.factors.push_back({value, network.kept_labels()});
  return network;
}

Ints Network::kept_labels() const {
  Ints labels;
  for (const Ints& axis : axes) labels = joined(labels, axis);
  return labels;
}

Shape Network::shape() const {
  Shape shape;
  for (const Ints& axis : axes) shape.push_back(product(picked(sizes, axis)));
  return shape;
}

std::vector<Ints> Network::add_labels(const Shape& shape) {
  std::vector<Ints> added;
  for (const int64_t size : shape) {
    added.push_back(size == 1 ? Ints{} : Ints{std::ssize(sizes)});
    if (size != 1) sizes.push_back(size);
  }
  return added;
}

std::optional<Network> product_of(const std::vector<Network>& operands,
                                  const std::vector<Ints>& operand_axes, const Ints& result_axes) {
  Network all;
  Ints numbers;
  for (size_t i = 0; i < operands.size(); ++i) {
    append(all, operands[i]);
    numbers = joined(numbers, operand_axes[i]);
  }
  std::map<int64_t, size_t> axis_with;  // by number
  for (size_t axis = 0; axis < numbers.size(); ++axis) {
    if (all.axes[axis].empty()) continue;
    const auto [first, is_new] = axis_with.emplace(numbers[axis], axis);
    if (!is_new && !unify(all, first->second, axis)) return std::nullopt;
  }
  std::vector<Ints> axes;
  for (const int64_t number : result_axes)
    axes.push_back(axis_with.contains(number) ? all.axes[axis_with[number]] : Ints{});
  all.axes = std::move(axes);
  return all;
}

std::optional<Network> reshaped(Network network, const Shape& shape) {
  // The old and the new labels, each as one axis after the new axes.
  const Ints old = network.kept_labels();
  network.axes = network.add_labels(shape);
  network.axes.push_back(network.kept_labels());
  network.axes.push_back(old);
  if (!unify(network, shape.size(), shape.size() + 1)) return std::nullopt;
  network.axes.resize(shape.size());
  return network;
}

std::optional<Network> sliced(Network network, int64_t axis, int64_t start, int64_t size) {
  if (size == network.shape()[axis]) return network;
  const int64_t label = network.axes[axis][0];
  const int64_t inner = network.shape()[axis] / network.sizes[label];
  if (start % inner != 0 || size % inner != 0) return std::nullopt;
  for (NetworkFactor& factor : network.factors) {
    if (contains(factor.row, label)) return std::nullopt;
    const int64_t position = std::ranges::find(factor.labels, label) - factor.labels.begin();
    if (position == std::ssize(factor.labels)) continue;
    factor.cutouts.push_back(
        {picked(network.sizes, factor.labels), position, start / inner, size / inner});
  }
  replace_label(network, label, network.add_labels({size / inner})[0]);
  return network;
}

}  // namespace plait::internal
