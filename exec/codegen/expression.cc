#include "plait/exec/codegen/expression.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "plait/graph/core/element.h"
#include "plait/graph/core/fail.h"

namespace plait::internal {
namespace {

using absl::StrCat;
using Kind = Instruction::Kind;

std::string rounded(const std::string& value, DType dtype) {
  return is_half(dtype) ? StrCat("round_", to_string(dtype), "(", value, ")") : value;
}

std::string cast_expression(const std::string& value, DType from, DType to) {
  if (to == boolean) return StrCat(value, " != 0");
  if (is_float(from) && is_integer(to)) return StrCat("saturate_", to_string(to), "(", value, ")");
  if (is_half(to) && accumulator_type(from) != f32) {
    return rounded(StrCat("round_to_odd(double(", value, "))"), to);
  }
  return rounded(StrCat(register_type(to), "(", value, ")"), to);
}

// The largest magnitude that any part of `index` reaches.
int64_t reach(const Index& index) {
  int64_t total = std::abs(index.constant());
  int64_t inner = 0;
  for (const auto& [digit, coefficient] : index.terms()) {
    total += std::abs(coefficient) * (digit.extent - 1);
    inner = std::max(inner, digit.inner != nullptr ? reach(*digit.inner) : digit.base_max);
  }
  return std::max(total, inner);
}

}  // namespace

const char* register_type(DType dtype) {
  constexpr std::array kNames = {"double", "float", "float", "float", "i64", "int",
                                 "u32",    "u8",    "bool",  "i16",   "i8"};
  return kNames.at(static_cast<size_t>(dtype));
}

const char* memory_type(DType dtype) {
  if (is_half(dtype)) return "u16";
  return dtype == boolean ? "u8" : register_type(dtype);
}

std::string from_memory(const std::string& element, DType dtype) {
  if (is_half(dtype)) return StrCat("from_", to_string(dtype), "(", element, ")");
  return dtype == boolean ? StrCat("(", element, " != 0)") : element;
}

std::string to_memory(const std::string& value, DType dtype) {
  return is_half(dtype) ? StrCat("to_", to_string(dtype), "(", value, ")") : value;
}

std::string literal(Scalar value, DType dtype) {
  if (dtype == boolean) return format_scalar(value);
  if (is_integer(dtype)) {
    // The most negative i64 has no signed literal.
    return StrCat(register_type(dtype), "(", format_scalar(value), "ULL)");
  }
  const double number = value.to_double();
  return StrCat(register_type(dtype), "(",
                std::isfinite(number)
                    ? format_scalar(number)
                    : StrCat("__longlong_as_double(", std::bit_cast<int64_t>(number), "LL)"),
                ")");
}

std::string index_types(const Kernel& kernel) {
  int64_t largest = std::max(kernel.rows, kernel.columns);
  for (const Instruction& instruction : kernel.instructions) {
    largest = std::max({largest, reach(instruction.index), instruction.limit});
  }
  // A last block's threads count a little past the end.
  const bool fits_32_bits = largest < std::numeric_limits<int32_t>::max() - 65536;
  return fits_32_bits ? "typedef int I; typedef u32 N;" : "typedef i64 I; typedef u64 N;";
}

std::string ExpressionWriter::index(const Index& index) const {
  std::vector<std::string> parts;
  for (const auto& [digit, coefficient] : index.terms()) {
    std::string text;
    if (digit.base == Digit::Base::variable) {
      text = variables_.at(digit.id);
    } else {
      text =
          StrCat("I(", digit.inner != nullptr ? this->index(*digit.inner) : name_(digit.id), ")");
    }
    if (digit.divisor != 1 || digit.wraps()) {
      text = StrCat("I(N(", text, ")", digit.divisor != 1 ? StrCat(" / ", digit.divisor) : "",
                    digit.wraps() ? StrCat(" % ", digit.extent) : "", ")");
    }
    parts.push_back(coefficient == 1 ? text : StrCat(text, " * ", coefficient));
  }
  if (parts.empty() || index.constant() != 0) parts.push_back(StrCat(index.constant()));
  return absl::StrJoin(parts, " + ");
}

std::string ExpressionWriter::element(const Instruction& instruction) const {
  return StrCat("p", instruction.argument, "[", index(instruction.index), "]");
}

std::string ExpressionWriter::raw_load(const Instruction& load) const {
  if (load.guard == kNoGuard) return element(load);
  return StrCat("(", name_(load.guard), " ? ", element(load), " : 0)");
}

std::string ExpressionWriter::applied(const Instruction& instruction) const {
  std::vector<std::string> operands;
  operands.reserve(instruction.operands.size());
  for (const int operand : instruction.operands) operands.push_back(name_(operand));
  const DType from = kernel_.instructions[instruction.operands[0]].dtype;
  if (instruction.op == Op::cast) return cast_expression(operands[0], from, instruction.dtype);
  if (instruction.op == Op::where)
    return StrCat(operands[0], " ? ", operands[1], " : ", operands[2]);
  return rounded(StrCat("op_", info(instruction.op).name, "<", register_type(from), ">(",
                        absl::StrJoin(operands, ", "), ")"),
                 instruction.dtype);
}

std::string ExpressionWriter::value(const Instruction& instruction) const {
  const std::string guard = instruction.guard == kNoGuard ? "" : name_(instruction.guard);
  switch (instruction.kind) {
    case Kind::constant:
      return literal(instruction.value, instruction.dtype);
    case Kind::index:
      return index(instruction.index);
    case Kind::in_range:
      return StrCat("N(", index(instruction.index), ") < N(", instruction.limit, ")");
    case Kind::load:
      return from_memory(raw_load(instruction), instruction.dtype);
    case Kind::apply:
      return applied(instruction);
    case Kind::check_index:
      return StrCat("check_index(", name_(instruction.operands[0]), ", ", instruction.limit, ", ",
                    guard.empty() ? "true" : guard, ", error, ", instruction.site, ")");
    default:
      fail_internal("a reduction or a write is not an expression.");
  }
}

std::string ExpressionWriter::write(const Instruction& instruction) const {
  const std::string value = to_memory(name_(instruction.operands[0]), instruction.dtype);
  if (instruction.kind != Kind::accumulate) return StrCat(element(instruction), " = ", value, ";");
  return StrCat("accumulate(&", element(instruction), ", ", value, ");");
}

}  // namespace plait::internal
