// Loop, row and column kernels. They differ only in their RowSchedule.
#include "plait/exec/codegen/lane_writer.h"

namespace plait::internal {
namespace {

using absl::StrCat;
using Kind = Instruction::Kind;

class RowKernelWriter {
 public:
  RowKernelWriter(const Kernel& kernel, const RowSchedule& schedule)
      : schedule_(schedule),
        rows_(kernel.rows / schedule.row_lanes),
        columns_(kernel.columns / schedule.column_lanes),
        turns_(ceil_div(columns_, schedule.column_threads)),
        group_(kernel.rows_in_a_group()),
        phased_(split_into_phases(kernel)),
        kernel_(with_variables(kernel, split(kRowVariable, rows_, schedule.row_lanes),
                               split(kColumnVariable, columns_, schedule.column_lanes))),
        values_(kernel_, schedule.row_lanes * schedule.column_lanes,
                schedule.column_lanes > 1 ? LaneWriter::Along::columns : LaneWriter::Along::rows,
                {"row", "column", "lane"}, lines_),
        done_(kernel.instructions.size()) {}

  KernelBody write() {
    std::vector<int> sums;
    for (int id = 0; id < std::ssize(done_); ++id) {
      if (at(id).kind == Kind::store_sum) sums.push_back(id);
    }
    for (const int id : sums) {
      lines_.add("float sum", id, "[", turns_, "][", schedule_.column_lanes, "] = {};");
    }
    write_thread_position();
    if (schedule_.resident) keep_values_of_several_phases();
    for (const Phase& phase : phased_.phases) {
      for (const int id : phase.once) write_instruction(id);
      if (!phase.each_column.empty()) write_column_loop(phase.each_column);
    }
    if (group_ > 1) write_sums(sums);
    return {.text = lines_.text(),
            .blocks = ceil_div(rows_, group_ > 1 ? group_ : schedule_.row_threads),
            .threads = threads(),
            .resident_blocks = schedule_.resident_blocks};
  }

 private:
  static Index split(int variable, int64_t groups, int64_t lanes) {
    return Index::variable(variable, groups) * lanes + Index::variable(kLaneVariable, lanes);
  }

  std::string name(int id) const { return values_.name(id); }
  int64_t threads() const { return schedule_.row_threads * schedule_.column_threads; }
  const Instruction& at(int id) const { return kernel_.instructions[id]; }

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
    if (column_threads == 1 && group_ == 1) {
      lines_.add("const I row = I(blockIdx.x) * ", row_threads, " + I(threadIdx.x);");
      lines_.add("if (row >= ", rows_, ") return;");
      lines_.add("constexpr bool active = true;");
      lines_.add("constexpr int first_column = 0;");
      return;
    }
    const bool rows_first = schedule_.row_threads_fastest;
    lines_.add("const int row_thread = threadIdx.x ",
               rows_first ? StrCat("% ", row_threads) : StrCat("/ ", column_threads), ";");
    lines_.add("const int first_column = threadIdx.x ",
               rows_first ? StrCat("/ ", row_threads) : StrCat("% ", column_threads), ";");
    if (thread_stride() * column_threads > kWarp) {
      lines_.add("__shared__ Slot slots[", threads() / kWarp * thread_stride(), "];");
    }
    // Threads past the last row repeat it, since they must reach the barriers.
    if (group_ > 1) {
      lines_.open("_Pragma(\"unroll 1\") for (int first = 0; first < ", group_,
                  "; first += ", row_threads, ")");
      lines_.add("const bool active = ",
                 group_ % row_threads == 0 ? "true" : StrCat("first + row_thread < ", group_), ";");
      lines_.add("const I row = I(blockIdx.x) * ", group_, " + (active ? first + row_thread : 0);");
      return;
    }
    lines_.add("const I own_row = I(blockIdx.x) * ", row_threads, " + row_thread;");
    lines_.add("const bool active = own_row < ", rows_, ";");
    lines_.add("const I row = active ? own_row : ", rows_ - 1, ";");
  }

  int64_t thread_stride() const {
    return schedule_.row_threads_fastest ? schedule_.row_threads : 1;
  }

  void write_column_loop(const std::vector<int>& work) {
    std::vector<int> reductions = work;
    std::erase_if(reductions, [&](int id) { return at(id).kind != Kind::reduce; });
    for (const int id : reductions) values_.start_reduction(id);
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
      values_.combine_threads(id, thread_stride(), schedule_.column_threads, slots);
    }
  }

  // Ends the loop over the group's rows.
  void write_sums(const std::vector<int>& sums) {
    lines_.close();
    lines_.add("__shared__ Pack<float, ", schedule_.column_lanes, "> exchange[", threads(), "];");
    lines_.add("const I row = I(blockIdx.x) * ", group_, ";");
    for (const int id : sums) {
      const int term = at(id).operands[0];
      lines_.open(kUnroll, "for (I turn = 0; turn < ", turns_, "; ++turn)");
      lines_.add("across_rows<", schedule_.column_threads, ", ", schedule_.row_threads, ">(sum", id,
                 "[turn], exchange);");
      lines_.add("const I column = turn * ", schedule_.column_threads, " + first_column;");
      lines_.add("if (threadIdx.x >= ", schedule_.column_threads, " || column >= ", columns_,
                 ") continue;");
      values_.declare(term);
      lines_.add(values_.lane_loop(), name(term), " = sum", id, "[turn][lane];");
      values_.write_output(id);
      lines_.close();
    }
  }

  void write_instruction(int id) {
    const Instruction& instruction = at(id);
    if (instruction.kind == Kind::store_sum) {
      lines_.add("if (active) ", values_.lane_loop(), "sum", id,
                 "[turn][lane] += ", name(instruction.operands[0]), ";");
    } else if (instruction.writes()) {
      lines_.open(phased_.varies_by_column[id] ? "if (active)"
                                               : "if (active && first_column == 0)");
      values_.write_output(id);
      lines_.close();
    } else if (instruction.kind == Kind::reduce) {
      values_.write_term(id);
    } else {
      values_.write_value(id);
    }
  }

  RowSchedule schedule_;
  int64_t rows_;  // in groups of lanes, like the columns
  int64_t columns_;
  int64_t turns_;  // of a thread through the column loop
  int64_t group_;  // of rows
  PhasedKernel phased_;
  Kernel kernel_;
  Lines lines_;
  LaneWriter values_;
  std::vector<bool> done_;  // by instruction
};

}  // namespace

KernelBody write_row_kernel(const Kernel& kernel, const RowSchedule& schedule) {
  KernelBody body = RowKernelWriter(kernel, schedule).write();
  const int64_t rest = kernel.rows % schedule.row_lanes;
  if (rest == 0) return body;
  // The first threads take the last rows too, one each.
  Kernel last =
      with_variables(kernel, Index::variable(kRowVariable, rest) + (kernel.rows - rest), 0);
  last.rows = rest;
  const std::string text =
      RowKernelWriter(last, {.row_threads = schedule.row_threads}).write().text;
  body.text = StrCat("  if (blockIdx.x == 0) [&] {\n", text, "  }();\n", body.text);
  return body;
}

}  // namespace plait::internal
