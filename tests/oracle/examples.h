// The inputs on which PyTorch and Plait are compared: a batch of examples for each sample.
#pragma once

#include <cstddef>
#include <string>

#include "plait/tests/laws/variants.h"

namespace plait::test {

// All inputs have the examples on axis 0.
Mapping every_input_mapped(const Sample& sample);

// Floats are drawn as f32, so that runs in f32 and in f64 start from the same numbers.
Arrays examples_of(const Sample& sample);

// The name of an array in the files: "softmax/input.0".
std::string array_name(const Sample& sample, const std::string& role, size_t index);

}  // namespace plait::test
