#include "plait/trace/secure_noise_op.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"

namespace plait::internal {
namespace {

// The code itself, and its text for NVRTC.
#define PLAIT_FOR_HOST_AND_DEVICE(...) \
  __VA_ARGS__                          \
  constexpr char kSharedSource[] = #__VA_ARGS__;
#define PLAIT_SHARED

// clang-format off
PLAIT_FOR_HOST_AND_DEVICE(
PLAIT_SHARED void mix(uint32_t& a, uint32_t b, uint32_t& c, int shift) {
  a += b;
  c ^= a;
  c = (c << shift) | (c >> (32 - shift));
}

PLAIT_SHARED void quarter_round(uint32_t& a, uint32_t& b, uint32_t& c, uint32_t& d) {
  mix(a, b, d, 16);
  mix(c, d, b, 12);
  mix(a, b, d, 8);
  mix(c, d, b, 7);
}

PLAIT_SHARED void fill_block(const uint32_t* key, uint64_t counter, uint64_t stream, uint32_t* x) {
  const uint32_t start[16] = {
      0x61707865, 0x3320646e, 0x79622d32, 0x6b206574,
      key[0], key[1], key[2], key[3], key[4], key[5], key[6], key[7],
      static_cast<uint32_t>(counter), static_cast<uint32_t>(counter >> 32),
      static_cast<uint32_t>(stream), static_cast<uint32_t>(stream >> 32)};
  for (int i = 0; i < 16; ++i) x[i] = start[i];
  for (int round = 0; round < 20; round += 2) {
    for (int i = 0; i < 4; ++i) quarter_round(x[i], x[4 + i], x[8 + i], x[12 + i]);
    for (int i = 0; i < 4; ++i) {
      quarter_round(x[i], x[4 + (i + 1) % 4], x[8 + (i + 2) % 4], x[12 + (i + 3) % 4]);
    }
  }
  for (int i = 0; i < 16; ++i) x[i] += start[i];
}

// In (0, 1].
PLAIT_SHARED double fraction_of(uint32_t low, uint32_t high) {
  return (static_cast<double>((static_cast<uint64_t>(high) << 32) | low) + 0.5) * 0x1p-64;
}

// One block gives eight elements their noise, by the Box-Muller transform. The grid hides the low
// bits, whose pattern would tell of x.
template <class Real>
PLAIT_SHARED void add_block(const Real* x, const uint32_t* key, double deviation, Real* result,
                            int64_t size, int64_t block, uint64_t stream) {
  uint32_t words[16];
  fill_block(key, block, stream, words);
  const int exponent = deviation > 0 ? ilogb(deviation) - 10 : 0;
  const double grid = ldexp(1.0, exponent);
  const double per_unit = ldexp(1.0, -exponent);
  for (int pair = 0; pair < 4; ++pair) {
    const int first = 4 * pair;
    const double radius = deviation * sqrt(-2 * log(fraction_of(words[first], words[first + 1])));
    const double angle = 6.283185307179586 * fraction_of(words[first + 2], words[first + 3]);
    const double noise[2] = {radius * cos(angle), radius * sin(angle)};
    for (int i = 0; i < 2; ++i) {
      const int64_t at = 8 * block + 2 * static_cast<int64_t>(pair) + i;
      if (at >= size) return;
      result[at] =
          deviation != 0 ? static_cast<Real>(rint((x[at] + noise[i]) * per_unit) * grid) : x[at];
    }
  }
})
// clang-format on

constexpr int64_t kThreads = 256;
constexpr char kPrelude[] = R"(
#define PLAIT_SHARED __device__ __forceinline__
using uint32_t = unsigned;
using int64_t = long long;
using uint64_t = unsigned long long;
)";
constexpr char kKernel[] = R"(
extern "C" __global__ void secure_noise(const $0* __restrict__ x, const uint32_t* key,
                                        const double* deviation, $0* __restrict__ result) {
  const int64_t block = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (8 * block < $1ll) add_block(x, key, *deviation, result, $1ll, block, $2ll);
})";

std::vector<TensorType> result_types(const CustomSignature& call) {
  const std::vector<TensorType>& x = call.operands;
  if (x.size() != 3 || (x[0].dtype != f32 && x[0].dtype != f64) || x[1] != TensorType{u32, {8}} ||
      x[2] != TensorType{f64, {}} || call.attribute<int64_t>("stream") < 0) {
    throw Error("it takes an f32 or f64 tensor, a u32[8], an f64[] and a stream of 0 or more.");
  }
  return {x[0]};
}

template <class Real>
void add_on_cpu(const CustomSignature& call, const CustomBuffers& memory) {
  const int64_t size = call.results[0].num_elements();
  const int64_t stream = call.attribute<int64_t>("stream");
  for (int64_t block = 0; 8 * block < size; ++block) {
    add_block(static_cast<const Real*>(memory.operands[0]),
              static_cast<const uint32_t*>(memory.operands[1]),
              *static_cast<const double*>(memory.operands[2]),
              static_cast<Real*>(memory.results[0]), size, block, stream);
  }
}

void run_on_cpu(const CustomSignature& call, const CustomBuffers& memory) {
  (call.results[0].dtype == f32 ? add_on_cpu<float> : add_on_cpu<double>)(call, memory);
}

CudaKernel kernel_for(const CustomSignature& call) {
  const int64_t size = call.results[0].num_elements();
  const std::string kernel =
      absl::Substitute(kKernel, call.results[0].dtype == f32 ? "float" : "double", size,
                       call.attribute<int64_t>("stream"));
  return {.source = absl::StrCat(kPrelude, kSharedSource, kernel),
          .name = kSecureNoise,
          .blocks = (size + 8 * kThreads - 1) / (8 * kThreads),
          .threads = kThreads};
}

}  // namespace

CustomOp secure_noise_op() {
  return {.types = result_types, .cpu = run_on_cpu, .cuda_kernel = kernel_for};
}

std::array<uint32_t, 16> chacha20_block(const SecureKey& key, uint64_t counter, uint64_t stream) {
  std::array<uint32_t, 16> words = {};
  fill_block(key.data(), counter, stream, words.data());
  return words;
}

}  // namespace plait::internal
