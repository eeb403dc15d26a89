// Philox4x32-10.
#include <algorithm>
#include <array>
#include <cstdint>

#include "plait/exec/reference/evaluation.h"

namespace plait::internal {
namespace {

using Block = std::array<uint32_t, 4>;

uint32_t low(uint64_t value) { return static_cast<uint32_t>(value); }
uint32_t high(uint64_t value) { return static_cast<uint32_t>(value >> 32); }

Block philox(Block words, uint32_t key0, uint32_t key1) {
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * words[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * words[2];
    words = {high(second) ^ words[1] ^ key0, low(second), high(first) ^ words[3] ^ key1,
             low(first)};
    key0 += 0x9E3779B9;
    key1 += 0xBB67AE85;
  }
  return words;
}

}  // namespace

Array evaluate_random_bits(const Evaluation& e) {
  const Ints keys = widened<int64_t>(e.operands[0]);
  const int64_t size = e.attributes.integer("size");
  const auto offset = static_cast<uint64_t>(e.attributes.integer("offset"));
  const auto stream = static_cast<uint64_t>(e.attributes.integer("stream"));
  Ints words;
  words.reserve(e.result.num_elements());
  for (size_t key = 0; key < keys.size(); key += 2) {
    for (int64_t first = 0; first < size; first += 4) {
      const uint64_t counter = offset + first / 4;
      const Block block = philox({low(counter), high(counter), low(stream), high(stream)},
                                 low(keys[key]), low(keys[key + 1]));
      words.insert(words.end(), block.begin(), block.begin() + std::min<int64_t>(4, size - first));
    }
  }
  return rounded(words, e.result);
}

}  // namespace plait::internal
