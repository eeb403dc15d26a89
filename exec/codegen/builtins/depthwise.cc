// A thread keeps a few channels of the weight and of a tile of positions in registers, and reads
// each row of the source that they meet once. Neighbouring threads have neighbouring channels.
#include <algorithm>
#include <limits>
#include <map>
#include <tuple>
#include <utility>
#include <vector>

#include "plait/exec/codegen/builtins/builtins.h"
#include "plait/exec/codegen/expression.h"
#include "plait/exec/codegen/lane_writer.h"

namespace plait::internal {
namespace {

using absl::StrCat;

constexpr int64_t kThreads = 128;
constexpr int64_t kResidentBlocks = 3;
// For the weight and the tile together, and for the weight if it has more than one lane.
constexpr int64_t kDataRegisters = 106;
constexpr int64_t kMaxWeightRegisters = 50;
constexpr int64_t kMaxSide = 16;

// One spatial axis. The tiles lie in the output, or in the input if that is computed, and the
// source is the other of the two.
struct Axis {
  int64_t tiled_size = 1;
  int64_t source_size = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
  bool is_transposed = false;
  int64_t side = 1;  // of a tile

  int64_t tiles() const { return ceil_div(tiled_size, side); }
  // How far the source moves from one tile to the next.
  int64_t step() const { return is_transposed ? side / stride : side * stride; }

  // For each position in the source, from the tile's own start: the places and taps that meet it.
  using Meetings = std::map<int64_t, std::vector<std::pair<int64_t, int64_t>>>;
  Meetings meetings() const {
    Meetings all;
    for (int64_t place = 0; place < std::min(side, tiled_size); ++place) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t reach = tap * dilation - padding;
        if (is_transposed && (place - reach) % stride != 0) continue;
        const int64_t offset = is_transposed ? (place - reach) / stride : place * stride + reach;
        if (offset >= source_size || offset + (tiles() - 1) * step() < 0) continue;
        all[offset].emplace_back(place, tap);
      }
    }
    return all;
  }

  // Whether `start` + `offset` is inside, for any tile.
  std::string inside(const char* start, int64_t offset, bool of_source) const {
    const int64_t size = of_source ? source_size : tiled_size;
    const int64_t last = (tiles() - 1) * (of_source ? step() : side);
    if (offset >= 0 && last + offset < size) return "true";
    return StrCat("N(", start, " + ", offset, ") < ", size);
  }
};

class DepthwiseWriter {
 public:
  DepthwiseWriter(const CustomSignature& call, const Target& target)
      : computes_weight_(call.attribute<std::string>("computes") == "weight"),
        dtype_(call.operands[0].dtype),
        source_(call.operands[0].shape),
        tiled_(computes_weight_ ? call.operands[1].shape : call.results[0].shape),
        channels_(source_[3]),
        parts_(call.results[0].shape[0]) {
    const Shape weight = tail(computes_weight_ ? call.results[0].shape : call.operands[1].shape, 3);
    for (const int i : {0, 1}) {
      (i == 0 ? rows_ : columns_) = {tiled_[i + 1],
                                     source_[i + 1],
                                     weight[i],
                                     call.attribute<Ints>("stride")[i],
                                     call.attribute<Ints>("padding")[i],
                                     call.attribute<Ints>("dilation")[i],
                                     call.attribute<std::string>("computes") == "input"};
    }
    while (lanes_ > 1 && (channels_ % lanes_ != 0 || taps() * lanes_ > kMaxWeightRegisters))
      lanes_ /= 2;
    choose_tile(target);
  }

  KernelBody write() {
    const int64_t groups = channels_ / lanes_;
    const int64_t threads = groups * (computes_weight_ ? parts_ : tiles());
    const bool fits_32_bits = std::max({product(source_), product(tiled_),
                                        parts_ * taps() * channels_}) < (int64_t{1} << 30);
    lines_.add(fits_32_bits ? "typedef int I; typedef u32 N;" : "typedef i64 I; typedef u64 N;");
    lines_.add("const I thread = I(blockIdx.x) * ", kThreads, " + threadIdx.x;");
    lines_.add("if (thread >= ", threads, ") return;");
    lines_.add("const I channel = N(thread) % ", groups, " * ", lanes_, ", job = N(thread) / ",
               groups, ";");
    write_helpers();
    lines_.add("float w[", rows_.taps, "][", columns_.taps, "][", lanes_, "] = {};");
    if (computes_weight_) {
      lines_.open("for (I tile = job; tile < ", tiles(), "; tile += ", parts_, ")");
      write_tile();
      lines_.close();
      for_each_tap([&](const std::string& tap, int64_t offset) {
        lines_.add("store(p2 + job * ", taps() * channels_, " + channel + ", offset, ", true, ",
                   tap, ");");
      });
    } else {
      for_each_tap([&](const std::string& tap, int64_t offset) {
        lines_.add("load(p1 + channel + ", offset, ", true, ", tap, ");");
      });
      lines_.add("const I tile = job;");
      write_tile();
    }
    return {lines_.text(), ceil_div(threads, kThreads), kThreads, 0, kResidentBlocks};
  }

 private:
  int64_t taps() const { return rows_.taps * columns_.taps; }
  int64_t tiles() const { return tiled_[0] * rows_.tiles() * columns_.tiles(); }

  // The fewest instructions, with no credit for threads that leave the GPU partly idle.
  void choose_tile(const Target& target) {
    constexpr int64_t kCostOfAnAccess = 4;
    const int64_t least_jobs = target.multiprocessors * 2 * kThreads * lanes_ / channels_;
    std::tuple best(std::numeric_limits<int64_t>::max(), rows_.stride, columns_.stride);
    const auto unit = [](const Axis& axis) { return axis.is_transposed ? axis.stride : 1; };
    for (rows_.side = unit(rows_); rows_.side <= kMaxSide; rows_.side += unit(rows_)) {
      for (columns_.side = unit(columns_); columns_.side <= kMaxSide;
           columns_.side += unit(columns_)) {
        const int64_t places = rows_.side * columns_.side;
        if ((places + taps()) * lanes_ > kDataRegisters) break;
        const int64_t accesses = std::ssize(rows_.meetings()) * std::ssize(columns_.meetings()) +
                                 places + (computes_weight_ ? 0 : taps());
        const int64_t cost =
            std::max(tiles(), least_jobs) * (places * taps() * lanes_ + kCostOfAnAccess * accesses);
        best = std::min(best, std::tuple(cost, rows_.side, columns_.side));
      }
    }
    std::tie(std::ignore, rows_.side, columns_.side) = best;
  }

  template <class Visit>
  void for_each_tap(const Visit& visit) const {
    for (int64_t i = 0; i < taps(); ++i) {
      visit(StrCat("w[", i / columns_.taps, "][", i % columns_.taps, "]"), i * channels_);
    }
  }

  void write_helpers() {
    const std::string each_lane =
        StrCat(kUnroll, "for (int lane = 0; lane < ", lanes_, "; ++lane) ");
    const DType stored = computes_weight_ ? f32 : dtype_;
    const auto pack = [&](DType dtype) {
      return StrCat("Pack<", memory_type(dtype), ", ", lanes_, ">");
    };
    lines_.add("typedef float Lanes[", lanes_, "];");
    lines_.open("const auto load = [](const ", memory_type(dtype_),
                "* at, bool inside, Lanes& to)");
    lines_.add(pack(dtype_), " pack = {};");
    lines_.add("if (inside) pack = *(const ", pack(dtype_), "*)at;");
    lines_.add(each_lane, "to[lane] = ", from_memory("pack.at[lane]", dtype_), ";");
    lines_.close(";");
    lines_.open("const auto store = [](", memory_type(stored), "* at, bool inside, Lanes& from)");
    lines_.add(pack(stored), " pack;");
    lines_.add(each_lane, "pack.at[lane] = ", to_memory("from[lane]", stored), ";");
    lines_.add("if (inside) *(", pack(stored), "*)at = pack;");
    lines_.close(";");
    // One row each of the source, the tile and the weight.
    lines_.open("const auto meet = [](Lanes* x, Lanes* y, Lanes* w)");
    lines_.open(each_lane);
    int64_t x = 0;
    for (const auto& [offset, pairs] : columns_.meetings()) {
      for (const auto& [place, tap] : pairs) {
        const std::string y = StrCat("y[", place, "][lane]");
        const std::string w = StrCat("w[", tap, "][lane]");
        const std::string& sum = computes_weight_ ? w : y;
        lines_.add(sum, " = fmaf(x[", x, "][lane], ", computes_weight_ ? y : w, ", ", sum, ");");
      }
      ++x;
    }
    lines_.close();
    lines_.close(";");
  }

  void write_tile() {
    lines_.add("const I image = N(tile) / ", rows_.tiles() * columns_.tiles(), ";");
    lines_.add("const I down = N(tile) / ", columns_.tiles(), " % ", rows_.tiles(),
               ", across = N(tile) % ", columns_.tiles(), ";");
    lines_.add("const I top = down * ", rows_.side, ", left = across * ", columns_.side, ";");
    lines_.add("const I source_top = down * ", rows_.step(), ", source_left = across * ",
               columns_.step(), ";");
    lines_.add("const auto* source = p0 + (((i64(image) * ", source_[1], " + source_top) * ",
               source_[2], " + source_left) * ", channels_, " + channel);");
    lines_.add("auto* tiled = ", computes_weight_ ? "p1" : "p2", " + (((image * ", tiled_[1],
               " + top) * ", tiled_[2], " + left) * ", channels_, " + channel);");
    const Axis::Meetings columns = columns_.meetings();
    lines_.add("Lanes y[", rows_.side, "][", columns_.side, "] = {}, x[", columns.size() + 1, "];");
    if (computes_weight_) access_tile("load");
    for (const auto& [row, pairs] : rows_.meetings()) {
      int64_t x = 0;
      for (const auto& [column, unused] : columns) {
        lines_.add("load(source + ", (row * source_[2] + column) * channels_, ", ",
                   rows_.inside("source_top", row, true), " && ",
                   columns_.inside("source_left", column, true), ", x[", x++, "]);");
      }
      for (const auto& [place, tap] : pairs) lines_.add("meet(x, y[", place, "], w[", tap, "]);");
    }
    if (!computes_weight_) access_tile("store");
  }

  void access_tile(const char* function) {
    for (int64_t row = 0; row < std::min(rows_.side, rows_.tiled_size); ++row) {
      for (int64_t column = 0; column < std::min(columns_.side, columns_.tiled_size); ++column) {
        lines_.add(function, "(tiled + ", (row * tiled_[2] + column) * channels_, ", ",
                   rows_.inside("top", row, false), " && ", columns_.inside("left", column, false),
                   ", y[", row, "][", column, "]);");
      }
    }
  }

  bool computes_weight_;
  DType dtype_;
  Shape source_;
  Shape tiled_;
  int64_t channels_;
  int64_t parts_;  // if it computes the weight
  int64_t lanes_ = 4;
  Axis rows_;
  Axis columns_;
  Lines lines_;
};

}  // namespace

KernelBody write_depthwise(const CustomSignature& call, const Target& target) {
  return DepthwiseWriter(call, target).write();
}

}  // namespace plait::internal
