#pragma once

#include <cstdint>

namespace plait {

// What autocast does with an op's operands. Only f32, f16 and bf16 operands are ever cast.
enum class CastClass : uint8_t {
  lower,         // to the scope's half type
  float32,       // to f32
  promote,       // to the widest of them
  follow_first,  // to the first operand's type
  keep_traced,   // to the types they had when the op was first recorded
  float16,       // to f16, which rounds an eighth as much as bf16 but overflows at 65504
};

}  // namespace plait
