// Layouts. A layout is an Index that gives an element's offset from its axis variables.
#pragma once

#include <optional>
#include <vector>

#include "plait/exec/plan/ir/kernel_builder.h"

namespace plait::internal {

// The dense layout that has the axes in `order`, outermost first.
Index dense_layout(const Shape& shape, const Ints& order);

inline Index row_major_layout(const Shape& shape) {
  return dense_layout(shape, range(std::ssize(shape)));
}

// The step of each variable, if `layout` is just a constant and multiples of whole variables.
std::optional<Ints> strides_of(const Index& layout, size_t rank);

// Whether `layout` takes variables with these extents to each of 0, 1, 2, ... exactly once.
bool is_dense(const Index& layout, const Shape& extents);

// The variables for which a dense layout gives `offset`.
Indices invert(const Index& layout, size_t rank, const Index& offset);

// The load that moves the most bytes, or null if there is none.
const Instruction* dominant_load(const Instructions& instructions, const Shape& extents);

// `variables`, outermost first, in the order in which the dominant load finds them in memory. Those
// that it does not use keep their places.
Ints memory_order(const Instructions& instructions, const Shape& extents, const Ints& variables);

// The smallest step in `index` that `variable` makes, or 0 if it makes none.
int64_t smallest_step(const Index& index, int variable);

}  // namespace plait::internal
