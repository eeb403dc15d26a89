// Philox4x32-10 in integer ops, which give the same bits on every back end.
#include <array>
#include <cstdint>

#include "plait/rewrite/decompose/rules.h"
#include "plait/trace/ops.h"

namespace plait::internal::decompositions {
namespace {

constexpr uint32_t kRounds = 10;
constexpr int64_t kWordsPerBlock = 4;
constexpr std::array<uint32_t, 2> kMultipliers = {0xD2511F53, 0xCD9E8D57};
constexpr std::array<uint32_t, 2> kKeySteps = {0x9E3779B9, 0xBB67AE85};

struct Words {
  Tensor low;
  Tensor high;
};

// Rounding down makes the division a shift, also where the i64 has wrapped to a negative number.
Words words_of(const Tensor& wide) {
  return {cast(wide, u32), cast(floor_divide(wide, int64_t{1} << 32), u32)};
}

}  // namespace

Tensors random_bits(const Tensors& operands, const Attributes& attributes) {
  const int64_t size = attributes.integer("size");
  const int64_t blocks = ceil_div(size, kWordsPerBlock);
  const Tensors key = {slice(operands[0], -1, 0, 1), slice(operands[0], -1, 1, 2)};
  const Words counter = words_of(iota(blocks) + attributes.integer("offset"));
  const Words stream = words_of(full({}, attributes.integer("stream"), i64));

  Tensors state = {counter.low, counter.high, stream.low, stream.high};
  for (uint32_t round = 0; round < kRounds; ++round) {
    const Words first = words_of(cast(state[0], i64) * kMultipliers[0]);
    const Words second = words_of(cast(state[2], i64) * kMultipliers[1]);
    const Tensors round_key = {key[0] + round * kKeySteps[0], key[1] + round * kKeySteps[1]};
    state = {second.high ^ state[1] ^ round_key[0], second.low,
             first.high ^ state[3] ^ round_key[1], first.low};
  }
  return {slice(flatten(stack(state, -1), -2, -1), -1, 0, size)};
}

}  // namespace plait::internal::decompositions
