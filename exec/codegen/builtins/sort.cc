// A merge sort. Items are all different, so any sort of them is stable.
#include "absl/strings/substitute.h"
#include "plait/exec/codegen/builtins/builtins.h"
#include "plait/exec/codegen/expression.h"

namespace plait::internal {

const char* const kSortPrelude = R"cuda(
constexpr u64 LAST_ITEM = ~0ULL;

// Unsigned numbers in the keys' order. NaN is the largest, and adding 0 makes -0 equal 0.
FN u32 order_of(float x) {
  const u32 bits = __float_as_uint(x + 0.f);
  return x != x ? ~0U : bits >> 31 ? ~bits : bits | 1U << 31;
}
FN u64 order_of(double x) {
  const u64 bits = __double_as_longlong(x + 0.);
  return x != x ? ~0ULL : bits >> 63 ? ~bits : bits | 1ULL << 63;
}
FN u32 order_of(int x) { return u32(x) ^ 1U << 31; }
FN u64 order_of(i64 x) { return u64(x) ^ 1ULL << 63; }
template <class T> FN u32 order_of(T x) { return T(-1) < T(0) ? order_of(int(x)) : x; }

// `a` holds a run of `na` items and then one of `nb`. How many of their first `rank` are the first run's.
FN int merge_path(const u64* a, int na, int nb, int rank) {
  int low = rank > nb ? rank - nb : 0, high = rank < na ? rank : na;
  while (low < high) {
    const int middle = (low + high) >> 1;
    if (a[na + rank - 1 - middle] < a[middle]) high = middle; else low = middle + 1;
  }
  return low;
}

// Their items from `rank` on.
template <int ITEMS> FN void merge_items(const u64* a, int na, int nb, int rank, u64 (&own)[ITEMS]) {
  int i = merge_path(a, na, nb, rank), j = na + rank - i;
  u64 x = i < na ? a[i] : LAST_ITEM, y = j < na + nb ? a[j] : LAST_ITEM;
#pragma unroll
  for (int k = 0; k < ITEMS; ++k) {
    const bool second = y < x;
    own[k] = second ? y : x;
    const int next = second ? ++j : ++i;
    const u64 item = next < (second ? na + nb : na) ? a[next] : LAST_ITEM;
    x = second ? x : item;
    y = second ? item : y;
  }
}

// An odd ITEMS keeps the threads on different banks.
template <int ITEMS> FN void share_items(const u64 (&own)[ITEMS], u64* tile) {
  __syncthreads();
#pragma unroll
  for (int k = 0; k < ITEMS; ++k) tile[threadIdx.x * ITEMS + k] = own[k];
  __syncthreads();
}
)cuda";

namespace {

// Around `middle`, which leaves the tile in order.
KernelBody with_tile(const CustomSignature& call, const std::string& middle) {
  const int64_t threads = call.attribute<int64_t>("threads");
  const int64_t tile = call.attribute<int64_t>("tile");
  const Shape& shape = call.results[0].shape;
  return {absl::Substitute(
              R"(  constexpr int THREADS = $0, TILE = $1, ITEMS = TILE / THREADS, TILES = $2;
  __shared__ u64 tile[TILE];
  const i64 row = blockIdx.x / TILES;
  const int first = blockIdx.x % TILES * TILE;
  u64 own[ITEMS];
$3#pragma unroll
  for (int k = 0; k < ITEMS; ++k) {
    p1[i64(blockIdx.x) * TILE + k * THREADS + threadIdx.x] = tile[k * THREADS + threadIdx.x];
  }
)",
              threads, tile, shape[1] / tile, middle),
          product(shape) / tile, threads};
}

}  // namespace

KernelBody write_sort_tiles(const CustomSignature& call) {
  const TensorType& source = call.operands[0];
  std::string item = absl::StrCat("p0[row * ", source.shape[1], " + at]");
  if (call.attributes.contains("shift")) {
    item = absl::Substitute("u64($0u32(order_of($1) >> $2)) << 32 | at",
                            call.attribute<bool>("descending") ? "~" : "",
                            from_memory(item, source.dtype), call.attribute<int64_t>("shift"));
  }
  return with_tile(call, absl::Substitute(R"(#pragma unroll
  for (int k = 0; k < ITEMS; ++k) {
    const int at = first + k * THREADS + threadIdx.x;
    own[k] = at < $0 ? u64($1) : LAST_ITEM;
  }
#pragma unroll
  for (int round = 0; round < ITEMS; ++round) {
#pragma unroll
    for (int k = round % 2; k + 1 < ITEMS; k += 2) {
      const u64 a = own[k], b = own[k + 1];
      own[k] = b < a ? b : a;
      own[k + 1] = b < a ? a : b;
    }
  }
  share_items(own, tile);
  for (int pair = 2; pair <= THREADS; pair *= 2) {
    const int rank = (threadIdx.x & (pair - 1)) * ITEMS, run = pair / 2 * ITEMS;
    merge_items(tile + threadIdx.x * ITEMS - rank, run, run, rank, own);
    share_items(own, tile);
  }
)",
                                          source.shape[1], item));
}

KernelBody write_merge_runs(const CustomSignature& call) {
  return with_tile(call, absl::Substitute(R"(  constexpr int RUN = $0;
  const int rank = first % (2 * RUN), left = TILES * TILE - (first - rank);
  const int na = left < RUN ? left : RUN, nb = left - na < RUN ? left - na : RUN;
  const u64* a = (const u64*)p0 + row * TILES * TILE + (first - rank);
  __shared__ int cuts[2];
  if (threadIdx.x < 2) cuts[threadIdx.x] = merge_path(a, na, nb, rank + threadIdx.x * TILE);
  __syncthreads();
  const int cut = cuts[0], from_a = cuts[1] - cut;
#pragma unroll
  for (int k = 0; k < ITEMS; ++k) {
    const int at = k * THREADS + threadIdx.x;
    tile[at] = a[at < from_a ? cut + at : na + rank - cut + at - from_a];
  }
  __syncthreads();
  merge_items(tile, from_a, TILE - from_a, threadIdx.x * ITEMS, own);
  share_items(own, tile);
)",
                                          call.attribute<int64_t>("run")));
}

}  // namespace plait::internal
