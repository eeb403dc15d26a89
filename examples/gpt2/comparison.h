// Runs the model in one precision, and compares it with a record.
#pragma once

#include <array>
#include <string>

#include "plait/examples/gpt2/model.h"
#include "plait/examples/gpt2/record.h"
#include "plait/plait.h"

namespace gpt2 {

// The largest relative errors that pass. bf16 means autocast.
struct Tolerance {
  plait::DType precision;
  double loss;
  double gradient;
};

inline constexpr std::array<Tolerance, 3> kTinyTolerances = {
    {{plait::f64, 1e-9, 2e-7}, {plait::f32, 1e-6, 1e-5}, {plait::bf16, 2e-3, 0.04}}};
// The trained model is much more sensitive to rounding. The records give
// PyTorch's own errors for comparison.
inline constexpr std::array<Tolerance, 3> kPretrainedTolerances = {
    {{plait::f64, 1e-9, 2e-7}, {plait::f32, 1e-5, 1e-3}, {plait::bf16, 0.04, 0.5}}};

struct Comparison {
  bool passed = false;
  std::string description;
};

// Throws if the model does not run.
Comparison compare(const Record& record, const Arrays& weights, const Tolerance& tolerance,
                   plait::Device device);

}  // namespace gpt2
