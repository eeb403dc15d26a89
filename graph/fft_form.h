// What an `fft` node computes.
#pragma once

#include <cstdint>

#include "plait/graph/attributes.h"
#include "plait/graph/core/dim.h"
#include "plait/graph/core/shape.h"

namespace plait::internal {

inline constexpr int64_t kMaxFftRank = 3;

struct FftForm {
  Shape lengths;  // of the signal
  bool inverse = false;
  bool is_real = false;  // the signal, which is the result of an inverse transform

  // A real signal's other frequencies are the conjugates of these.
  Shape spectrum() const {
    Shape shape = lengths;
    if (is_real) shape.back() = Dim(shape.back()) / 2 + 1;
    return shape;
  }

  auto operator<=>(const FftForm&) const = default;
};

inline FftForm fft_form(const Shape& operand, const Attributes& attributes) {
  const Ints& size = attributes.ints("size");
  const int64_t core = std::ssize(size);
  return {.lengths = head(size.back() == 1 ? size : tail(operand, core), core - 1),
          .inverse = attributes.flag("inverse"),
          .is_real = size.back() != operand.back()};
}

}  // namespace plait::internal
