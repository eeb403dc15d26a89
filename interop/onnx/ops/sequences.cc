// Sequences and optionals. They exist only during the import, so their lengths must be known.
#include <algorithm>

#include "plait/interop/onnx/ops/steps.h"

namespace plait::internal::onnx {
namespace {

// A sequence is copied for each change.
Tensors elements_of(Operation& op) {
  constexpr int64_t kElementsForAUnit = 64;
  const Tensors& elements = op.value(0).as_sequence();
  op.budget().spend(std::ssize(elements) / kElementsForAUnit);
  return elements;
}

// Input `index` as a position from 0 to `last`, which is also the default.
int64_t position_in(Operation& op, size_t index, int64_t last) {
  const int64_t length = std::ssize(op.value(0).as_sequence());
  const int64_t given = op.has_input(index) ? op.known_int(index) : last;
  const int64_t position = given < 0 ? given + length : given;
  if (position < 0 || position > last) {
    fail("position ", given, " is out of range for a sequence of ", length, ".");
  }
  return position;
}

Results convert_at(Operation& op) {
  const Tensors& elements = op.value(0).as_sequence();
  op.value(1);  // It is required.
  return elements[position_in(op, 1, std::ssize(elements) - 1)];
}

Results convert_construct(Operation& op) {
  const Tensors elements = as_tensors(op.values_from(0));
  check_one_type(elements);
  return Value::of_sequence(elements);
}

Results convert_empty(Operation& op) {
  op.dtype("dtype", f32);
  return Value::of_sequence({});
}

Results convert_erase(Operation& op) {
  Tensors elements = elements_of(op);
  elements.erase(elements.begin() + position_in(op, 1, std::ssize(elements) - 1));
  return Value::of_sequence(std::move(elements));
}

Results convert_insert(Operation& op) {
  Tensors elements = elements_of(op);
  if (!elements.empty()) check_one_type({elements[0], op.input(1)});
  elements.insert(elements.begin() + position_in(op, 2, std::ssize(elements)), op.input(1));
  return Value::of_sequence(std::move(elements));
}

Results convert_length(Operation& op) { return full({}, op.value(0).as_sequence().size(), i64); }

Results convert_concat(Operation& op) {
  const Tensors elements = elements_of(op);
  if (elements.empty()) fail("the sequence is empty.");
  const int64_t axis = op.integer("axis");
  return op.flag("new_axis") ? stack(elements, axis) : concat(elements, axis);
}

Results convert_split(Operation& op) {
  const Tensor x = op.input(0);
  const int64_t axis = axis_in(op.integer("axis", 0), x.rank());
  const bool drops_axis = !op.flag("keepdims", true) && !op.has_input(1);
  Ints sizes = op.has_input(1) ? op.known_sizes(1) : Ints{1};
  if (!op.has_input(1) || op.input(1).rank() == 0) {
    const int64_t size = checked_number(sizes[0], "split", 1);
    const int64_t whole = fixed_size(x.size(axis), "the size of the axis");
    op.budget().spend(ceil_div(whole, size));
    sizes.assign(whole / size, size);
    if (whole % size != 0) sizes.push_back(whole % size);
  }
  op.budget().spend(std::ssize(sizes));
  Tensors parts = split(x, checked_sizes(sizes, "split", std::ssize(sizes), 0), axis);
  for (Tensor& part : parts) part = drops_axis ? squeeze(part, axis) : part;
  return Value::of_sequence(std::move(parts));
}

Results convert_has_element(Operation& op) {
  op.ignore_input(0);
  return full({}, op.has_input(0), boolean);
}

}  // namespace

Converters sequence_converters() {
  return {
      {"ConcatFromSequence", 11, convert_concat},
      {"OptionalGetElement", 15, [](Operation& op) -> Results { return op.value(0); }},
      {"OptionalHasElement", 15, convert_has_element},
      {"SequenceAt", 11, convert_at},
      {"SequenceConstruct", 11, convert_construct},
      {"SequenceEmpty", 11, convert_empty},
      {"SequenceErase", 11, convert_erase},
      {"SequenceInsert", 11, convert_insert},
      {"SequenceLength", 11, convert_length},
      {"SplitToSequence", 11, convert_split},
  };
}

}  // namespace plait::internal::onnx
