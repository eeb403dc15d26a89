// Sets up the matmul of gemm_prelude.cc, and writes its epilogue.
#include "plait/exec/codegen/gemm_kernel.h"

#include <algorithm>
#include <array>
#include <bit>

#include "plait/exec/codegen/lane_writer.h"

namespace plait::internal {
namespace {

using absl::StrCat;
using Kind = Instruction::Kind;

// As in the prelude.
constexpr int64_t kThreads = 640;
constexpr int64_t kSquareSide = 64;
constexpr int64_t kSquaresBytes = 8 * kSquareSide * kSquareSide * 2;
constexpr int64_t kBarriersAndAlignmentBytes = 256 + 1024;
// Loads in flight wait in the L1 cache, which has what shared memory leaves.
constexpr int64_t kMaxStages = 4;

// Sharing pays if fetching takes a good part of a tile's time.
int64_t cluster_of(const FusedGemm& fused, const Target& target) {
  return fused.gemm.k > 4 * kGemmTileDepth ? cluster_blocks(fused.tiles_down(), target) : 1;
}

struct Factor {
  int64_t side;
  int64_t side_stride;
  int64_t depth_stride;
  int64_t batch_stride;

  bool is_along_depth() const { return depth_stride == 1; }
};

std::array<Factor, 2> factors_of(const Gemm& gemm) {
  const auto batch = [&](const MatrixStrides& of) { return gemm.batch > 1 ? of.batch : 0; };
  return {{{gemm.m, gemm.lhs.row, gemm.lhs.column, batch(gemm.lhs)},
           {gemm.n, gemm.rhs.column, gemm.rhs.row, batch(gemm.rhs)}}};
}

int64_t lanes_of(const Kernel& epilogue) {
  const bool writes_wide = std::ranges::any_of(epilogue.instructions, [&](const Instruction& one) {
    return one.writes() && size_of(one.dtype) > 2 &&
           (epilogue.columns == 1 || one.index.uses_variable(kColumnVariable));
  });
  return writes_wide ? 4 : 8;
}

// A warp takes a square. Each thread has some neighbouring columns of every few lines. These warps
// are too few to hide a load's latency, so they fetch a round of turns ahead.
class EpilogueWriter {
 public:
  EpilogueWriter(const FusedGemm& fused, Lines& lines)
      : fused_(fused),
        gemm_(fused.gemm),
        lanes_(lanes_of(fused.epilogue)),
        across_(kSquareSide / lanes_),
        down_(kWarp / across_),
        kernel_(placed_epilogue(fused, Index::variable(kTileInner, gemm_.n / lanes_) * lanes_ +
                                           Index::variable(kLaneVariable, lanes_))
                    .value()),
        phases_(split_into_phases(fused.epilogue).phases),
        lines_(lines),
        values_(with_lanes_in_the_result(), lanes_, LaneWriter::Along::rows,
                {"outer", "inner", "lane", "batch", "part", "line"}, lines) {
    if (!fused.reduces()) std::swap(phases_[0].once, phases_[0].each_column);
    phases_.resize(2);
    choose_fetches();
  }

  void write() {
    write_position();
    write_fetch();
    lines_.add("square.wait();");
    for (const int id : phases_[0].once) write_instruction(id, "active && first_line == 0");
    std::vector<int> reductions = phases_[0].each_column;
    std::erase_if(reductions, [&](int id) { return values_.at(id).kind != Kind::reduce; });
    for (const int id : reductions) values_.start_reduction(id);
    write_rounds();
    for (const int id : reductions) values_.combine_threads(id, across_, down_, "nullptr");
    for (const int id : phases_[1].once) write_instruction(id, "active && first_line == 0");
  }

 private:
  Kernel with_lanes_in_the_result() const {
    Kernel kernel = kernel_;
    for (Instruction& one : kernel.instructions) {
      if (fused_.loads_result(one)) one.index = Index::variable(kLaneVariable, lanes_);
    }
    return kernel;
  }

  void choose_fetches() {
    int64_t registers = 0;
    for (const int id : phases_[0].each_column) {
      const Instruction& load = values_.at(id);
      const bool is_by_line =
          load.index.uses_variable(kTileOuter) || load.index.uses_variable(kTileLine);
      if (load.kind != Kind::load || load.guard != kNoGuard || !is_by_line) continue;
      fetched_.push_back(id);
      registers += ceil_div((values_.has_lanes(id) ? lanes_ : 1) * size_of(load.dtype), 4);
    }
    const int64_t spare = fused_.tile_width == 256 ? 8 : fused_.tile_width == 192 ? 16 : 48;
    turns_ = static_cast<int64_t>(std::bit_floor(
        static_cast<uint64_t>(std::clamp<int64_t>(spare / std::max<int64_t>(registers, 4), 1, 4))));
    if (fetched_.empty()) turns_ = 2;
  }

  std::string pack() const { return StrCat("Pack<u16, ", lanes_, ">"); }
  std::string in_square(const std::string& line) const {
    return StrCat("*(const ", pack(), "*)(square.elements + square_offset(", line, ", place * ",
                  lanes_, "))");
  }
  bool is_ragged() const {
    return gemm_.m % fused_.part_lines() != 0 || fused_.part_lines() % (turns_ * down_) != 0;
  }

  // Threads past the last column repeat another, since they take part in the shuffles.
  void write_position() {
    const int64_t height = fused_.part_lines();
    lines_.add("const int place = threadIdx.x % ", across_, ", first_line = threadIdx.x % 32 / ",
               across_, ";");
    lines_.add("const bool active = ",
               gemm_.n % kSquareSide == 0 ? "true"
                                          : StrCat("at.column + place * ", lanes_, " < ", gemm_.n),
               ";");
    lines_.add("const I batch = at.batch, part = at.part, inner = N(at.column) / ", lanes_,
               " + (active ? place : 0);");
    lines_.add("const I end = ",
               gemm_.m % height == 0
                   ? StrCat(height)
                   : StrCat("part < ", gemm_.m / height, " ? ", height, " : ", gemm_.m % height),
               ";");
  }

  void open_turns() {
    lines_.open(kUnroll, "for (I turn = 0; turn < ", turns_, "; ++turn)");
    lines_.add("const I line = round + turn * ", down_, " + first_line, outer = part * ",
               fused_.part_lines(), " + line;");
    if (is_ragged()) lines_.add("if (line >= end) continue;");
  }

  void write_fetch() {
    lines_.open("struct Fetched");
    for (const int id : fetched_) lines_.add(values_.fetched_type(id), " v", id, "[", turns_, "];");
    lines_.close(" next = {};");
    lines_.open("const auto fetch = [&](I round)");
    open_turns();
    for (const int id : fetched_) {
      values_.read_pack(id, StrCat("next.v", id, "[turn]"), values_.fetched_type(id));
    }
    lines_.close();
    lines_.close(";");
    lines_.add("fetch(0);");
  }

  void write_rounds() {
    const int64_t step = turns_ * down_;
    lines_.open("_Pragma(\"unroll 1\") for (I round = 0; round < end; round += ", step, ")");
    lines_.add("const Fetched now = next;");
    lines_.add("if (round + ", step, " < end) fetch(round + ", step, ");");
    open_turns();
    if (fused_.keeps_result) {
      lines_.add("if (active) *(", pack(), "*)(p", fused_.result_argument, " + (batch * ", gemm_.m,
                 " + outer) * ", gemm_.n, " + inner * ", lanes_, ") = ", in_square("line"), ";");
    }
    for (const int id : phases_[0].each_column) write_instruction(id, "active");
    lines_.close();
    lines_.close();
  }

  void write_instruction(int id, const char* may_write) {
    const Instruction& one = kernel_.instructions[id];
    if (one.writes()) {
      lines_.open("if (", may_write, ")");
      values_.write_output(id);
      lines_.close();
    } else if (one.kind == Kind::reduce) {
      values_.write_term(id);
    } else if (fused_.loads_result(one)) {
      lines_.add("const ", pack(), " pack", id, " = ", in_square(values_.index(one.index)), ";");
      values_.write_value(id, from_memory(StrCat("pack", id, ".at[lane]"), one.dtype));
    } else if (std::ranges::count(fetched_, id) > 0) {
      values_.write_fetched(id, StrCat("now.v", id, "[turn]"));
    } else {
      values_.write_value(id);
    }
  }

  const FusedGemm& fused_;
  const Gemm& gemm_;
  int64_t lanes_;
  int64_t across_;  // threads
  int64_t down_;
  Kernel kernel_;
  std::vector<Phase> phases_;
  Lines& lines_;
  LaneWriter values_;
  std::vector<int> fetched_;
  int64_t turns_ = 1;  // in a round
};

std::vector<TensorMapShape> tensor_map_shapes(const FusedGemm& fused, const Target& target) {
  const auto shape_of = [&](const Factor& factor, int64_t tile, int64_t blocks) {
    const bool along_depth = factor.is_along_depth();
    const auto side = static_cast<uint64_t>(factor.side);
    const auto depth = static_cast<uint64_t>(fused.gemm.k);
    const int64_t line_stride = along_depth ? factor.side_stride : factor.depth_stride;
    const bool is_batched = factor.batch_stride != 0;
    return TensorMapShape{
        {along_depth ? depth : side, along_depth ? side : depth,
         static_cast<uint64_t>(is_batched ? fused.gemm.batch : 1)},
        {static_cast<uint64_t>(2 * line_stride),
         static_cast<uint64_t>(2 * (is_batched ? factor.batch_stride : line_stride))},
        {kGemmTileDepth, static_cast<uint32_t>((along_depth ? tile : kGemmTileDepth) / blocks), 1}};
  };
  const auto [lhs, rhs] = factors_of(fused.gemm);
  return {shape_of(lhs, kGemmPartLines, 1),
          shape_of(rhs, fused.tile_width, cluster_of(fused, target))};
}

}  // namespace

KernelBody write_gemm_kernel(const FusedGemm& fused, const Target& target) {
  const Gemm& gemm = fused.gemm;
  const int64_t cluster = cluster_of(fused, target);
  const int64_t tiles =
      gemm.batch * ceil_div(fused.tiles_down(), cluster) * ceil_div(gemm.n, fused.tile_width);
  const int64_t blocks = std::min(tiles * cluster, target.multiprocessors);
  const int64_t stage_bytes = (2 * kGemmPartLines + fused.tile_width) * kGemmTileDepth * 2;
  const int64_t other_bytes = kSquaresBytes + kBarriersAndAlignmentBytes;
  const int64_t stages = std::min(kMaxStages, (target.shared_bytes - other_bytes) / stage_bytes);
  const auto [lhs, rhs] = factors_of(gemm);

  Lines lines;
  lines.add(index_types(fused.epilogue));
  lines.add_constants("G", {{"PARTS", fused.parts()},
                            {"COLUMNS", gemm.n},
                            {"DEPTH", gemm.k},
                            {"LINES", fused.part_lines()},
                            {"WIDTH", fused.tile_width},
                            {"CLUSTER", cluster},
                            {"CLUSTER_TILES", tiles},
                            {"BLOCKS", blocks},
                            {"STAGES", stages},
                            {"BF16", gemm.dtype == bf16},
                            {"BIAS", gemm.adds_bias},
                            {"LHS_ALONG_DEPTH", lhs.is_along_depth()},
                            {"RHS_ALONG_DEPTH", rhs.is_along_depth()},
                            {"LHS_BATCHED", lhs.batch_stride != 0},
                            {"RHS_BATCHED", rhs.batch_stride != 0}});
  lines.open("const auto epilogue = [&](Place at, Square square)");
  EpilogueWriter(fused, lines).write();
  lines.close(";");
  lines.add("run_gemm<G>(lhs, rhs, ", gemm.adds_bias ? "bias" : "nullptr", ", epilogue);");
  return {lines.text(),
          blocks,
          kThreads,
          stages * stage_bytes + other_bytes,
          1,
          cluster,
          tensor_map_shapes(fused, target)};
}

}  // namespace plait::internal
