// A value as a sum of products of factors that have yet to be multiplied: a tensor network. A label
// counts through a part of an axis, so a reshape only regroups labels.
#pragma once

#include <optional>
#include <vector>

#include "plait/graph/ir.h"

namespace plait::internal {

// Of a factor when it has this `shape`.
struct Cutout {
  Shape shape;
  int64_t axis = 0;
  int64_t start = 0;
  int64_t size = 0;
};

struct NetworkFactor {
  ValueId value = 0;
  Ints labels;  // in the row-major order of its elements
  std::vector<Cutout> cutouts = {};
  bool is_reciprocal = false;
  // For the indices of this scatter_add. The factor is 1 where the label `row` equals the index.
  const Node* scatter = nullptr;
  Ints row = {};
};

// One per-sample gradient among the factors.
struct GradientUse {
  const Node* source = nullptr;
  Ints examples;
  Ints tokens;
};

// The product of the factors, summed over the labels that are on no axis. No label has size 1.
struct Network {
  Ints sizes;  // by label
  std::vector<NetworkFactor> factors;
  std::vector<GradientUse> gradients = {};
  std::vector<Ints> axes = {};  // the labels of each, outermost first
  bool is_negated = false;

  static Network of_value(ValueId value, const Shape& shape);

  Ints kept_labels() const;
  Shape shape() const;
  // One for each axis that is longer than 1.
  std::vector<Ints> add_labels(const Shape& shape);
};

// These give nothing where sizes do not divide into each other.

// As einsum does. Each axis has a number, and one of size 1 broadcasts.
std::optional<Network> product_of(const std::vector<Network>& operands,
                                  const std::vector<Ints>& operand_axes, const Ints& result_axes);
std::optional<Network> reshaped(Network network, const Shape& shape);
std::optional<Network> sliced(Network network, int64_t axis, int64_t start, int64_t size);

}  // namespace plait::internal
