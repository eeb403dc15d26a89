// Loop, row and column kernels. They differ only in their RowSchedule.
#include <limits>

#include "plait/exec/codegen/lane_writer.h"
#include "plait/graph/core/element.h"

namespace plait::internal {
namespace {

using absl::StrCat;
using Kind = Instruction::Kind;

std::string starting_value(const Instruction& reduction) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const DType dtype = reduction.dtype;
  if (reduction.op == Op::sum) return literal(convert(0, dtype), dtype);
  if (dtype == boolean) return literal(reduction.op == Op::amin, dtype);
  return literal(convert(reduction.op == Op::amax ? -kInfinity : kInfinity, dtype), dtype);
}

std::string combiner(const Instruction& reduction) {
  const char* name = reduction.op == Op::sum    ? "add"
                     : reduction.op == Op::amax ? "maximum"
                                                : "minimum";
  return StrCat("op_", name, "<", register_type(reduction.dtype), ">");
}

class RowKernelWriter {
 public:
  RowKernelWriter(const Kernel& kernel, const RowSchedule& schedule)
      : schedule_(schedule),
        rows_(kernel.rows / schedule.row_lanes),
        columns_(kernel.columns / schedule.column_lanes),
        turns_(ceil_div(columns_, schedule.column_threads)),
        phased_(split_into_phases(kernel)),
        kernel_(with_variables(kernel, split(kRowVariable, rows_, schedule.row_lanes),
                               split(kColumnVariable, columns_, schedule.column_lanes))),
        values_(kernel_, schedule.row_lanes * schedule.column_lanes,
                schedule.column_lanes > 1 ? LaneWriter::Along::columns : LaneWriter::Along::rows,
                {"row", "column", "lane"}, lines_),
        done_(kernel.instructions.size()) {}

  KernelBody write() {
    write_thread_position();
    if (schedule_.resident) keep_values_of_several_phases();
    for (const Phase& phase : phased_.phases) {
      for (const int id : phase.once) write_instruction(id);
      if (!phase.each_column.empty()) write_column_loop(phase.each_column);
    }
    return {lines_.text(), ceil_div(rows_, schedule_.row_threads), threads()};
  }

 private:
  static Index split(int variable, int64_t groups, int64_t lanes) {
    return Index::variable(variable, groups) * lanes + Index::variable(kLaneVariable, lanes);
  }

  int64_t threads() const { return schedule_.row_threads * schedule_.column_threads; }
  const Instruction& at(int id) const { return kernel_.instructions[id]; }
  std::string name(int id) const { return values_.name(id); }
  std::string lanes_of(int id) const { return values_.lane_loop(values_.has_lanes(id)); }

  void keep_values_of_several_phases() {
    std::vector<int> uses(done_.size());
    for (const Phase& phase : phased_.phases) {
      for (const int id : phase.each_column) {
        if (++uses[id] == 2) values_.keep(id, turns_);
      }
    }
  }

  void write_thread_position() {
    const int64_t row_threads = schedule_.row_threads;
    const int64_t column_threads = schedule_.column_threads;
    lines_.add(index_types(kernel_));
    if (column_threads == 1) {
      lines_.add("const I row = I(blockIdx.x) * ", row_threads, " + I(threadIdx.x);");
      lines_.add("if (row >= ", rows_, ") return;");
      lines_.add("constexpr bool active = true;");
      lines_.add("constexpr int first_column = 0;");
      return;
    }
    const bool rows_first = schedule_.row_threads_fastest;
    lines_.add("const I own_row = I(blockIdx.x) * ", row_threads, " + I(threadIdx.x ",
               rows_first ? StrCat("% ", row_threads) : StrCat("/ ", column_threads), ");");
    lines_.add("const int first_column = threadIdx.x ",
               rows_first ? StrCat("/ ", row_threads) : StrCat("% ", column_threads), ";");
    // Threads past the last row repeat it, since they must reach the barriers.
    lines_.add("const bool active = own_row < ", rows_, ";");
    lines_.add("const I row = active ? own_row : ", rows_ - 1, ";");
    if (thread_stride() * column_threads > kWarp) {
      lines_.add("__shared__ Slot slots[", threads() / kWarp * thread_stride(), "];");
    }
  }

  int64_t thread_stride() const {
    return schedule_.row_threads_fastest ? schedule_.row_threads : 1;
  }

  void write_column_loop(const std::vector<int>& work) {
    std::vector<int> reductions = work;
    std::erase_if(reductions, [&](int id) { return at(id).kind != Kind::reduce; });
    for (const int id : reductions) {
      values_.declare(id);
      lines_.add(lanes_of(id), name(id), " = ", starting_value(at(id)), ";");
    }
    const bool has_rest = columns_ % schedule_.column_threads != 0;
    if (schedule_.resident || !has_rest) {
      lines_.open(schedule_.resident ? kUnroll : "_Pragma(\"unroll 4\") ",
                  "for (I turn = 0; turn < ", turns_, "; ++turn)");
      lines_.add("const I column = turn * ", schedule_.column_threads, " + first_column;");
      if (has_rest) lines_.add("if (column >= ", columns_, ") continue;");
    } else {
      // A test in the body would keep each turn's loads from starting with those of the others.
      lines_.open("_Pragma(\"unroll 4\") for (I column = first_column; column < ", columns_,
                  "; column += ", schedule_.column_threads, ")");
    }
    for (const int id : work) {
      if (!values_.is_kept(id) || !done_[id]) write_instruction(id);
      done_[id] = true;
    }
    lines_.close();
    if (schedule_.column_threads == 1) return;
    const char* slots = thread_stride() * schedule_.column_threads > kWarp ? "slots" : "nullptr";
    for (const int id : reductions) {
      const char* type = register_type(at(id).dtype);
      const bool has_lanes = values_.has_lanes(id);
      lines_.add("across_threads<", thread_stride(), ", ", schedule_.column_threads, ", ",
                 has_lanes ? schedule_.row_lanes : 1, ">(", has_lanes ? "v" : "&v", id, ", ", slots,
                 ", [](", type, " a, ", type, " b) -> ", type, " { return ", combiner(at(id)),
                 "(a, b); });");
    }
  }

  void write_instruction(int id) {
    const Instruction& instruction = at(id);
    if (instruction.writes()) {
      lines_.open(phased_.varies_by_column[id] ? "if (active)"
                                               : "if (active && first_column == 0)");
      values_.write_output(id);
      lines_.close();
    } else if (instruction.kind == Kind::reduce) {
      // With lanes along the columns each one is a term, even if they are all the same.
      lines_.add(values_.lane_loop(values_.has_lanes(id) || schedule_.column_lanes > 1), name(id),
                 " = ", combiner(instruction), "(", name(id), ", ", name(instruction.operands[0]),
                 ");");
    } else {
      values_.write_value(id);
    }
  }

  RowSchedule schedule_;
  int64_t rows_;  // in groups of lanes, like the columns
  int64_t columns_;
  int64_t turns_;  // of a thread through the column loop
  PhasedKernel phased_;
  Kernel kernel_;
  Lines lines_;
  LaneWriter values_;
  std::vector<bool> done_;  // by instruction
};

}  // namespace

KernelBody write_row_kernel(const Kernel& kernel, const RowSchedule& schedule) {
  return RowKernelWriter(kernel, schedule).write();
}

}  // namespace plait::internal
