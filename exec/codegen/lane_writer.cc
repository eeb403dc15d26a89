#include "plait/exec/codegen/lane_writer.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/strings/substitute.h"
#include "plait/graph/core/element.h"

namespace plait::internal {

using absl::StrCat;
using Kind = Instruction::Kind;

namespace {

std::string starting_value(const Instruction& reduction) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const DType dtype = reduction.dtype;
  if (reduction.op == Op::sum) return literal(convert(0, dtype), dtype);
  if (dtype == boolean) return literal(reduction.op == Op::amin, dtype);
  return literal(convert(reduction.op == Op::amax ? -kInfinity : kInfinity, dtype), dtype);
}

std::string combiner(const Instruction& reduction) {
  if (reduction.op == Op::amax && reduction.dtype == f32) return "greater_or_nan";
  const char* name = reduction.op == Op::sum    ? "add"
                     : reduction.op == Op::amax ? "maximum"
                                                : "minimum";
  return StrCat("op_", name, "<", register_type(reduction.dtype), ">");
}

}  // namespace

LaneWriter::LaneWriter(Kernel kernel, int64_t lanes, Along along,
                       std::vector<const char*> variables, Lines& lines)
    : kernel_(std::move(kernel)),
      lanes_(lanes),
      along_(along),
      expressions_(kernel_, std::move(variables), [this](int id) { return name(id); }),
      lines_(lines),
      kept_turns_(kernel_.instructions.size()) {
  for (Instruction& instruction : kernel_.instructions) {
    // Whole packs are then inside or outside, so a load under this test stays one access.
    if (instruction.kind == Kind::in_range && instruction.limit % lanes == 0) {
      instruction.index = vector_start(instruction.index, lanes).value_or(instruction.index);
    }
    if (instruction.kind == Kind::reduce) {
      has_lanes_.push_back(lanes > 1 && along == Along::rows);
      continue;
    }
    // Colliding lanes must each add their value.
    has_lanes_.push_back(instruction.index.uses_variable(kLaneVariable) ||
                         any_has_lanes(instruction.dependencies()) ||
                         (instruction.kind == Kind::accumulate && lanes > 1));
  }
}

bool LaneWriter::any_has_lanes(const std::vector<int>& ids) const {
  return std::ranges::any_of(ids, [&](int id) { return has_lanes(id); });
}

std::string LaneWriter::name(int id) const {
  return StrCat("v", id, is_kept(id) ? "[turn]" : "", has_lanes(id) ? "[lane]" : "");
}

std::string LaneWriter::lane_loop(bool wanted) const {
  // Indices multiply the lane by a stride, so it needs their type.
  return wanted ? StrCat(kUnroll, "for (I lane = 0; lane < ", lanes_, "; ++lane) ") : "";
}

void LaneWriter::declare(int id) {
  lines_.add(register_type(at(id).dtype), " v", id,
             is_kept(id) ? StrCat("[", kept_turns_[id], "]") : "",
             has_lanes(id) ? StrCat("[", lanes_, "]") : "", ";");
}

void LaneWriter::keep(int id, int64_t turns) {
  kept_turns_[id] = turns;
  declare(id);
}

void LaneWriter::write_value(int id) {
  if (at(id).kind != Kind::load || !pack_address(id)) {
    write_value(id, expressions_.value(at(id)));
    return;
  }
  const std::string pack = StrCat("pack", id);
  lines_.add(pack_type(id), " ", pack, ";");
  read_pack(id, pack, pack_type(id));
  write_value(id, from_memory(pack + ".at[lane]", at(id).dtype));
}

void LaneWriter::write_value(int id, const std::string& expression) {
  if (!is_kept(id) && !has_lanes(id)) {
    lines_.add("const ", register_type(at(id).dtype), " ", name(id), " = ", expression, ";");
    return;
  }
  if (!is_kept(id)) declare(id);
  lines_.add(lane_loop(has_lanes(id)), name(id), " = ", expression, ";");
}

void LaneWriter::write_output(int id) {
  const Instruction& output = at(id);
  const bool adds = output.kind == Kind::accumulate;
  const std::optional<std::string> address =
      !adds || (output.dtype == f32 && lanes_ == 4) ? pack_address(id) : std::nullopt;
  if (!address) {
    lines_.add(lane_loop(has_lanes(id)), expressions_.write(output));
    return;
  }
  lines_.add(pack_type(id), " pack", id, ";");
  lines_.add(lane_loop(), "pack", id,
             ".at[lane] = ", to_memory(name(output.operands[0]), output.dtype), ";");
  if (adds) {
    lines_.add(absl::Substitute("accumulate_four($0, $1[0], $1[1], $1[2], $1[3]);", *address,
                                StrCat("pack", id, ".at")));
  } else {
    lines_.add("*(", pack_type(id), "*)", *address, " = pack", id, ";");
  }
}

void LaneWriter::start_reduction(int id) {
  declare(id);
  lines_.add(lane_loop(has_lanes(id)), name(id), " = ", starting_value(at(id)), ";");
}

void LaneWriter::write_term(int id) {
  // With lanes along the columns each one is a term, even if they are all the same.
  lines_.add(lane_loop(has_lanes(id) || along_ == Along::columns), name(id), " = ",
             combiner(at(id)), "(", name(id), ", ", name(at(id).operands[0]), ");");
}

void LaneWriter::combine_threads(int id, int64_t stride, int64_t count, const char* slots) {
  const char* type = register_type(at(id).dtype);
  lines_.add("across_threads<", stride, ", ", count, ", ", has_lanes(id) ? lanes_ : 1, ">(",
             has_lanes(id) ? "v" : "&v", id, ", ", slots, ", [](", type, " a, ", type, " b) -> ",
             type, " { return ", combiner(at(id)), "(a, b); });");
}

std::string LaneWriter::pack_type(int id) const {
  return StrCat("Pack<", memory_type(at(id).dtype), ", ", has_lanes(id) ? lanes_ : 1, ">");
}

void LaneWriter::read_pack(int id, const std::string& pack, const std::string& type,
                           const char* reader) {
  const Instruction& load = at(id);
  const std::optional<std::string> address = pack_address(id);
  if (!address) {
    lines_.add(lane_loop(has_lanes(id)), pack,
               has_lanes(id) ? ".at[lane] = " : ".at[0] = ", expressions_.raw_load(load), ";");
    return;
  }
  if (load.guard != kNoGuard) lines_.add(pack, " = {};");
  lines_.add(load.guard == kNoGuard ? "" : StrCat("if (", name(load.guard), ") "), pack, " = ",
             reader, "((const ", type, "*)", *address, ");");
}

std::string LaneWriter::fetched_type(int id) const {
  const bool fills_words = has_lanes(id) && pack_address(id) && lanes_ * size_of(at(id).dtype) >= 4;
  return fills_words ? StrCat("Words<", pack_type(id), ">") : pack_type(id);
}

void LaneWriter::write_fetched(int id, const std::string& fetched) {
  write_value(id, from_memory(StrCat("bits_as<", pack_type(id), ">(", fetched, ").at[",
                                     has_lanes(id) ? "lane]" : "0]"),
                              at(id).dtype));
}

std::optional<std::string> LaneWriter::pack_address(int id) const {
  const Instruction& access = at(id);
  const std::optional<Index> start = vector_start(access.index, lanes_);
  const Instruction address_only{.index = access.index, .guard = access.guard};
  if (!start || any_has_lanes(address_only.dependencies())) return std::nullopt;
  return StrCat("(p", access.argument, " + (", expressions_.index(*start), "))");
}

}  // namespace plait::internal
