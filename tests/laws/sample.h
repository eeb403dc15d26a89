// A program that the laws are checked on, and the table of them.
#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <string>
#include <vector>

#include "plait/graph/graph.h"
#include "plait/tests/support/arrays.h"
#include "plait/trace/tensor.h"

namespace plait::test {

using Tensors = std::vector<Tensor>;
using Function = std::function<Tensors(const Tensors&)>;

// Its values are drawn from [low, high).
struct Input {
  Shape shape;
  double low = -1;
  double high = 1;
  DType dtype = f32;  // a law puts other float types in the place of f32
};

inline Input positive(const Shape& shape) { return {shape, 0.5, 2}; }
inline Input bools(const Shape& shape) { return {shape, 0, 2, boolean}; }
inline Input indices(const Shape& shape, double limit, DType dtype = i64) {
  return {shape, 0, limit, dtype};
}

struct Sample {
  std::string name;
  std::vector<Input> inputs;
  Function fn;
  // False if it rounds or stops gradients on purpose, so that finite differences do not apply.
  bool has_exact_gradient = true;
  // A large sample is there for the planner. It skips the laws that try many variants.
  bool large = false;
  // Why grad or jvp refuses it, as a sentence for docs/op_table.md. The laws then use the other
  // mode, and check that this one gives an error.
  std::string no_reverse_mode = {};
  std::string no_forward_mode = {};

  // It then runs only in this process, and not from a file or a module.
  bool has_custom_call() const { return name.starts_with("custom_call"); }
};

using Samples = std::vector<Sample>;

// In a sample's body the inputs are `x[0]`, `x[1]` and so on. The arguments are its results.
#define PLAIT_RESULTS(...) [=](const Tensors& x) -> Tensors { return {__VA_ARGS__}; }

Samples elementwise_samples();
Samples shape_samples();
Samples layer_samples();
Samples function_samples();
Samples fft_samples();
Samples linalg_samples();
Samples special_samples();
Samples subgraph_samples();
Samples custom_call_samples();
Samples sequence_samples();        // a part of layer_samples
Samples large_sequence_samples();  // a part of large_samples
Samples large_samples();

// The small samples that were written for an op. Each has a twin in tests/oracle.
Samples op_samples();
// All of the above, with a fixed set of random programs.
const Samples& all_samples();
Samples small_samples();

Graph graph_of(const Sample& sample);
Arrays inputs_of(const Sample& sample);

void PrintTo(const Sample& sample, std::ostream* out);

}  // namespace plait::test
