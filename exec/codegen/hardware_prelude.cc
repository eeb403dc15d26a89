// All that generated code says in PTX. Tests put C++ in its place, and run the rest on the CPU.
#include "plait/exec/codegen/prelude.h"

namespace plait::internal {

const char* const kHardwarePrelude = R"cuda(
typedef long long i64;
typedef unsigned long long u64;
typedef unsigned int u32;
typedef unsigned short u16;
typedef unsigned char u8;
typedef short i16;
typedef signed char i8;
#define FN __device__ __forceinline__

FN float from_f16(u16 x) { float y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
FN u16 to_f16(float x) { u16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
FN float from_bf16(u16 x) { return __uint_as_float(u32(x) << 16); }
FN u16 to_bf16(float x) {
#if __CUDA_ARCH__ >= 800
  u16 y; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y;
#else
  const u32 bits = __float_as_uint(x);
  return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}
FN float round_bf16(float x) {
#if __CUDA_ARCH__ >= 800
  // The conversion of a pair is several times faster, and leaves the bits where a float has them.
  u32 y; asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(y) : "f"(x), "f"(0.f)); return __uint_as_float(y);
#else
  return from_bf16(to_bf16(x));
#endif
}

FN void load_without_caching(const void* from, u32 (&to)[4]) {
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0,%1,%2,%3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "l"(from));
}

// 16 bytes to shared memory, or zeros. They are there after `wait_for_copies`.
template <class T> FN void start_copy(T* to, const T* from, bool is_inside) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :: "r"(u32(__cvta_generic_to_shared(to))), "l"(from), "r"(is_inside ? 16 : 0) : "memory");
}
FN void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

template <bool BF16> FN u32 pair_of_halves(float low, float high) {
  u32 y;
  if constexpr (BF16) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(y) : "f"(high), "f"(low));
  else asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(y) : "f"(high), "f"(low));
  return y;
}
FN float rough_exp2(float x) { float y; asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x)); return y; }
// Within one unit in the last place. An IEEE division branches, so a thread's lanes could not overlap.
FN float rough_reciprocal(float x) { float y; asm("rcp.approx.f32 %0, %1;" : "=f"(y) : "f"(x)); return y; }
FN float greater_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  float y; asm("max.NaN.f32 %0, %1, %2;" : "=f"(y) : "f"(a), "f"(b)); return y;
#else
  return (a > b) | (a != a) ? a : b;
#endif
}

// Adds to four aligned floats, each atomically.
FN void accumulate_four(float* to, float a, float b, float c, float d) {
#if __CUDA_ARCH__ >= 900
  asm volatile("red.global.add.v4.f32 [%0], {%1,%2,%3,%4};" :: "l"(to), "f"(a), "f"(b), "f"(c), "f"(d) : "memory");
#else
  atomicAdd(to, a), atomicAdd(to + 1, b), atomicAdd(to + 2, c), atomicAdd(to + 3, d);
#endif
}

// Four 8 x 8 matrices of halves from shared memory. Each thread of the warp points to one row.
template <bool TRANSPOSED> FN void load_matrices(const void* row, u32 (&to)[4]) {
  const u32 from = __cvta_generic_to_shared(row);
  if constexpr (TRANSPOSED) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(from) : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(from) : "memory");
  }
}

// A warp's c[16, 8] += a[16, 16] b[16, 8].
template <bool BF16> FN void multiply_add(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#define MMA(TYPE) \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE ".f32 " \
               "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (BF16) { MMA("bf16"); } else { MMA("f16"); }
}

// Hopper's c[16, 8] += a[16, 4] b[4, 8].
FN void multiply_add(double (&c)[4], double a0, double a1, double b) {
  asm volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
               : "+d"(c[0]), "+d"(c[1]), "+d"(c[2]), "+d"(c[3]) : "d"(a0), "d"(a1), "d"(b));
}
)cuda";

}  // namespace plait::internal
