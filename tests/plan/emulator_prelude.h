// C++ for kHardwarePrelude and for what NVRTC has built in, after the PTX ISA and CUDA's manual.
#pragma once

namespace plait::test {

inline constexpr const char* kEmulatorPrelude = R"cuda(
typedef long long i64;
typedef unsigned long long u64;
typedef unsigned int u32;
typedef unsigned short u16;
typedef unsigned char u8;
typedef short i16;
typedef signed char i8;
#define FN inline
#define __shared__ static
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define memcpy __builtin_memcpy

struct Position { u32 x; };
struct Host {
  Position thread, block;
  void* shared;
  void (*sync_warp)();
  void (*sync_block)();
  double (*erfinv)(double);
};
static Host* host;
#define threadIdx host->thread
#define blockIdx host->block
#define __syncthreads host->sync_block

struct AnyPointer {
  void* address;
  template <class T> operator T*() const { return (T*)address; }
};
template <class... All, class... Done>
void call(void (*kernel)(All...), void** arguments, Done... done) {
  if constexpr (sizeof...(Done) == sizeof...(All)) kernel(done...);
  else call(kernel, arguments + 1, done..., AnyPointer{*arguments});
}

#define UNARY(F) \
  FN float F(float a) { return __builtin_##F##f(a); } FN double F(double a) { return __builtin_##F(a); }
#define BINARY(F) \
  FN float F(float a, float b) { return __builtin_##F##f(a, b); } \
  FN double F(double a, double b) { return __builtin_##F(a, b); }
UNARY(acos) UNARY(acosh) UNARY(asin) UNARY(asinh) UNARY(atan) UNARY(atanh) UNARY(cbrt) UNARY(ceil)
UNARY(cos) UNARY(cosh) UNARY(erf) UNARY(erfc) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(floor)
UNARY(lgamma) UNARY(log) UNARY(log10) UNARY(log1p) UNARY(log2) UNARY(logb) UNARY(rint) UNARY(sin)
UNARY(sinh) UNARY(sqrt) UNARY(tan) UNARY(tanh) UNARY(tgamma) UNARY(trunc)
BINARY(atan2) BINARY(copysign) BINARY(fdim) BINARY(fmax) BINARY(fmin) BINARY(fmod) BINARY(hypot)
BINARY(nextafter) BINARY(pow)
#define fmaf __builtin_fmaf
template <class T> T erfinv(T a) { return host->erfinv(a); }

#define __uint_as_float(x) __builtin_bit_cast(float, u32(x))
#define __float_as_uint(x) __builtin_bit_cast(u32, float(x))
#define __double_as_longlong(x) __builtin_bit_cast(i64, double(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, i64(x))
FN float __double2float_rz(double x) {
  const float y = x;
  return __builtin_fabs(y) > __builtin_fabs(x) ? __builtin_nextafterf(y, 0) : y;
}
FN i64 __double2ll_rz(double x) { return x >= 0x1p63 ? ~(1ULL << 63) : x <= -0x1p63 ? 1ULL << 63 : i64(x); }
FN int __double2int_rz(double x) { return x >= 0x1p31 ? ~(1U << 31) : x <= -0x1p31 ? 1U << 31 : int(x); }
FN u32 __double2uint_rz(double x) { return x >= 0x1p32 ? ~0U : x <= 0 ? 0 : u32(x); }

template <class T> void atomicAdd(T* target, T value) { *target += value; }
FN u64 atomicCAS(u64* target, u64 expected, u64 value) {
  const u64 old = *target;
  if (old == expected) *target = value;
  return old;
}

FN float from_f16(u16 x) { return __builtin_bit_cast(_Float16, x); }
FN u16 to_f16(float x) { return __builtin_bit_cast(u16, _Float16(x)); }
FN float from_bf16(u16 x) { return __uint_as_float(u32(x) << 16); }
FN u16 to_bf16(float x) {
  const u32 bits = __float_as_uint(x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
FN float round_bf16(float x) { return from_bf16(to_bf16(x)); }

struct alignas(16) Line { u32 words[4]; };
FN void load_without_caching(const void* from, u32 (&to)[4]) {
  for (int i = 0; i < 4; ++i) to[i] = ((const Line*)from)->words[i];
}

template <class T> void start_copy(T* to, const T* from, bool is_inside) {
  for (int i = 0; i < 4; ++i) ((Line*)to)->words[i] = is_inside ? ((const Line*)from)->words[i] : 0;
}
FN void wait_for_copies() {}
template <bool BF16> u32 pair_of_halves(float low, float high) {
  return (BF16 ? to_bf16 : to_f16)(low) | u32((BF16 ? to_bf16 : to_f16)(high)) << 16;
}
FN float rough_exp2(float x) { return exp2(x); }

FN float rough_reciprocal(float x) { return 1 / x; }
FN float greater_or_nan(float a, float b) { return a > b || a != a ? a : b; }

FN void accumulate_four(float* to, float a, float b, float c, float d) {
  if (u64(to) % 16 != 0) __builtin_trap();
  to[0] += a, to[1] += b, to[2] += c, to[3] += d;
}

// What all threads of the warp give, by lane. Two sets alternate, so one barrier is enough.
template <class T> const T* exchange(const T& own) {
  static T values[2][32];
  static bool turns[1024];
  T* all = values[turns[threadIdx.x] ^= 1];
  all[threadIdx.x % 32] = own;
  host->sync_warp();
  return all;
}

template <class T> T __shfl_xor_sync(u32, T value, int mask) {
  return exchange(value)[threadIdx.x % 32 ^ mask];
}

template <class T> T __shfl_sync(u32, T value, int lane) { return exchange(value)[lane]; }
template <class T> T __shfl_up_sync(u32, T value, int distance) {
  const int lane = threadIdx.x % 32;
  return exchange(value)[lane < distance ? lane : lane - distance];
}

template <bool TRANSPOSED> void load_matrices(const void* row, u32 (&to)[4]) {
  const Line* rows = exchange(*(const Line*)row);
  const int group = threadIdx.x % 32 / 4, pair = threadIdx.x % 4;
  for (int i = 0; i < 4; ++i, rows += 8) {
    const auto half = [&](int r) { return u32(u16(rows[r].words[group / 2] >> group % 2 * 16)); };
    to[i] = TRANSPOSED ? half(2 * pair) | half(2 * pair + 1) << 16 : rows[group].words[pair];
  }
}

template <bool BF16> void multiply_add(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  struct Fragments { float at[6][2]; } own;
  const u32 words[] = {a[0], a[1], a[2], a[3], b0, b1};
  for (int i = 0; i < 12; ++i) own.at[i / 2][i % 2] = (BF16 ? from_bf16 : from_f16)(words[i / 2] >> i % 2 * 16);
  const Fragments* all = exchange(own);
  for (int i = 0; i < 4; ++i) {
    const Fragments* row = all + threadIdx.x % 32 / 4 * 4;
    const Fragments* column = all + (threadIdx.x % 4 * 2 + i % 2) * 4;
    for (int k = 0; k < 16; ++k) {
      c[i] += row[k % 8 / 2].at[i / 2 + k / 8 * 2][k % 2] * column[k % 8 / 2].at[4 + k / 8][k % 2];
    }
  }
}

FN void multiply_add(double (&c)[4], double a0, double a1, double b) {
  struct Fragments { double a[2], b; };
  const Fragments* all = exchange(Fragments{{a0, a1}, b});
  for (int i = 0; i < 4; ++i) {
    const Fragments* row = all + threadIdx.x % 32 / 4 * 4;
    const Fragments* column = all + (threadIdx.x % 4 * 2 + i % 2) * 4;
    for (int k = 0; k < 4; ++k) c[i] += row[k].a[i / 2] * column[k].b;
  }
}
)cuda";

// For gemm_hardware_prelude: the epilogue's warps each multiply their own squares.
inline constexpr const char* kEmulatedGemm = R"cuda(
#define GRID_CONSTANT
struct TensorMap {
  TensorMap(AnyPointer from) { memcpy(this, from.address, sizeof(*this)); }
  const char* start;
  u64 extents[3], strides[2];

  u16 at(u64 side, u64 k, u64 z, bool along_depth) const {
    const u64 x = along_depth ? k : side, y = along_depth ? side : k;
    if (x >= extents[0] || y >= extents[1] || z >= extents[2]) return 0;
    if (u64(start) % 16 != 0 || strides[0] % 16 != 0 || strides[1] % 16 != 0) __builtin_trap();
    return *(const u16*)(start + 2 * x + y * strides[0] + z * strides[1]);
  }
};
struct Square {
  const u16* elements;
  void wait() const { host->sync_warp(); }
};

template <class G, class Epilogue>
void run_gemm(const TensorMap& lhs, const TensorMap& rhs, const u16* bias, Epilogue epilogue) {
  const int warp = threadIdx.x / 32;
  u16* square = (u16*)host->shared + warp * 64 * 64;
  const auto widened = G::BF16 ? from_bf16 : from_f16;
  for (int i = warp % 4; warp < 8 && has_tile<G>(i / (G::WIDTH / 64)); i += 4) {
    const Place at = place_square<G>(i, warp / 4);
    if (!is_inside<G>(at)) continue;
    for (int element = threadIdx.x % 32; element < 64 * 64; element += 32) {
      const int line = element / 64, column = at.column + element % 64;
      float sum = 0;
      for (int k = 0; k < G::DEPTH; ++k) {
        sum += widened(lhs.at(at.part * G::LINES + line, k, at.batch * G::LHS_BATCHED, G::LHS_ALONG_DEPTH)) *
               widened(rhs.at(column, k, at.batch * G::RHS_BATCHED, G::RHS_ALONG_DEPTH));
      }
      if (G::BIAS && column < G::COLUMNS) sum += widened(bias[column]);
      square[square_offset(line, element % 64)] = (G::BF16 ? to_bf16 : to_f16)(sum);
    }
    epilogue(at, Square{square});
    host->sync_warp();
  }
}
)cuda";

// For kWeightedMatmulPrelude: the threads share out the elements of the block's tiles.
inline constexpr const char* kEmulatedWeightedMatmul = R"cuda(
template <class G>
void weighted_gemm(const TensorMap& lhs, const TensorMap& rhs, const float* weights, const u8* counts, float* result) {
  const auto widened = G::BF16 ? from_bf16 : from_f16;
  if (G::EACH % (64 / G::RUN) != 0) __builtin_trap();
  for (int turn = 0; has_tile<G>(turn); ++turn) {
    const Place at = place_tile<G>(turn);
    for (int element = threadIdx.x; element < 128 * G::WIDTH; element += 384) {
      const int row = at.part * 64 + element / G::WIDTH, column = at.column + element % G::WIDTH;
      if (row >= G::ROWS || column >= G::COLUMNS) continue;
      float total = 0;
      for (int example = at.batch * G::EACH; example < (at.batch + 1) * G::EACH && example < G::EXAMPLES; ++example) {
        float sum = 0;
        for (int k = 0; k < G::TOKENS; ++k) sum += widened(lhs.at(row, k, example, false)) * widened(rhs.at(column, k, example, false));
        if (counts[example]) total += weights[example] * sum;
      }
      result[(i64(at.batch) * G::ROWS + row) * G::COLUMNS + column] = total;
    }
  }
}
)cuda";

// For kGramSumsPrelude: a thread takes an example.
inline constexpr const char* kEmulatedGramSums = R"cuda(
template <class G> void gram_gemm(const TensorMap& left, const TensorMap& right, double* result) {
  const auto widened = G::BF16 ? from_bf16 : from_f16;
  const int example = blockIdx.x * (G::LINES / G::TOKENS) + threadIdx.x;
  if (threadIdx.x >= G::LINES / G::TOKENS || example >= G::EXAMPLES) return;
  const auto gram = [&](const TensorMap& map, int i, int j) {
    float sum = 0;
    for (u64 k = 0; k < map.extents[0]; ++k) {
      sum += widened(map.at(example * G::TOKENS + i, k, 0, true)) * widened(map.at(example * G::TOKENS + j, k, 0, true));
    }
    return double(sum);
  };
  double lengths[2][G::TOKENS], sums[5] = {};
  for (int i = 0; i < 2 * G::TOKENS; ++i) lengths[i % 2][i / 2] = sqrt(gram(i % 2 ? right : left, i / 2, i / 2) + 0x1p-126);
  for (int i = 0; i < G::TOKENS; ++i) {
    for (int j = 0; j < G::TOKENS; ++j) {
      const double l = gram(left, i, j), r = gram(right, i, j), a = lengths[0][i] * lengths[0][j], g = lengths[1][i] * lengths[1][j];
      sums[0] += l * r, sums[1] += __builtin_fabs(l * r), sums[2] += a * __builtin_fabs(r), sums[3] += __builtin_fabs(l) * g, sums[4] += a * g;
    }
  }
  memcpy(result + 5 * example, sums, sizeof sums);
}
)cuda";

}  // namespace plait::test
