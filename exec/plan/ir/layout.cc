#include "plait/exec/plan/ir/layout.h"

#include <algorithm>

namespace plait::internal {

Index dense_layout(const Shape& shape, const Ints& order) {
  Index offset;
  for (const int64_t axis : order) {
    offset = offset * shape[axis] + Index::variable(static_cast<int>(axis), shape[axis]);
  }
  return offset;
}

std::optional<Ints> strides_of(const Index& layout, size_t rank) {
  Ints strides(rank, 0);
  for (const auto& [digit, coefficient] : layout.terms()) {
    if (digit.base != Digit::Base::variable || digit.divisor != 1 || digit.wraps()) {
      return std::nullopt;
    }
    strides[digit.id] = coefficient;
  }
  return strides;
}

bool is_dense(const Index& layout, const Shape& extents) {
  // Terms come sorted by variable and then by divisor. Each variable's digits must tile it.
  Shape covered(extents.size(), 1);
  for (const auto& [digit, coefficient] : layout.terms()) {
    if (digit.base != Digit::Base::variable || digit.divisor != covered.at(digit.id)) return false;
    covered[digit.id] *= digit.extent;
  }
  if (layout.constant() != 0 || covered != extents) return false;

  std::vector<Term> terms = layout.terms();
  std::ranges::sort(terms, {}, &Term::coefficient);
  int64_t step = 1;
  for (const auto& [digit, coefficient] : terms) {
    if (coefficient != step) return false;
    step *= digit.extent;
  }
  return true;
}

Indices invert(const Index& layout, size_t rank, const Index& offset) {
  Indices variables(rank);
  for (const auto& [digit, coefficient] : layout.terms()) {
    variables[digit.id] = variables[digit.id] + offset / coefficient % digit.extent * digit.divisor;
  }
  return variables;
}

const Instruction* dominant_load(const Instructions& instructions, const Shape& extents) {
  const Instruction* best = nullptr;
  double most_bytes = 0;
  for (const Instruction& instruction : instructions) {
    if (instruction.kind != Instruction::Kind::load) continue;
    double elements = 1;
    for (const Term& term : instruction.index.terms())
      elements *= static_cast<double>(term.digit.extent);
    const double bytes = std::min(elements, static_cast<double>(product(extents))) *
                         static_cast<double>(size_of(instruction.dtype));
    if (bytes > most_bytes) {
      most_bytes = bytes;
      best = &instruction;
    }
  }
  return best;
}

int64_t smallest_step(const Index& index, int variable) {
  int64_t smallest = 0;
  for (const auto& [digit, coefficient] : index.terms()) {
    const int64_t step = std::abs(coefficient);
    if (Index::of(digit).uses_variable(variable) && (smallest == 0 || step < smallest)) {
      smallest = step;
    }
  }
  return smallest;
}

Ints memory_order(const Instructions& instructions, const Shape& extents, const Ints& variables) {
  const Instruction* load = dominant_load(instructions, extents);
  if (load == nullptr) return variables;
  const auto step = [&](int64_t variable) {
    return smallest_step(load->index, static_cast<int>(variable));
  };
  Ints used = variables;
  std::erase_if(used, [&](int64_t variable) { return step(variable) == 0; });
  std::ranges::stable_sort(used, std::greater<>(), step);
  Ints order = variables;
  size_t next = 0;
  for (int64_t& variable : order) {
    if (step(variable) != 0) variable = used[next++];
  }
  return order;
}

}  // namespace plait::internal
