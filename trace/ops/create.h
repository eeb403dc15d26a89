// Ops that make a tensor from nothing.
#pragma once

#include <cstdint>
#include <source_location>

#include "plait/graph/core/array.h"
#include "plait/trace/tensor.h"

namespace plait {

// Copies `value` into the graph.
Tensor constant(const Array& value,
                std::source_location location = std::source_location::current());

Tensor full(const Shape& shape, Scalar value, DType dtype = f32,
            std::source_location location = std::source_location::current());
Tensor zeros(const Shape& shape, DType dtype = f32,
             std::source_location location = std::source_location::current());
Tensor ones(const Shape& shape, DType dtype = f32,
            std::source_location location = std::source_location::current());
Tensor zeros_like(const TensorArg& x);
Tensor ones_like(const TensorArg& x);

// 0, 1, ..., size - 1.
Tensor iota(int64_t size, DType dtype = i64,
            std::source_location location = std::source_location::current());

}  // namespace plait
