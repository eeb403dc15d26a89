// Sorts and running sums as calls of built-in kernels, each over tiles of a row.
#include <bit>

#include "plait/exec/plan/lower/passes.h"
#include "plait/exec/plan/lower/rules.h"
#include "plait/graph/core/element.h"
#include "plait/trace/ops.h"

namespace plait::internal {
namespace {

// Shorter rows, and a few first elements, are found by counting in fused kernels.
constexpr int64_t kLeastLength = 65;
constexpr int64_t kLeastCount = 5;
constexpr int64_t kMaxSortedLength = int64_t{1} << 29;
constexpr int64_t kItemsPerThread = 7;
constexpr int64_t kMaxSortThreads = 512;
constexpr int64_t kMaxSegment = 512;

// The first `count` items of each row, in order. `how` is empty if `source` holds items already.
Tensor first_items(const Tensor& source, int64_t count, CustomAttributes how) {
  const int64_t rows = source.size(0);
  const auto needed = static_cast<uint64_t>(ceil_div(source.size(1), kItemsPerThread));
  const int64_t threads =
      std::clamp<int64_t>(static_cast<int64_t>(std::bit_ceil(needed)), 32, kMaxSortThreads);
  const int64_t tile = threads * kItemsPerThread;
  const int64_t tiles = ceil_div(source.size(1), tile);
  how.insert({{"threads", threads}, {"tile", tile}});
  Tensor items = record_builtin("sort_tiles", {source}, TensorType{i64, {rows, tiles * tile}}, how);
  if (tiles > 1 && count <= tile / 4) {
    // Only each tile's first ones can be among the first of all.
    return first_items(flatten(slice(reshape(items, {rows, tiles, tile}), 2, 0, count), 1), count,
                       {});
  }
  for (int64_t run = tile; run < tiles * tile; run *= 2) {
    items = record_builtin("merge_runs", {items}, items.type(),
                           {{"run", run}, {"threads", threads}, {"tile", tile}});
  }
  return slice(items, 1, 0, count);
}

// An item has room for 32 bits of a key. Longer keys are sorted twice, the low half first.
Tensor first_positions(const Tensor& keys, int64_t count, bool descending) {
  const auto by_bits = [&](const Tensor& x, int64_t shift, int64_t wanted) {
    return first_items(x, wanted, {{"descending", descending}, {"shift", shift}}) &
           int64_t{0xffffffff};
  };
  if (size_of(keys.dtype()) <= 4) return by_bits(keys, 0, count);
  const Tensor order = by_bits(keys, 0, keys.size(1));
  return gather(order, 1, by_bits(gather(keys, 1, order), 32, count));
}

// Each segment's running sums, plus the total of the segments before it.
Tensor running_sums(const Tensor& x) {
  const int64_t length = x.size(1);
  const int64_t segment = std::min(kMaxSegment, ceil_div(length, 32) * 32);
  Tensor within = record_builtin("scan_segments", {x}, x.type(), {{"segment", segment}});
  if (length <= segment) return within;
  const Tensor before =
      pad(running_sums(slice(within, 1, segment - 1, length - 1, segment)), {{0, 0}, {1, 0}});
  const Tensor spread = broadcast_to(unsqueeze(before, 2), joined(before.shape(), {segment}));
  return within + slice(flatten(spread, 1), 1, 0, length);
}

Tensors lowered(const Node& node, const Tensors& operands, const TensorType& result) {
  const int64_t axis = node.attributes.integer("axis");
  const Tensor x = move_axis(operands[0], axis, -1);
  const Tensor rows = reshape(x, {-1, x.size(-1)});
  const Tensor y = node.op == Op::argsort
                       ? first_positions(rows, node.attributes.integer("count"),
                                         node.attributes.flag("descending"))
                       : running_sums(converted(rows, accumulator_type(x.dtype())));
  return {
      converted(move_axis(reshape(y, joined(head(x.shape(), x.rank() - 1), {y.size(1)})), -1, axis),
                result.dtype)};
}

}  // namespace

bool is_native_sort_or_scan(const GraphData& graph, const Node& node, const Target& target) {
  if (!target.is_gpu() || (node.op != Op::argsort && node.op != Op::cumsum)) return false;
  const auto& [dtype, shape] = graph.types[node.operands[0]];
  const int64_t axis = node.attributes.integer("axis");
  if (shape[axis] < kLeastLength || product(shape) == 0) return false;
  if (node.op == Op::argsort) {
    return node.attributes.integer("count") >= kLeastCount && shape[axis] <= kMaxSortedLength;
  }
  // Along an outer axis, the decomposition reads neighbours together and needs no transposition.
  return !is_narrow_integer(dtype) && product(tail(shape, std::ssize(shape) - axis)) == shape[axis];
}

GraphData lower_sorts_and_scans(GraphData graph, const PlanOptions& /*options*/) {
  return replace_ops(std::move(graph), {Op::argsort, Op::cumsum}, lowered);
}

}  // namespace plait::internal
