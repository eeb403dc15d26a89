// How MLIR spells types, strings, lists and constants.
#pragma once

#include <string>
#include <string_view>

#include "plait/graph/core/array.h"
#include "plait/graph/core/scalar.h"
#include "plait/graph/core/shape.h"
#include "plait/graph/op.h"

namespace plait::internal::stablehlo {

std::string type_text(const TensorType& type);  // "tensor<2x3xf32>"
std::string type_list(const Types& types);
std::string string_text(std::string_view text);
std::string list(const Ints& values);         // "[1, 2]"
std::string dense_array(const Ints& values);  // "array<i64: 1, 2>"

// These read back to the same bits. The array holds no bools, whose packing has changed.
std::string element_text(Scalar value, DType dtype);
std::string elements_text(const Array& array);

}  // namespace plait::internal::stablehlo
