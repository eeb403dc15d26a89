#pragma once

#include <source_location>
#include <string_view>
#include <vector>

#include "plait/trace/tensor.h"

namespace plait {

// As numpy.einsum: `einsum("bij,bjk->bik", {a, b})`. Without "->", the result has the axes of
// "..." and then the letters that appear once, sorted. A letter that an operand repeats takes a
// diagonal, and sizes of 1 broadcast between operands.
//
// Operands are multiplied from left to right, so their order decides the cost. As for `matmul`,
// they need one element type, except under autocast, which lowers each product.
Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands,
              std::source_location location = std::source_location::current());

}  // namespace plait
