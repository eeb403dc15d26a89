// Loop, row and column kernels. They differ only in their RowSchedule.
#include <algorithm>
#include <limits>

#include "plait/exec/codegen/expression.h"
#include "plait/exec/codegen/kernel_body.h"
#include "plait/graph/element.h"

namespace plait::internal {
namespace {

using absl::StrCat;
using Kind = Instruction::Kind;

constexpr const char* kUnroll = "_Pragma(\"unroll\") ";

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
        lanes_(schedule.row_lanes * schedule.column_lanes),
        rows_(kernel.rows / schedule.row_lanes),
        columns_(kernel.columns / schedule.column_lanes),
        turns_(ceil_div(columns_, schedule.column_threads)),
        phased_(split_into_phases(kernel)),
        kernel_(with_variables(kernel, split(kRowVariable, rows_, schedule.row_lanes),
                               split(kColumnVariable, columns_, schedule.column_lanes))),
        expressions_(kernel_, {"row", "column", "lane"}, [this](int id) { return name(id); }),
        kept_(kernel.instructions.size()),
        done_(kernel.instructions.size()) {
    find_lane_values();
    if (schedule.resident) find_kept_values();
  }

  KernelBody write() {
    write_thread_position();
    for (int id = 0; id < std::ssize(kept_); ++id) {
      if (kept_[id]) declare(id);
    }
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
  bool any_has_lanes(const std::vector<int>& ids) const {
    return std::ranges::any_of(ids, [&](int id) { return has_lanes_[id]; });
  }

  void find_lane_values() {
    for (const Instruction& instruction : kernel_.instructions) {
      const bool varies = instruction.index.uses_variable(kLaneVariable) ||
                          any_has_lanes(instruction.dependencies());
      const bool combines_lanes = instruction.kind == Kind::reduce && schedule_.column_lanes > 1;
      // Colliding lanes must each add their value.
      const bool accumulates = instruction.kind == Kind::accumulate && lanes_ > 1;
      has_lanes_.push_back((varies && !combines_lanes) || accumulates);
    }
  }

  // Values of columns that a later phase needs again.
  void find_kept_values() {
    std::vector<bool> seen(kept_.size());
    for (const Phase& phase : phased_.phases) {
      for (const int id : phase.each_column) {
        kept_[id] = seen[id];
        seen[id] = true;
      }
    }
  }

  std::string name(int id) const {
    return StrCat("v", id, kept_[id] ? "[turn]" : "", has_lanes_[id] ? "[lane]" : "");
  }

  void declare(int id) {
    lines_.add(register_type(at(id).dtype), " v", id, kept_[id] ? StrCat("[", turns_, "]") : "",
               has_lanes_[id] ? StrCat("[", lanes_, "]") : "", ";");
  }

  std::string lane_loop(bool wanted = true) const {
    return wanted ? StrCat(kUnroll, "for (int lane = 0; lane < ", lanes_, "; ++lane) ") : "";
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
    if (thread_stride() * column_threads > kWarp)
      lines_.add("__shared__ i64 slots[", threads(), "];");
  }

  int64_t thread_stride() const {
    return schedule_.row_threads_fastest ? schedule_.row_threads : 1;
  }

  void write_column_loop(const std::vector<int>& work) {
    std::vector<int> reductions = work;
    std::erase_if(reductions, [&](int id) { return at(id).kind != Kind::reduce; });
    for (const int id : reductions) {
      declare(id);
      lines_.add(lane_loop(has_lanes_[id]), name(id), " = ", starting_value(at(id)), ";");
    }
    lines_.open(schedule_.resident ? kUnroll : "_Pragma(\"unroll 4\") ", "for (I turn = 0; turn < ",
                turns_, "; ++turn)");
    lines_.add("const I column = turn * ", schedule_.column_threads, " + first_column;");
    if (columns_ % schedule_.column_threads != 0)
      lines_.add("if (column >= ", columns_, ") continue;");
    for (const int id : work) {
      if (!kept_[id] || !done_[id]) write_instruction(id);
      done_[id] = true;
    }
    lines_.close();
    if (schedule_.column_threads == 1) return;
    const char* slots = thread_stride() * schedule_.column_threads > kWarp ? "slots" : "nullptr";
    for (const int id : reductions) {
      const char* type = register_type(at(id).dtype);
      lines_.add(lane_loop(has_lanes_[id]), name(id), " = across_threads<", thread_stride(), ", ",
                 schedule_.column_threads, ">(", name(id), ", ", slots, ", [](", type, " a, ", type,
                 " b) -> ", type, " { return ", combiner(at(id)), "(a, b); });");
    }
  }

  void write_instruction(int id) {
    const Instruction& instruction = at(id);
    if (instruction.writes()) {
      write_output(id);
    } else if (instruction.kind == Kind::reduce) {
      // With lanes along the columns each one is a term, even if they are all the same.
      lines_.add(lane_loop(has_lanes_[id] || schedule_.column_lanes > 1), name(id), " = ",
                 combiner(instruction), "(", name(id), ", ", name(instruction.operands[0]), ");");
    } else if (!kept_[id] && !has_lanes_[id]) {
      lines_.add("const ", register_type(instruction.dtype), " ", name(id), " = ",
                 expressions_.value(instruction), ";");
    } else {
      if (!kept_[id]) declare(id);
      const std::string value = write_vector_load(id).value_or(expressions_.value(instruction));
      lines_.add(lane_loop(has_lanes_[id]), name(id), " = ", value, ";");
    }
  }

  std::string pack_type(const Instruction& access) const {
    return StrCat("Pack<", memory_type(access.dtype), ", ", lanes_, ">");
  }

  // The address of all lanes' elements, if they are one aligned block.
  std::optional<std::string> pack_address(const Instruction& access) const {
    const std::optional<Index> start = vector_start(access.index, lanes_);
    const Instruction address_only{.index = access.index, .guard = access.guard};
    if (!start || any_has_lanes(address_only.dependencies())) return std::nullopt;
    return StrCat("(p", access.argument, " + (", expressions_.index(*start), "))");
  }

  // Returns the expression for a lane of it.
  std::optional<std::string> write_vector_load(int id) {
    const Instruction& load = at(id);
    const std::optional<std::string> address =
        load.kind == Kind::load ? pack_address(load) : std::nullopt;
    if (!address) return std::nullopt;
    const std::string read = StrCat("*(const ", pack_type(load), "*)", *address, ";");
    if (load.guard == kNoGuard) {
      lines_.add("const ", pack_type(load), " pack", id, " = ", read);
    } else {
      lines_.add(pack_type(load), " pack", id, " = {};");
      lines_.add("if (", name(load.guard), ") pack", id, " = ", read);
    }
    return from_memory(StrCat("pack", id, ".at[lane]"), load.dtype);
  }

  void write_output(int id) {
    const Instruction& output = at(id);
    lines_.open(phased_.varies_by_column[id] ? "if (active)" : "if (active && first_column == 0)");
    const std::optional<std::string> address =
        output.kind == Kind::store ? pack_address(output) : std::nullopt;
    if (address) {
      lines_.add(pack_type(output), " pack;");
      lines_.add(lane_loop(), "pack.at[lane] = ", to_memory(name(output.operands[0]), output.dtype),
                 ";");
      lines_.add("*(", pack_type(output), "*)", *address, " = pack;");
    } else {
      lines_.add(lane_loop(has_lanes_[id]), expressions_.write(output));
    }
    lines_.close();
  }

  RowSchedule schedule_;
  int64_t lanes_;
  int64_t rows_;  // in groups of lanes, like the columns
  int64_t columns_;
  int64_t turns_;  // of a thread through the column loop
  PhasedKernel phased_;
  Kernel kernel_;
  ExpressionWriter expressions_;
  // By instruction.
  std::vector<bool> has_lanes_;
  std::vector<bool> kept_;
  std::vector<bool> done_;
  Lines lines_;
};

}  // namespace

KernelBody write_row_kernel(const Kernel& kernel, const RowSchedule& schedule) {
  return RowKernelWriter(kernel, schedule).write();
}

}  // namespace plait::internal
