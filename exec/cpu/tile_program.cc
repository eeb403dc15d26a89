#include "plait/exec/cpu/tile_program.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "plait/exec/cpu/lane_types.h"
#include "plait/exec/cpu/scratch.h"
#include "plait/graph/core/fail.h"

namespace plait::internal {
namespace {

using Kind = Instruction::Kind;

DType total_dtype(const Instruction& reduction) { return is_float(reduction.dtype) ? f64 : i64; }

Scalar identity_of(const Instruction& reduction) {
  if (reduction.op == Op::sum) return 0;
  const bool largest = reduction.op == Op::amax;
  if (is_float(reduction.dtype)) {
    return (largest ? -1 : 1) * std::numeric_limits<double>::infinity();
  }
  return largest ? std::numeric_limits<int64_t>::min() : std::numeric_limits<int64_t>::max();
}

class Translator {
 public:
  Translator(const Kernel& kernel, const Tiling& tiling, int64_t rows)
      : kernel_(kernel), tiling_(tiling), rows_(rows), by_row_(no_registers()) {}

  void translate(const Phase& phase) {
    std::vector<int> reductions;
    for (const int id : phase.each_column) {
      if (kernel_.instructions[id].kind == Kind::reduce) reductions.push_back(id);
    }

    open_loop({}, 1);
    for (const int id : phase.once) by_row_[id] = in_loop_[id] = translate(id);
    for (const int id : reductions) {
      const Instruction& reduction = kernel_.instructions[id];
      by_row_[id] = define({.function = fill_function(total_dtype(reduction)),
                            .value = identity_of(reduction),
                            .stays_in_its_loop = true});
    }

    const int64_t pitch = tiling_.pitch[kColumnVariable];
    const int64_t edge = kernel_.columns / pitch * pitch;
    translate_columns(phase, {0, edge}, pitch);
    translate_columns(phase, {edge, kernel_.columns}, kernel_.columns - edge);

    open_loop({}, 1);
    for (const int id : reductions) {
      const Instruction& reduction = kernel_.instructions[id];
      by_row_[id] = convert_register(by_row_[id], total_dtype(reduction), reduction.dtype);
    }
  }

  TileProgram finish() { return std::move(program_); }

 private:
  std::vector<int> no_registers() const {
    return std::vector<int>(kernel_.instructions.size(), kNoRegister);
  }

  void open_loop(TileLoop loop, int64_t columns) {
    program_.loops.push_back(std::move(loop));
    shape_ = {{rows_, columns}, columns == 1 ? kRowVariable : tiling_.fastest};
    in_loop_ = no_registers();
  }

  void translate_columns(const Phase& phase, const TileLoop& loop, int64_t columns) {
    if (loop.first_column == loop.end_column) return;
    open_loop(loop, columns);
    for (const int id : phase.each_column) in_loop_[id] = translate(id);
  }

  // Both return the op's result register.
  int append(TileOp op) {
    op.shape = shape_;
    op.stays_in_its_loop = op.stays_in_its_loop || op.result == kNoRegister ||
                           op.function == add_variable_digit || op.function == check_index_lanes;
    return program_.loops.back().ops.emplace_back(std::move(op)).result;
  }
  int define(TileOp op) {
    op.result = program_.registers++;
    return append(std::move(op));
  }

  static TileOp call(TileFunction function, int a, int b = kNoRegister, int c = kNoRegister) {
    return {.function = function, .operands = {a, b, c, kNoRegister, kNoRegister}};
  }

  // The register that holds an instruction's result in the shape of the current loop.
  int register_of(int id) {
    if (id == kNoGuard) return kNoRegister;
    if (in_loop_[id] != kNoRegister) return in_loop_[id];
    if (by_row_[id] == kNoRegister) fail_internal("a kernel reads instruction ", id, " too early.");
    if (shape_.size[kColumnVariable] == 1) return by_row_[id];
    return in_loop_[id] =
               define(call(spread_function(kernel_.instructions[id].dtype), by_row_[id]));
  }

  int convert_register(int source, DType from, DType to) {
    if (to == from || to == lane_dtype(from)) return source;
    return define(call(cast_function(from, to), source));
  }

  int compute(SeparatedIndex index) {
    int total = define({.function = compute_index, .index = std::move(index.regular)});
    for (const Term& term : index.irregular) {
      TileOp op = call(add_register_digit, total);
      op.term = term;
      if (term.digit.base == Digit::Base::variable) {
        op.function = add_variable_digit;
      } else if (term.digit.base == Digit::Base::computed) {
        op.operands[1] = register_of(term.digit.id);
      } else {
        op.operands[1] = compute(separate(*term.digit.inner, tiling_, shape_));
      }
      total = define(std::move(op));
    }
    return total;
  }

  // An op at the offsets `instruction.index`, with the result of instruction `second`.
  TileOp access(TileFunction function, const Instruction& instruction, int second) {
    TileOp op = call(function, kNoRegister, register_of(second));
    op.argument = instruction.argument;
    op.limit = instruction.limit;
    SeparatedIndex index = separate(instruction.index, tiling_, shape_);
    if (index.irregular.empty()) {
      op.index = std::move(index.regular);
    } else {
      op.operands[0] = compute(std::move(index));
    }
    return op;
  }

  DType operand_dtype(const Instruction& instruction) const {
    return kernel_.instructions[instruction.operands[0]].dtype;
  }

  int translate_apply(const Instruction& instruction) {
    const DType dtype = instruction.dtype;
    std::vector<int> operands;
    for (const int id : instruction.operands) operands.push_back(register_of(id));
    if (instruction.op == Op::cast) {
      return convert_register(operands[0], operand_dtype(instruction), dtype);
    }
    if (instruction.op == Op::random_bits) {
      TileOp op{.function = draw_random_bits};
      std::ranges::copy(operands, op.operands.begin());
      return define(std::move(op));
    }
    if (instruction.op == Op::where) {
      return define(call(where_function(dtype), operands[0], operands[1], operands[2]));
    }
    const int result = define(call(formula_function(instruction.op, operand_dtype(instruction)),
                                   operands.front(), operands.back()));
    return dtype == boolean ? result : convert_register(result, lane_dtype(dtype), dtype);
  }

  int translate_check(const Instruction& instruction) {
    const int indices =
        convert_register(register_of(instruction.operands[0]), operand_dtype(instruction), i64);
    TileOp op = call(check_index_lanes, indices, register_of(instruction.guard));
    op.limit = instruction.limit;
    op.site = instruction.site;
    return define(std::move(op));
  }

  int translate(int id) {
    const Instruction& instruction = kernel_.instructions[id];
    const DType dtype = instruction.dtype;
    switch (instruction.kind) {
      case Kind::constant:
        return define({.function = fill_function(dtype), .value = instruction.value});
      case Kind::index:
        return compute(separate(instruction.index, tiling_, shape_));
      case Kind::in_range:
        return define(access(test_range, instruction, kNoGuard));
      case Kind::load:
        return define(access(load_function(dtype), instruction, instruction.guard));
      case Kind::apply:
        return translate_apply(instruction);
      case Kind::check_index:
        return translate_check(instruction);
      case Kind::reduce:
        return append(call(reduce_function(instruction.op, operand_dtype(instruction)),
                           register_of(instruction.operands[0]), by_row_[id]));
      case Kind::store:
        return append(access(store_function(dtype), instruction, instruction.operands[0]));
      case Kind::store_sum:
        fail_internal("only a plan for a GPU sums groups of rows.");
      case Kind::accumulate:
        break;
    }
    return append(access(accumulate_function(dtype), instruction, instruction.operands[0]));
  }

  const Kernel& kernel_;
  const Tiling& tiling_;
  int64_t rows_;
  TileProgram program_;
  TileShape shape_;
  // Registers by instruction. Until its phase ends, a reduction's holds the running total.
  std::vector<int> by_row_;
  std::vector<int> in_loop_;
};

// Moves an op that gives the same lanes for each column to before its loop, and one that gives the
// same for each band, such as a constant or a bias, to a first loop that a thread runs only once.
void hoist_invariants(TileProgram& program) {
  enum Level : uint8_t { once, each_band, each_column };
  std::vector<Level> levels(program.registers);
  std::vector<TileLoop> loops(1);
  for (TileLoop& loop : program.loops) {
    TileLoop before;
    std::vector<TileOp> inside;
    for (TileOp& op : loop.ops) {
      Level level = op.stays_in_its_loop ? each_column : once;
      for (const Term& term : op.index.base_terms) {
        level = std::max(
            level, Index::of(term.digit).uses_variable(kColumnVariable) ? each_column : each_band);
      }
      for (const int id : op.operands) {
        if (id != kNoRegister) level = std::max(level, levels[id]);
      }
      if (op.result != kNoRegister) levels[op.result] = level;
      (level == once        ? loops[0].ops
       : level == each_band ? before.ops
                            : inside)
          .push_back(std::move(op));
    }
    loop.ops = std::move(inside);
    // To later loops, all that this one defines is given.
    for (const TileOp& op : loop.ops) {
      if (op.result != kNoRegister) levels[op.result] = each_band;
    }
    loops.push_back(std::move(before));
    loops.push_back(std::move(loop));
  }
  program.loops = std::move(loops);
}

// For each op, counted through all loops, the registers that nothing reads after it.
std::vector<std::vector<int>> find_deaths(const TileProgram& program) {
  std::vector<size_t> birth(program.registers);
  std::vector<size_t> death(program.registers);
  size_t position = 0;
  size_t last = 0;
  for (const TileLoop& loop : program.loops) last += loop.ops.size();
  const size_t first_of_a_band = program.loops[0].ops.size();
  for (const TileLoop& loop : program.loops) {
    const size_t first = position;
    const bool repeats = loop.end_column - loop.first_column > 1;
    for (const TileOp& op : loop.ops) {
      for (const int id : op.operands) {
        if (id == kNoRegister) continue;
        // The loop's next round reads again what was defined before the loop.
        death[id] = repeats && birth[id] < first ? first + loop.ops.size() - 1 : position;
        if (birth[id] < first_of_a_band && position >= first_of_a_band) death[id] = last - 1;
      }
      if (op.result != kNoRegister) birth[op.result] = death[op.result] = position;
      ++position;
    }
  }
  std::vector<std::vector<int>> deaths(position);
  for (int id = 0; id < program.registers; ++id) deaths[death[id]].push_back(id);
  return deaths;
}

// Reuses the memory of dead registers, which keeps a long kernel in the cache.
void assign_scratch(TileProgram& program, int64_t lanes) {
  const int64_t register_bytes = ceil_div(lanes * size_of(i64), kCacheLine) * kCacheLine;
  const std::vector<std::vector<int>> deaths = find_deaths(program);
  std::vector<int64_t> offsets(program.registers);
  std::vector<int64_t> unused;
  size_t position = 0;
  for (TileLoop& loop : program.loops) {
    for (TileOp& op : loop.ops) {
      if (op.result != kNoRegister) {
        if (unused.empty()) {
          unused.push_back(program.scratch_bytes);
          program.scratch_bytes += register_bytes;
        }
        op.scratch_offset = offsets[op.result] = unused.back();
        unused.pop_back();
      }
      for (const int id : deaths[position++]) unused.push_back(offsets[id]);
    }
  }
}

}  // namespace

TileProgram make_tile_program(const Kernel& kernel, const PhasedKernel& phased,
                              const Tiling& tiling, int64_t rows) {
  Translator translator(kernel, tiling, rows);
  for (const Phase& phase : phased.phases) translator.translate(phase);
  TileProgram program = translator.finish();
  hoist_invariants(program);
  assign_scratch(program, rows * tiling.pitch[kColumnVariable]);
  return program;
}

}  // namespace plait::internal
