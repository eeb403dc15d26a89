#include "plait/exec/plan/lower/laplacian/fingerprints.h"

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <random>
#include <string>

#include "absl/numeric/int128.h"
#include "plait/graph/core/fail.h"

namespace plait::internal {

std::optional<std::vector<Arrangement>> by_axis(const Arrangement& all, const Shape& shape) {
  std::vector<Arrangement> groups(shape.size());
  auto next = all.begin();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    int64_t size = 1;
    for (; size < shape[axis] && next != all.end(); ++next) {
      size *= next->size;
      groups[axis].push_back(*next);
    }
    if (size != shape[axis]) return std::nullopt;
  }
  return groups;
}

std::optional<Arrangement> operand_arrangement(const GraphData& graph, const Node& node, size_t i,
                                               const Arrangement& all) {
  const Shape& own = graph.types[node.operands[i]].shape;
  const Shape& shape = graph.types[node.results[0]].shape;
  if (node.op != Op::transpose && product(own) == product(shape)) return all;
  const std::optional<std::vector<Arrangement>> groups = by_axis(all, shape);
  if (!groups) return std::nullopt;
  const Ints axes = node.op == Op::transpose
                        ? inverse_permutation(node.attributes.ints("permutation"))
                        : range(std::ssize(shape) - std::ssize(own), std::ssize(shape));
  Arrangement result;
  for (size_t axis = 0; axis < own.size(); ++axis) {
    if (own[axis] > 1) std::ranges::copy((*groups)[axes[axis]], std::back_inserter(result));
  }
  return result;
}

bool keeps_values(const GraphData& graph, const Node& node) {
  if (node.op != Op::cast) return only_rearranges(node.op) || node.op == Op::broadcast;
  return is_float(graph.types[node.operands[0]].dtype) &&
         is_float(graph.types[node.results[0]].dtype) &&
         node.attributes.text("reason") != kUserCast;
}

Fingerprint Fingerprint::operator*(Fingerprint other) const {
  return Fingerprint(absl::Uint128Low64(absl::uint128(value_) * other.value_ % kPrime));
}

// The same in every process, since plans must be.
Fingerprint Fingerprint::mixed(uint64_t other) const {
  std::seed_seq words = {value_, value_ >> 32, other, other >> 32};
  std::array<uint32_t, 2> halves = {};
  words.generate(halves.begin(), halves.end());
  return Fingerprint(std::bit_cast<uint64_t>(halves));
}

Fingerprint Fingerprints::of(ValueId value, const Arrangement& arrangement, int depth) {
  constexpr int kMaxDepth = 256;
  constexpr int64_t kMaxComparedBytes = 1 << 24;
  if (const auto known = known_.find({value, arrangement}); known != known_.end())
    return known->second;
  const Node* node = links_.producer(value);
  std::optional<Fingerprint> result;
  if (node != nullptr && depth < kMaxDepth) result = of_formula(*node, arrangement, depth + 1);
  if (!result) {
    result = Fingerprint().mixed(value);
    // The directions are often two copies of one identity matrix.
    const TensorType& type = links_.type(value);
    if (node != nullptr && node->op == Op::constant && type.num_bytes() <= kMaxComparedBytes) {
      std::string bytes(type.num_bytes(), 0);
      throw_if_error(node->attributes.array("value").copy_to_bytes(bytes.data(), bytes.size()));
      result = Fingerprint(std::hash<std::string>()(bytes)).mixed(static_cast<int>(type.dtype));
    }
    for (const auto& [name, size] : arrangement) result = result->mixed(name).mixed(size);
  }
  return known_[{value, arrangement}] = *result;
}

std::optional<Fingerprint> Fingerprints::of_formula(const Node& node,
                                                    const Arrangement& arrangement, int depth) {
  if (node.op == Op::full || node.op == Op::literal) {
    const double number = node.attributes.scalar("value").to_double();
    if (!is_float(links_.type(node.results[0]).dtype)) return std::nullopt;
    return number == 0 || number == 1 ? Fingerprint(static_cast<uint64_t>(number))
                                      : Fingerprint(1).mixed(std::bit_cast<uint64_t>(number));
  }
  const bool is_view = keeps_values(links_.graph(), node);
  // As the gradient of an inner product has.
  const bool scales = node.op == Op::dot_general && (links_.type(node.operands[0]).rank() == 0 ||
                                                     links_.type(node.operands[1]).rank() == 0);
  if (!is_view && !scales &&
      (info(node.op).family != Family::elementwise ||
       node.attributes.begin() != node.attributes.end())) {
    return std::nullopt;
  }
  std::vector<Fingerprint> x;
  for (size_t i = 0; i < node.operands.size(); ++i) {
    const auto own = operand_arrangement(links_.graph(), node, i, arrangement);
    if (!own) return std::nullopt;
    x.push_back(of(node.operands[i], *own, depth));
  }
  if (is_view) return x[0];
  if (is_float(links_.type(node.results[0]).dtype)) {
    if (node.op == Op::add) return x[0] + x[1];
    if (node.op == Op::subtract) return x[0] + -x[1];
    if (node.op == Op::negate) return -x[0];
    if (node.op == Op::multiply || scales) return x[0] * x[1];
    if (node.op == Op::divide) return x[0] * x[1].reciprocal();
    if (node.op == Op::where) return x[0] * (x[1] + -x[2]) + x[2];
  }
  Fingerprint result = Fingerprint(2).mixed(static_cast<uint64_t>(node.op));
  for (const Fingerprint operand : x) result = result.mixed(operand);
  return result;
}

}  // namespace plait::internal
