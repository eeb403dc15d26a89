// Philox4x32-10, behind `random_bits`.
#pragma once

#include <array>
#include <cstdint>

namespace plait::internal {

inline std::array<uint32_t, 4> philox(uint64_t counter, uint64_t stream, uint32_t key0,
                                      uint32_t key1) {
  const auto low = [](uint64_t value) { return static_cast<uint32_t>(value); };
  const auto high = [](uint64_t value) { return static_cast<uint32_t>(value >> 32); };
  std::array<uint32_t, 4> words = {low(counter), high(counter), low(stream), high(stream)};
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

}  // namespace plait::internal
