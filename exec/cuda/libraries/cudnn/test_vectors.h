// cuDNN's numerical notes are incomplete: in 9.19, one weight-gradient engine rounds partial sums
// to bfloat16 and another is inexact even on small integers, and neither says so. Engines are
// therefore tried on operands whose products float32 sums exactly in any order. An engine that
// rounds once has only one possible answer.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "plait/exec/plan/ir/library_call.h"

namespace plait::internal::cuda {

struct TestVectors {
  struct Answer {
    int64_t index;  // in the memory of the computed tensor
    double value;   // before rounding
  };

  // The input, weight and output in memory order, each repeated until it fills its tensor.
  std::array<std::vector<double>, 3> patterns;
  // A few elements of the tensor that is computed from the other two.
  std::vector<Answer> answers;
};

// Its sums have many more bits than a half type, so rounding a partial sum shows.
TestVectors test_vectors(const Convolution& convolution);

// For a weight gradient in a half type. Many of its sums lie halfway between two numbers of that
// type, where even an error that rounding would otherwise hide shows.
TestVectors test_vectors_with_ties(const Convolution& convolution);

}  // namespace plait::internal::cuda
