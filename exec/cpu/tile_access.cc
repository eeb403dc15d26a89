// The tile ops that compute indices and touch the kernel's arguments.
#include <algorithm>
#include <bit>
#include <limits>
#include <type_traits>

#include "plait/exec/cpu/lane_types.h"
#include "plait/exec/cpu/scratch.h"
#include "plait/exec/cpu/tile_op.h"
#include "plait/exec/formula.h"

namespace plait::internal {
namespace {

// Shorter runs are faster through the table of offsets.
constexpr int64_t kLeastRun = 8;

// Lane i is at base + table[i].
struct Offsets {
  int64_t base;
  const int64_t* table;
  int64_t run;
  int64_t step;
};

Offsets offsets_of(const TileOp& op, const TileState& state) {
  if (const int64_t* computed = state.operand<int64_t>(op, 0)) return {0, computed, 1, 0};
  return {op.index.base(state.start), op.index.offsets.data(), op.index.run, op.index.step};
}

// Asks for the next tile's elements, which then arrive while the other ops work on this one's.
template <class T>
void prefetch_next_tile(const TileOp& op, const TileState& state, const T* data, Offsets offsets) {
  if (offsets.step != 1 || offsets.run * sizeof(T) < kCacheLine) return;
  const int64_t base = op.index.base(state.next_start);
  if (base == offsets.base) return;
  const int64_t lanes = op.shape.lanes();
  for (int64_t first = 0; first < lanes; first += offsets.run) {
    // As a number, since it may lie outside the argument.
    const uintptr_t run =
        reinterpret_cast<uintptr_t>(data) + (base + offsets.table[first]) * sizeof(T);
    for (size_t byte = 0; byte < offsets.run * sizeof(T); byte += kCacheLine) {
      __builtin_prefetch(reinterpret_cast<const void*>(run + byte), 0, 2);  // NOLINT
    }
  }
}

bool is_below(int64_t index, int64_t limit) {
  return static_cast<uint64_t>(index) < static_cast<uint64_t>(limit);
}

template <DType kType>
void load_runs(const Stored<kType>* data, Offsets offsets, int64_t lanes,
               Lane<kType>* __restrict result) {
  const auto [base, table, run, step] = offsets;
  for (int64_t first = 0; first < lanes; first += run, result += run) {
    const Stored<kType>* source = data + (base + table[first]);
    if (step == 0) {
      std::fill_n(result, run, to_lane<kType>(*source));
    } else if (step == 1) {
      for (int64_t i = 0; i < run; ++i) result[i] = to_lane<kType>(source[i]);
    } else {
      for (int64_t i = 0; i < run; ++i) result[i] = to_lane<kType>(source[i * step]);
    }
  }
}

int32_t count_true(const Truth* flags, int64_t size) {
  int32_t count = 0;
  for (int64_t i = 0; i < size; ++i) count += flags[i];
  return count;
}

// In padding, most runs lie wholly inside or wholly outside.
template <DType kType>
void load_guarded(const Stored<kType>* data, Offsets offsets, const Truth* guard, int64_t lanes,
                  Lane<kType>* __restrict result) {
  const bool has_runs = offsets.run >= kLeastRun;
  const int64_t run = has_runs ? offsets.run : lanes;
  for (int64_t first = 0; first < lanes; first += run) {
    const int64_t count = count_true(guard + first, run);
    if (count == 0) {
      std::fill_n(result + first, run, 0);
    } else if (has_runs && count == run) {
      load_runs<kType>(data, {offsets.base, offsets.table + first, run, offsets.step}, run,
                       result + first);
    } else {
      for (int64_t i = first; i < first + run; ++i) {
        result[i] = guard[i] != 0 ? to_lane<kType>(data[offsets.base + offsets.table[i]]) : 0;
      }
    }
  }
}

template <DType kType>
void load(const TileOp& op, TileState& state) {
  auto* data = static_cast<Stored<kType>*>(state.arguments[op.argument]);
  const Offsets offsets = offsets_of(op, state);
  const int64_t lanes = op.shape.lanes();
  auto* result = state.define<Lane<kType>>(op);
  prefetch_next_tile(op, state, data, offsets);
  const Truth* guard = state.operand<Truth>(op, 1);
  if (guard != nullptr && count_true(guard, lanes) < lanes) {
    load_guarded<kType>(data, offsets, guard, lanes, result);
  } else if (kType == lane_dtype(kType) && offsets.run == lanes && offsets.step == 1) {
    state.registers[op.result] = data + (offsets.base + offsets.table[0]);
  } else if (offsets.run >= kLeastRun) {
    load_runs<kType>(data, offsets, lanes, result);
  } else {
    for (int64_t i = 0; i < lanes; ++i)
      result[i] = to_lane<kType>(data[offsets.base + offsets.table[i]]);
  }
}

template <DType kType>
void store(const TileOp& op, TileState& state) {
  auto* data = static_cast<Stored<kType>*>(state.arguments[op.argument]);
  const auto [base, table, run, step] = offsets_of(op, state);
  prefetch_next_tile(op, state, data, {base, table, run, step});
  const auto* values = state.operand<Lane<kType>>(op, 1);
  const int64_t lanes = op.shape.lanes();
  if (step != 1 || run < kLeastRun) {
    for (int64_t i = 0; i < lanes; ++i) data[base + table[i]] = to_stored<kType>(values[i]);
    return;
  }
  for (int64_t first = 0; first < lanes; first += run) {
    std::transform(values + first, values + first + run, data + (base + table[first]),
                   [](Lane<kType> value) { return to_stored<kType>(value); });
  }
}

template <DType kType>
void accumulate(const TileOp& op, TileState& state) {
  using Add = formula::Formula<Op::add, Lane<kType>>;
  auto* data = static_cast<Stored<kType>*>(state.arguments[op.argument]);
  const Offsets offsets = offsets_of(op, state);
  const auto* values = state.operand<Lane<kType>>(op, 1);
  const int64_t lanes = op.shape.lanes();
  for (int64_t i = 0; i < lanes; ++i) {
    Stored<kType>& total = data[offsets.base + offsets.table[i]];
    total = to_stored<kType>(Add::apply(to_lane<kType>(total), values[i]));
  }
}

// Steps through the digit of start, start + 1, ... without dividing.
class DigitCounter {
 public:
  DigitCounter(const Digit& digit, int64_t start)
      : divisor_(digit.divisor),
        extent_(digit.extent),
        remainder_(start % divisor_),
        value_(start / divisor_ % extent_) {}

  int64_t value() const { return value_; }
  void advance() {
    if (++remainder_ < divisor_) return;
    remainder_ = 0;
    if (++value_ == extent_) value_ = 0;
  }

 private:
  int64_t divisor_;
  int64_t extent_;
  int64_t remainder_;
  int64_t value_;
};

// Divides numbers below 2^31 by a multiplication, which vectorises (Granlund and Montgomery).
class SmallDivisor {
 public:
  static constexpr uint32_t kMax = std::numeric_limits<int32_t>::max();

  explicit SmallDivisor(uint64_t divisor)
      : shift_(31 + std::bit_width(divisor - 1)),
        factor_(static_cast<uint32_t>((uint64_t{1} << shift_) / divisor + 1)) {}

  uint32_t divide(uint32_t x) const {
    return static_cast<uint32_t>(uint64_t{x} * factor_ >> shift_);
  }

 private:
  uint64_t shift_;
  uint32_t factor_;
};

void add_base(const TileOp& op, TileState& state) {
  const int64_t base = op.index.base(state.start);
  std::ranges::transform(op.index.offsets, state.define<int64_t>(op),
                         [base](int64_t offset) { return base + offset; });
}

void add_digit_of_register(const TileOp& op, TileState& state) {
  const int64_t divisor = op.term.digit.divisor;
  const int64_t extent = op.term.digit.extent;
  const int64_t coefficient = op.term.coefficient;
  const int64_t* partial = state.operand<int64_t>(op, 0);
  const int64_t* bases = state.operand<int64_t>(op, 1);
  auto* result = state.define<int64_t>(op);
  const int64_t lanes = op.shape.lanes();
  if (std::max({op.term.digit.base_max, divisor, extent}) <= SmallDivisor::kMax) {
    const SmallDivisor by_divisor(divisor);
    const SmallDivisor by_extent(extent);
    for (int64_t i = 0; i < lanes; ++i) {
      const uint32_t quotient =
          by_divisor.divide(static_cast<uint32_t>(bases[i]) & SmallDivisor::kMax);
      const uint32_t value = quotient - by_extent.divide(quotient) * static_cast<uint32_t>(extent);
      result[i] = partial[i] + coefficient * value;
    }
    return;
  }
  for (int64_t i = 0; i < lanes; ++i) {
    // Division is slow, and most digits need at most one of the two.
    int64_t value = divisor > 1 ? bases[i] / divisor : bases[i];
    if (value >= extent) value %= extent;
    result[i] = partial[i] + coefficient * value;
  }
}

void compare_with_limit(const TileOp& op, TileState& state) {
  const Offsets offsets = offsets_of(op, state);
  const int64_t limit = op.limit;
  const int64_t lanes = op.shape.lanes();
  auto* result = state.define<Truth>(op);
  if (op.operands[0] == kNoRegister && offsets.base + op.index.least_offset >= 0 &&
      offsets.base + op.index.greatest_offset < limit) {
    std::fill_n(result, lanes, 1);
    return;
  }
  for (int64_t i = 0; i < lanes; ++i) {
    // Sign bits, because baseline x86-64 has no vector comparison of 64-bit integers.
    const auto index = static_cast<uint64_t>(offsets.base + offsets.table[i]);
    result[i] = static_cast<Truth>((~index & (index - limit)) >> 63);
  }
}

}  // namespace

void compute_index(const TileOp& op, TileState& state) { run_wide<add_base>(op, state); }

void add_variable_digit(const TileOp& op, TileState& state) {
  const int variable = op.term.digit.id;
  const int64_t coefficient = op.term.coefficient;
  const int64_t* partial = state.operand<int64_t>(op, 0);
  auto* result = state.define<int64_t>(op);
  const int64_t length = op.shape.line_length();
  DigitCounter at_line(op.term.digit, state.start[variable]);
  for (int64_t line = 0; line < op.shape.lines(); ++line, partial += length, result += length) {
    if (variable == op.shape.fastest) {
      DigitCounter at_lane = at_line;
      for (int64_t i = 0; i < length; ++i, at_lane.advance()) {
        result[i] = partial[i] + coefficient * at_lane.value();
      }
    } else {
      for (int64_t i = 0; i < length; ++i) result[i] = partial[i] + coefficient * at_line.value();
      at_line.advance();
    }
  }
}

void add_register_digit(const TileOp& op, TileState& state) {
  run_wide<add_digit_of_register>(op, state);
}

void check_index_lanes(const TileOp& op, TileState& state) {
  const int64_t* indices = state.operand<int64_t>(op, 0);
  const Truth* guard = state.operand<Truth>(op, 1);
  auto* result = state.define<int64_t>(op);
  const int64_t lanes = op.shape.lanes();
  for (int64_t i = 0; i < lanes; ++i) {
    const bool valid = is_below(indices[i], op.limit);
    result[i] = valid ? indices[i] : 0;
    if (!valid && !state.bad_index && (guard == nullptr || guard[i] != 0)) {
      state.bad_index = {op.site, indices[i]};
    }
  }
}

void test_range(const TileOp& op, TileState& state) { run_wide<compare_with_limit>(op, state); }

TileFunction load_function(DType dtype) {
  return with_dtype(dtype, []<DType kType>() -> TileFunction {
    return wide_if_common<load<kType>, Lane<kType>>();
  });
}

TileFunction store_function(DType dtype) {
  return with_dtype(dtype, []<DType kType>() -> TileFunction {
    return wide_if_common<store<kType>, Lane<kType>>();
  });
}

TileFunction accumulate_function(DType dtype) {
  return with_dtype(dtype, []<DType kType>() -> TileFunction { return accumulate<kType>; });
}

}  // namespace plait::internal
