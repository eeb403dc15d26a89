#include "plait/exec/codegen/prelude.h"

#include <array>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "plait/exec/codegen/builtins/builtins.h"

namespace plait::internal {
namespace {

// graph/core/element.h defines what the conversions mean, and exec/formula.h the floored division.
constexpr const char* kCommon = R"cuda(
template <class T> struct Wrapping { typedef T type; };
template <> struct Wrapping<int> { typedef u32 type; };
template <> struct Wrapping<i64> { typedef u64 type; };

template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack { T at[N]; };

// A pack as whole registers. Of a pack of halves the compiler makes a register for each, and so
// waits for its load at once.
template <class P> using Words = Pack<u32, sizeof(P) / 4>;
template <class To, class From> FN To bits_as(const From& from) {
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

// For what no one reads again soon. It then takes no other line's place in the L2 cache.
template <class P> FN P read_once(const P* from) {
  if constexpr (sizeof(P) != 16) return *from;
  else {
    Words<P> to;
    load_without_caching(from, to.at);
    return bits_as<P>(to);
  }
}

FN float round_f16(float x) { return from_f16(to_f16(x)); }
FN float round_to_odd(double x) {
  const float y = __double2float_rz(x);
  return y == x ? y : __uint_as_float(__float_as_uint(y) | 1);
}
FN i64 saturate_i64(double x) { return x != x ? 0 : __double2ll_rz(x); }
FN int saturate_i32(double x) { return x != x ? 0 : __double2int_rz(x); }
FN u32 saturate_u32(double x) { return x != x ? 0 : __double2uint_rz(x); }
FN i16 saturate_i16(double x) { return x >= 32767 ? 32767 : x <= -32768 ? -32768 : saturate_i32(x); }
FN i8 saturate_i8(double x) { return x >= 127 ? 127 : x <= -128 ? -128 : saturate_i32(x); }
FN u8 saturate_u8(double x) { return x >= 255 ? 255 : saturate_u32(x); }

template <class T> FN T floored_remainder(T a, T b) {
  T r;
  if constexpr (T(0.5) != 0) {
    r = fmod(a, b);
    if (r == 0) return copysign(T(0), b);
  } else {
    if (b == 0) return a;
    if (b < 0 && b == T(-1)) return 0;
    r = a % b;
  }
  return r != 0 && (r < 0) != (b < 0) ? T(r + b) : r;
}
template <class T> FN T floored_quotient(T a, T b) {
  if constexpr (T(0.5) != 0) {
    if (b == 0) return a / b;
    const T r = fmod(a, b);
    const T q = (a - r) / b - (r != 0 && (r < 0) != (b < 0) ? 1 : 0);
    if (q == 0) return copysign(T(0), a / b);
    return q - floor(q) > T(0.5) ? floor(q) + 1 : floor(q);
  } else {
    if (b == 0) return 0;
    if (b < 0 && b == T(-1)) return T(-typename Wrapping<T>::type(a));
    return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
  }
}

FN i64 check_index(i64 index, i64 limit, bool counts, i64* error, int site) {
  if (u64(index) < u64(limit)) return index;
  if (counts && atomicCAS((u64*)error, 0ULL, u64(site) + 1) == 0) error[1] = index;
  return 0;
}

template <class T> FN void accumulate(T* target, T value) { atomicAdd(target, value); }
FN void accumulate(i64* target, i64 value) { atomicAdd((u64*)target, u64(value)); }

// Combines the values of COUNT threads that are STRIDE apart, in a fixed order, for all of them.
// Each warp needs STRIDE slots.
typedef Pack<u8, 32> Slot;
template <int STRIDE, int COUNT, int LANES, class T, class Combine>
FN void across_threads(T* values, Slot* shared, Combine combine) {
  constexpr int SPAN = STRIDE * COUNT;
#pragma unroll
  for (int step = STRIDE; step < (SPAN < 32 ? SPAN : 32); step *= 2) {
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) {
      const T own = values[lane], other = T(__shfl_xor_sync(0xffffffffu, +own, step));
      values[lane] = threadIdx.x & step ? combine(other, own) : combine(own, other);
    }
  }
  if constexpr (SPAN > 256 && STRIDE * LANES == 1) {
    T* slots = (T*)shared;
    if (threadIdx.x % 32 == 0) slots[threadIdx.x / 32] = *values;
    __syncthreads();
    *values = slots[threadIdx.x / SPAN * (SPAN / 32) + threadIdx.x % (SPAN / 32)];
    across_threads<1, SPAN / 32, 1>(values, shared, combine);
    __syncthreads();
  } else if constexpr (SPAN > 32) {
    constexpr int GROUP = LANES * sizeof(T) < sizeof(Slot) ? LANES : sizeof(Slot) / sizeof(T);
    Pack<T, GROUP>* slots = (Pack<T, GROUP>*)shared + threadIdx.x % STRIDE;
#pragma unroll
    for (int first = 0; first < LANES; first += GROUP) {
      T* group = values + first;
      Pack<T, GROUP> pack;
#pragma unroll
      for (int lane = 0; lane < GROUP; ++lane) pack.at[lane] = group[lane];
      if (threadIdx.x % 32 < STRIDE) slots[threadIdx.x / 32 * STRIDE] = pack;
      __syncthreads();
#pragma unroll
      for (int warp = 0; warp < SPAN / 32; ++warp) {
        pack = slots[(threadIdx.x / SPAN * (SPAN / 32) + warp) * STRIDE];
#pragma unroll
        for (int lane = 0; lane < GROUP; ++lane) {
          group[lane] = warp == 0 ? pack.at[lane] : combine(group[lane], pack.at[lane]);
        }
      }
      __syncthreads();
    }
  }
}

// Gives the first COLUMNS threads the sums of the values of those that are COLUMNS apart.
template <int COLUMNS, int ROWS, int LANES> FN void across_rows(float (&values)[LANES], Pack<float, LANES>* shared) {
  shared[threadIdx.x] = bits_as<Pack<float, LANES>>(values);
  __syncthreads();
  for (int row = 1; row < ROWS && threadIdx.x < COLUMNS; ++row) {
    const Pack<float, LANES> other = shared[row * COLUMNS + threadIdx.x];
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) values[lane] += other.at[lane];
  }
  __syncthreads();
}

FN double rough_reciprocal(double x) { return 1 / x; }
)cuda";

// Philox4x32-10. The compiler computes a block once for the lanes that share it.
constexpr const char* kRandom = R"cuda(
template <class T> FN T op_random_bits(T key0, T key1, i64 counter, i64 stream, i64 word) {
  u32 a = counter, b = u64(counter) >> 32, c = stream, d = u64(stream) >> 32;
#pragma unroll
  for (int round = 0; round < 10; ++round, key0 += 0x9E3779B9, key1 += 0xBB67AE85) {
    const u64 first = u64(a) * 0xD2511F53, second = u64(c) * 0xCD9E8D57;
    a = u32(second >> 32) ^ b ^ key0;
    c = u32(first >> 32) ^ d ^ key1;
    b = second;
    d = first;
  }
  return word == 0 ? a : word == 1 ? b : word == 2 ? c : d;
}
)cuda";

struct Formula {
  const char* op;
  const char* parameters;
  const char* expression;
};

constexpr std::array kFormulas = {
#define PLAIT_UNARY(name, domain, result, cast_class, traits, aten, onnx, hlo, ...) \
  Formula{#name, "T a", #__VA_ARGS__},
#define PLAIT_BINARY(name, domain, result, cast_class, traits, aten, onnx, hlo, ...) \
  Formula{#name, "T a, T b", #__VA_ARGS__},
#include "plait/graph/elementwise.def"
};

}  // namespace

std::string cuda_prelude(const std::string& kernels) {
  std::string text = absl::StrCat(kHardwarePrelude, kCommon);
  if (absl::StrContains(kernels, "Tile<")) text += kMatmulPrelude;
  if (absl::StrContains(kernels, "_gemm<")) text += kGemmTilePrelude + gemm_hardware_prelude();
  if (absl::StrContains(kernels, "weighted_gemm<")) text += kWeightedMatmulPrelude;
  if (absl::StrContains(kernels, "gram_gemm<")) text += kGramSumsPrelude;
  if (absl::StrContains(kernels, "attend<")) text += kAttentionPrelude;
  if (absl::StrContains(kernels, "merge_items(")) text += kSortPrelude;
  if (absl::StrContains(kernels, "op_random_bits<")) text += kRandom;
  for (const auto& [op, parameters, expression] : kFormulas) {
    if (!absl::StrContains(kernels, absl::StrCat("op_", op, "<"))) continue;
    absl::StrAppend(&text, "template <class T, class U = typename Wrapping<T>::type> FN auto op_",
                    op, "(", parameters, ") { return ", expression, "; }\n");
  }
  return text;
}

}  // namespace plait::internal
