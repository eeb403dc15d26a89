// A matrix product in tiles. Its operands are computed on their way into shared memory, and the
// rest of the kernel works on the tile of the result.
#include <algorithm>

#include "plait/exec/codegen/lane_writer.h"

namespace plait::internal {
namespace {

using absl::StrCat;
using Kind = Instruction::Kind;

// As in the prelude's Tile, and enough for the result's lines to start in different banks.
constexpr int64_t kOperandPaddingBytes = 16;
constexpr int64_t kResultPadding = 8;
// Of the epilogue. More costs more in fetching code than it hides in waiting.
constexpr int64_t kUnrolledElements = 16;

// One side of a rectangle that a block's threads cover.
struct Span {
  const char* variable;  // counts groups of lanes
  std::string start;     // in elements
  int64_t length;
  int64_t extent;  // of the whole tensor
};

// Threads take neighbouring groups of lanes along `fast`, turn by turn.
struct Sweep {
  Span slow;
  Span fast;
  int64_t lanes;
  int64_t threads;

  int64_t groups() const { return slow.length * fast.length / lanes; }
  int64_t turns() const { return ceil_div(groups(), threads); }

  // Defines both variables, `line` and `place` within the rectangle, and `inside`.
  void open(Lines& lines, const std::string& pragma = kUnroll) const {
    const int64_t per_line = fast.length / lanes;
    lines.open(pragma, "for (int turn = 0; turn < ", turns(), "; ++turn)");
    if (groups() < threads) lines.add("if (threadIdx.x >= ", groups(), ") break;");
    // Split so that a turn adds constants, since both counts are powers of two.
    const int64_t across = std::min(per_line, threads);
    lines.add("const int line = threadIdx.x / ", across, " + turn * ", threads, " / ", per_line,
              ", place = threadIdx.x % ", across, " + turn * ", threads, " % ", per_line, ";");
    lines.add("const I ", slow.variable, " = ", slow.start, " + line, ", fast.variable, " = I(N(",
              fast.start, ") / ", lanes, ") + place;");
    const auto test = [](const Span& span, int64_t group) {
      return span.extent % span.length == 0 ? "true"
                                            : StrCat(span.variable, " < ", span.extent / group);
    };
    lines.add("const bool inside = ", test(slow, 1), " && ", test(fast, lanes), ";");
  }
};

const std::vector<const char*> kVariables = {"outer", "inner", "lane", "batch"};

class OperandWriter {
 public:
  OperandWriter(const Kernel& kernel, const MatmulSchedule& schedule, bool is_lhs, Lines& lines)
      : operand_(is_lhs ? schedule.lhs : schedule.rhs),
        name_(is_lhs ? "lhs" : "rhs"),
        dtype_(kernel.matmul.value().dtype),
        side_{"outer", is_lhs ? "m0" : "n0", operand_.tile, operand_.extent},
        depth_{"inner", "k0", schedule.depth, kernel.columns},
        sweep_{operand_.along_depth ? side_ : depth_, operand_.along_depth ? depth_ : side_,
               operand_.lanes, schedule.threads},
        values_(in_operand_variables(kernel, operand_, is_lhs), operand_.lanes,
                LaneWriter::Along::columns, kVariables, lines),
        lines_(lines) {
    std::ranges::copy_if(operand_.work, std::back_inserter(loads_),
                         [&](int id) { return values_.at(id).kind == Kind::load; });
    addressing_ = needed_for(kernel, loads_);
  }

  std::string tile_type() const {
    return StrCat("Tile<", memory_type(dtype_), ", ", side_.length, ", ", depth_.length, ", ",
                  operand_.along_depth ? "true" : "false", ">");
  }
  int64_t tile_bytes() const {
    return sweep_.slow.length * (sweep_.fast.length * size_of(dtype_) + kOperandPaddingBytes);
  }

  void declare_registers() {
    for (const int id : loads_) {
      lines_.add(values_.fetched_type(id), " ", name_, id, "[", sweep_.turns(), "] = {};");
    }
  }

  // Only starts the loads: nothing waits for them before `put`.
  void fetch() {
    sweep_.open(lines_);
    lines_.add("if (!inside) continue;");
    for (const int id : addressing_) {
      if (values_.at(id).kind == Kind::load) {
        values_.read_pack(id, fetched(id), values_.fetched_type(id),
                          operand_.is_streamed ? "read_once" : "*");
      } else {
        values_.write_value(id);
      }
    }
    lines_.close();
  }

  // Terms beyond the tensor's ends are zeros.
  void put() {
    const std::string pack = StrCat("Pack<", memory_type(dtype_), ", ", operand_.lanes, ">");
    const std::string moved = as_registers(pack, dtype_);
    sweep_.open(lines_);
    for (const int id : operand_.work) {
      if (values_.at(id).kind == Kind::load) {
        values_.write_fetched(id, fetched(id));
      } else {
        values_.write_value(id);
      }
    }
    lines_.add(pack, " elements;");
    write_elements();
    const std::string place = StrCat("place * ", operand_.lanes);
    lines_.add("*(", moved, "*)tiles[next % 2].", name_, ".at(",
               operand_.along_depth ? "line, " + place : place + ", line", ") = inside ? bits_as<",
               moved, ">(elements) : ", moved, "{};");
    lines_.close();
  }

 private:
  std::string fetched(int id) const { return StrCat(name_, id, "[turn]"); }
  std::string as_registers(const std::string& pack, DType dtype) const {
    return operand_.lanes * size_of(dtype) < 4 ? pack : StrCat("Words<", pack, ">");
  }
  std::string fetched_pack(int id) const {
    return StrCat("bits_as<", values_.pack_type(id), ">(", fetched(id), ")");
  }

  // Skips the round trip through float, which the compiler must keep for the sake of NaNs.
  void write_elements() {
    int id = operand_.value;
    const auto step_over_cast = [&](DType from) {
      const Instruction& cast = values_.at(id);
      if (cast.kind == Kind::apply && cast.op == Op::cast &&
          values_.at(cast.operands[0]).dtype == from) {
        id = cast.operands[0];
      }
    };
    step_over_cast(dtype_);
    if (values_.at(id).kind == Kind::load && values_.at(id).dtype == dtype_ &&
        values_.has_lanes(id)) {
      lines_.add("elements = ", fetched_pack(id), ";");
      return;
    }
    step_over_cast(f32);
    lines_.add(values_.lane_loop(), "elements.at[lane] = ", to_memory(values_.name(id), dtype_),
               ";");
  }

  const OperandSchedule& operand_;
  const char* name_;
  DType dtype_;
  Span side_;
  Span depth_;
  Sweep sweep_;
  LaneWriter values_;
  Lines& lines_;
  std::vector<int> loads_;
  std::vector<int> addressing_;  // the loads and their guards
};

class MatmulWriter {
 public:
  MatmulWriter(const Kernel& kernel, const MatmulSchedule& schedule)
      : kernel_(kernel),
        shape_(kernel.matmul.value()),
        schedule_(schedule),
        lhs_(kernel, schedule, true, lines_),
        rhs_(kernel, schedule, false, lines_),
        sweep_{{"outer", "m0", schedule.lhs.tile, shape_.m},
               {"inner", "n0", schedule.rhs.tile, shape_.n},
               schedule.result_lanes,
               schedule.threads},
        values_(in_result_variables(kernel, schedule.result_lanes), schedule.result_lanes,
                LaneWriter::Along::rows, kVariables, lines_) {
    find_epilogue();
  }

  KernelBody write() {
    const int64_t m_tiles = ceil_div(shape_.m, schedule_.lhs.tile);
    const int64_t n_tiles = ceil_div(shape_.n, schedule_.rhs.tile);
    // Blocks that run together share the larger operand.
    const bool m_first = m_tiles < n_tiles;
    lines_.add(index_types(kernel_));
    lines_.add("const I m0 = I(blockIdx.x / ", m_first ? 1 : n_tiles, " % ", m_tiles, ") * ",
               schedule_.lhs.tile, ";");
    lines_.add("const I n0 = I(blockIdx.x / ", m_first ? m_tiles : 1, " % ", n_tiles, ") * ",
               schedule_.rhs.tile, ";");
    lines_.add("const I batch = blockIdx.x / ", m_tiles * n_tiles, ";");
    lines_.add("extern __shared__ Pack<u8, 16> shared[];");
    write_sums();
    write_epilogue();
    const int64_t result_bytes = schedule_.lhs.tile * result_pitch() * size_of(f32);
    return {lines_.text(), shape_.batch * m_tiles * n_tiles, schedule_.threads,
            std::max(2 * (lhs_.tile_bytes() + rhs_.tile_bytes()), result_bytes),
            schedule_.resident_blocks};
  }

 private:
  int64_t result_pitch() const { return schedule_.rhs.tile + kResultPadding; }

  void find_epilogue() {
    std::vector<int> effects;
    for (int id = 0; id < std::ssize(kernel_.instructions); ++id) {
      const Instruction& instruction = kernel_.instructions[id];
      if (instruction.writes() || instruction.kind == Kind::check_index) effects.push_back(id);
    }
    Kernel after_the_sum = kernel_;
    after_the_sum.instructions[schedule_.reduction].operands.clear();
    epilogue_ = needed_for(after_the_sum, effects);
  }

  void write_sums() {
    const int64_t steps = ceil_div(kernel_.columns, schedule_.depth);
    const std::string arguments = StrCat(lhs_.tile_type(), ", ", rhs_.tile_type(), ", ",
                                         schedule_.lhs.part, ", ", schedule_.rhs.part);
    lines_.add("struct Tiles { ", lhs_.tile_type(), " lhs; ", rhs_.tile_type(), " rhs; };");
    lines_.add("Tiles* tiles = (Tiles*)shared;");
    lines_.add(is_half(shape_.dtype)
                   ? StrCat("WarpSums<", arguments, shape_.dtype == bf16 ? ", true>" : ", false>")
                   : StrCat(schedule_.widens ? "WideSums<" : "ThreadSums<", arguments, ">"),
               " sums = {};");
    lhs_.declare_registers();
    rhs_.declare_registers();
    lines_.open("const auto fetch = [&](I next)");
    lines_.add("const I k0 = next * ", schedule_.depth, ";");
    lhs_.fetch();
    rhs_.fetch();
    lines_.close(";");
    lines_.open("const auto put = [&](I next)");
    lines_.add("const I k0 = next * ", schedule_.depth, ";");
    lhs_.put();
    rhs_.put();
    lines_.add("__syncthreads();");
    lines_.close(";");
    lines_.add("fetch(0);");
    lines_.add("put(0);");
    lines_.open("_Pragma(\"unroll 1\") for (I next = 1; next <= ", steps, "; ++next)");
    lines_.add("if (next < ", steps, ") fetch(next);");
    // A warp whose part lies past the result's edge leaves the tensor cores to the others.
    const bool has_edge = shape_.m % schedule_.lhs.tile != 0 || shape_.n % schedule_.rhs.tile != 0;
    lines_.add(schedule_.widens && has_edge
                   ? StrCat("if (m0 + sums.first_row() < ", shape_.m,
                            " && n0 + sums.first_column() < ", shape_.n, ") ")
                   : "",
               "sums.add(tiles[(next - 1) % 2].lhs, tiles[(next - 1) % 2].rhs);");
    lines_.add("if (next < ", steps, ") put(next);");
    lines_.close();
  }

  void write_epilogue() {
    const std::string pack = StrCat("Pack<float, ", schedule_.result_lanes, ">");
    lines_.add("const auto result = (float (*)[", result_pitch(), "])shared;");
    lines_.add("__syncthreads();");
    lines_.add("sums.spill(result);");
    lines_.add("__syncthreads();");
    const int64_t unrolled = ceil_div(kUnrolledElements, schedule_.result_lanes);
    sweep_.open(lines_, StrCat("_Pragma(\"unroll ", unrolled, "\") "));
    lines_.add("if (!inside) continue;");
    lines_.add("const ", pack, " total = ((", pack, "*)result[line])[place];");
    for (const int id : epilogue_) {
      if (id == schedule_.reduction) {
        values_.write_value(id, values_.has_lanes(id) ? "total.at[lane]" : "total.at[0]");
      } else if (values_.at(id).writes()) {
        values_.write_output(id);
      } else {
        values_.write_value(id);
      }
    }
    lines_.close();
  }

  const Kernel& kernel_;
  MatmulShape shape_;
  const MatmulSchedule& schedule_;
  Lines lines_;
  OperandWriter lhs_;
  OperandWriter rhs_;
  Sweep sweep_;
  LaneWriter values_;
  std::vector<int> epilogue_;
};

}  // namespace

KernelBody write_matmul_kernel(const Kernel& kernel, const MatmulSchedule& schedule) {
  return MatmulWriter(kernel, schedule).write();
}

}  // namespace plait::internal
