// The instruction set of the CPU's interpreter. Each op is a plain loop over the lanes of a tile.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "plait/exec/cpu/instruction_set.h"
#include "plait/exec/cpu/tile_index.h"
#include "plait/graph/core/scalar.h"
#include "plait/graph/op.h"

namespace plait::internal {

inline constexpr int kNoRegister = -1;

struct TileOp;
struct TileState;
using TileFunction = void (*)(const TileOp& op, TileState& state);

// A register is defined by one op. The functions below say which other fields they read.
struct TileOp {
  TileFunction function = nullptr;
  std::array<int, 5> operands = {kNoRegister, kNoRegister, kNoRegister, kNoRegister, kNoRegister};
  TileIndex index = {};
  Term term = {};
  Scalar value = 0;
  int argument = 0;
  int64_t limit = 0;
  int site = 0;

  // It writes, fails, depends on the tile in a way that `index` does not show, or is added to.
  bool stays_in_its_loop = false;

  TileShape shape = {};
  int result = kNoRegister;
  int64_t scratch_offset = 0;  // of the result, in bytes; never that of an operand
};

struct BadIndex {
  int site;
  int64_t index;
};

// What one thread works on.
struct TileState {
  void* const* arguments;
  void** registers;  // each points into the scratch memory, or straight at an argument
  std::byte* scratch;
  InstructionSet instructions;
  RowAndColumn start = {0, 0};
  RowAndColumn next_start = {0, 0};
  std::optional<BadIndex> bad_index = std::nullopt;  // the first

  template <class T>
  T* define(const TileOp& op) const {
    registers[op.result] = scratch + op.scratch_offset;
    return static_cast<T*>(registers[op.result]);
  }
  // Null for an operand that the op does not have.
  template <class T>
  T* operand(const TileOp& op, int position) const {
    const int id = op.operands[position];
    return id == kNoRegister ? nullptr : static_cast<T*>(registers[id]);
  }
};

template <TileFunction kLoop>
PLAIT_COMPILE_FOR("avx2")
void run_with_avx2(const TileOp& op, TileState& state) {
  kLoop(op, state);
}

// `kLoop` with wide vectors where the processor has them. The bits are the same either way.
template <TileFunction kLoop>
void run_wide(const TileOp& op, TileState& state) {
  if (state.instructions >= InstructionSet::avx2) {
    run_with_avx2<kLoop>(op, state);
  } else {
    kLoop(op, state);
  }
}

// A second build takes time to compile, so loops on rare types go without.
template <TileFunction kLoop, class... Lanes>
TileFunction wide_if_common() {
  if constexpr (((sizeof(Lanes) == sizeof(float)) && ...)) return run_wide<kLoop>;
  return kLoop;
}

// Arithmetic, in tile_arithmetic.cc.

// `value` in every lane.
TileFunction fill_function(DType dtype);
// From one lane for each row to all of the row's lanes.
TileFunction spread_function(DType dtype);
TileFunction cast_function(DType from, DType to);
TileFunction where_function(DType dtype);
// Of two operands. The result is not yet rounded or wrapped to a type narrower than its lanes.
TileFunction formula_function(Op op, DType operands);
// Of the five operands that kernel.h gives `random_bits`.
void draw_random_bits(const TileOp& op, TileState& state);
// Takes operand 0 into operand 1, which has an f64 or i64 lane for each row.
TileFunction reduce_function(Op op, DType dtype);

// Indices and memory, in tile_access.cc.

// `index` in every lane.
void compute_index(const TileOp& op, TileState& state);
// Operand 0 plus `term`, whose digit is of a loop variable, or else of operand 1.
void add_variable_digit(const TileOp& op, TileState& state);
void add_register_digit(const TileOp& op, TileState& state);
// Operand 0 is an i64 and operand 1 an optional guard. Reads `limit` and `site`.
void check_index_lanes(const TileOp& op, TileState& state);

// These take their offsets from operand 0 or, if there is none, from `index`.

// Reads `limit`.
void test_range(const TileOp& op, TileState& state);
// From `argument`. Operand 1 is an optional guard.
TileFunction load_function(DType dtype);
// Operand 1 to `argument`.
TileFunction store_function(DType dtype);
TileFunction accumulate_function(DType dtype);

}  // namespace plait::internal
