// The decomposition of argsort. Short rows count, for each element, those that come before it. To
// find a few first elements, long rows do that in blocks and go on with each block's first. The
// rest go through a bitonic network, of about log2(length)^2 / 2 steps.
#include <algorithm>
#include <bit>
#include <limits>

#include "plait/graph/core/element.h"
#include "plait/rewrite/decompose/blocks.h"
#include "plait/rewrite/decompose/rules.h"
#include "plait/trace/ops.h"

namespace plait::internal::decompositions {
namespace {

constexpr int64_t kLongestCounted = 256;
constexpr int64_t kShortestBlock = 16;
constexpr int64_t kBlockPerSurvivor = 4;

// Elements along the last axis, and where they came from.
struct Items {
  Tensor keys;
  Tensor positions;
};

class Order {
 public:
  explicit Order(bool descending) : descending_(descending) {}

  // A total order, since positions settle ties.
  Tensor precedes(const Items& a, const Items& b) const {
    const Tensor was_earlier = a.positions < b.positions;
    const Tensor may_precede = may_come_first(a.keys, b.keys);
    return where(was_earlier, may_precede, !may_come_first(b.keys, a.keys));
  }

  // No key comes after this one. At the end of a row it therefore stays there.
  Scalar last_key(DType dtype) const {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    if (dtype == boolean) return !descending_;
    if (is_float(dtype) && !descending_) return std::numeric_limits<double>::quiet_NaN();
    return convert(descending_ ? -kInfinity : kInfinity, dtype);
  }

 private:
  Tensor may_come_first(const Tensor& a, const Tensor& b) const {
    const Tensor& low = descending_ ? b : a;
    const Tensor& high = descending_ ? a : b;
    const Tensor is_ordered = low <= high;
    return is_float(a.dtype()) ? logical_or(is_ordered, is_nan(high)) : is_ordered;
  }

  bool descending_;
};

// Not `sum`, which would widen to i64.
Tensor add_up(const Tensor& x) { return record(Op::sum, {x}, {{"axes", Ints{x.rank() - 1}}}); }

Tensor first_by_counting(const Tensor& keys, int64_t count, const Order& order) {
  const Tensor positions = iota(keys.size(-1), i32);
  const Items others = {unsqueeze(keys, -2), positions};
  const Items own = {unsqueeze(keys, -1), unsqueeze(positions, 1)};
  const Tensor ranks = unsqueeze(add_up(cast(order.precedes(others, own), i32)), -2);
  const Tensor has_rank = ranks == unsqueeze(iota(count, i32), 1);
  return add_up(where(has_rank, positions, 0));
}

// Equal survivors keep their order, so each round may go by its own positions.
Tensor first_by_rounds(const Tensor& keys, int64_t count, int64_t block, const Order& order) {
  Items items = {keys, broadcast_to(iota(keys.size(-1)), keys.shape())};
  while (items.keys.size(-1) > block) {
    const Items blocks = {in_blocks(items.keys, block, order.last_key(keys.dtype())),
                          in_blocks(items.positions, block, 0)};
    const Tensor chosen = first_by_counting(blocks.keys, count, order);
    items = {flatten(gather(blocks.keys, -1, chosen), -2, -1),
             flatten(gather(blocks.positions, -1, chosen), -2, -1)};
  }
  return gather(items.positions, -1, first_by_counting(items.keys, count, order));
}

// Cuts the rows into pairs of runs, and orders each element with its partner in the other run: the
// one at the same place, or at the mirrored place.
Items exchange(const Items& items, int64_t run, bool mirrored, const Order& order) {
  const Shape pairs = {-1, 2, run};
  const Ints axes = mirrored ? Ints{1, 2} : Ints{1};
  const Items own = {reshape(items.keys, pairs), reshape(items.positions, pairs)};
  const Items partner = {flip(own.keys, axes), flip(own.positions, axes)};
  const Tensor in_first_run = unsqueeze(iota(2) == 0, 1);
  const Tensor stays = order.precedes(own, partner) == in_first_run;
  return {where(stays, own.keys, partner.keys), where(stays, own.positions, partner.positions)};
}

Tensor all_by_network(const Tensor& keys, const Order& order) {
  const auto length = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(keys.size(-1))));
  const Tensor padded =
      padded_along_last(keys, 0, length - keys.size(-1), order.last_key(keys.dtype()));
  Items items = {padded, broadcast_to(iota(length, fits(length, i32) ? i32 : i64), padded.shape())};
  for (int64_t sorted = 1; sorted < length; sorted *= 2) {
    for (int64_t run = sorted; run >= 1; run /= 2) {
      items = exchange(items, run, /*mirrored=*/run == sorted, order);
    }
  }
  return reshape(items.positions, padded.shape());
}

Tensor first_positions(const Tensor& keys, int64_t count, const Order& order) {
  const int64_t block = std::max(kShortestBlock, kBlockPerSurvivor * count);
  if (std::min(keys.size(-1), block) > kLongestCounted) {
    return slice(all_by_network(keys, order), -1, 0, count);
  }
  return keys.size(-1) <= block ? first_by_counting(keys, count, order)
                                : first_by_rounds(keys, count, block, order);
}

}  // namespace

Tensors argsort(const Tensors& operands, const Attributes& attributes) {
  const int64_t axis = attributes.integer("axis");
  const int64_t count = attributes.integer("count");
  Shape shape = operands[0].shape();
  fixed_size(shape[axis], "to decompose a sort, its length");
  shape[axis] = fixed_size(count, "to decompose a sort, its count");
  if (product(shape) == 0) return {zeros(shape, i64)};
  const Tensor positions = first_positions(move_axis(operands[0], axis, -1), count,
                                           Order(attributes.flag("descending")));
  return {move_axis(Trace::current().cast_if_needed(positions, i64, kRuleCast), -1, axis)};
}

}  // namespace plait::internal::decompositions
