// The kernels behind `add_secure_noise`, as a custom call that every process has.
#pragma once

#include <array>
#include <cstdint>

#include "plait/trace/custom_call.h"

namespace plait::internal {

// From (x, key, deviation), and the attribute "stream", to x with noise.
inline constexpr const char* kSecureNoise = "secure_noise";
CustomOp secure_noise_op();

using SecureKey = std::array<uint32_t, 8>;

// RFC 8439's block function. The counter takes words 12 and 13, and the stream 14 and 15.
std::array<uint32_t, 16> chacha20_block(const SecureKey& key, uint64_t counter, uint64_t stream);

}  // namespace plait::internal
