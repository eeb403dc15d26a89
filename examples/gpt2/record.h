// PyTorch's loss and gradients, as make_record.py prints them. The functions throw on failure.
//
//   tokens ID...
//   loss NUMBER
//   tensor NAME RANK SIZE... WEIGHT_NORM GRADIENT_NORM PROJECTION...
//
// A projection is the sum of a gradient's elements, each with a pseudo-random sign. Its expected
// squared error is the squared norm of the gradient's error, so a few numbers check every element.
#pragma once

#include <array>
#include <map>
#include <string>

#include "plait/examples/gpt2/model.h"
#include "plait/plait.h"

namespace gpt2 {

struct Summary {
  double norm = 0;
  std::array<double, 8> projections = {};
};

struct RecordedTensor {
  plait::Shape shape;
  double weight_norm = 0;
  Summary gradient;
};

struct Record {
  plait::Array tokens;
  double loss = 0;
  std::map<std::string, RecordedTensor> tensors;
};

Record read_record(const std::string& path);

// The weights of make_record.py's tiny model, in the record's shapes.
Arrays generate_weights(const Record& record);

// Throws if the record was made from other weights.
void check_weights(const Record& record, const Arrays& weights);

// For each gradient, an estimate of the norm of its error, divided by the recorded norm. It is
// infinite for a gradient that holds NaN.
std::map<std::string, double> gradient_errors(const Record& record, const Arrays& gradients);

}  // namespace gpt2
