// A user's program, which the tests build outside the checkout. It exits with 0 if all is well.
#include <iostream>
#include <vector>

#include "plait/plait.h"

namespace {

using plait::Array;
using plait::f32;
using plait::Graph;
using plait::Tensor;

// By way of the stored form, so that protobuf takes part.
absl::StatusOr<std::vector<float>> per_sample_gradients() {
  const auto loss = [](Tensor w, Tensor b, Tensor x) { return sum(square(linear(x, w, b))); };
  const auto per_sample = plait::vmap(plait::grad(plait::autocast(loss, plait::bf16)),
                                      {.in_axes = {plait::none, plait::none, 0}});
  const Array w = Array::from_values({f32, {2, 2}}, {1, 2, 0, -1}).value();
  const Array b = Array::from_values({f32, {2}}, {1, 0}).value();
  const Array xs = Array::from_values({f32, {3, 2}}, {1, 0, 2, 1, -1, 3}).value();

  const absl::StatusOr<Graph> captured = plait::capture(per_sample, w, b, xs);
  if (!captured.ok()) return captured.status();
  const absl::StatusOr<Graph> graph = plait::deserialize(plait::serialize(*captured).value());
  if (!graph.ok()) return graph.status();
  const absl::StatusOr<plait::Program> program = plait::compile(*graph);
  if (!program.ok()) return program.status();
  const absl::StatusOr<std::vector<Array>> outputs = program->run({w, b, xs});
  if (!outputs.ok()) return outputs.status();
  return outputs->front().to_vector<float>();
}

// The library throws through this program's function, and catches again.
bool reports_an_error() {
  const auto misfit = [](Tensor x) { return matmul(x, x); };
  const absl::Status status = plait::capture(misfit, plait::TensorType{f32, {2, 3}}).status();
  std::cout << "The expected error: " << status << "\n";
  return absl::IsInvalidArgument(status);
}

}  // namespace

int main() {
  const absl::StatusOr<std::vector<float>> gradients = per_sample_gradients();
  if (!gradients.ok()) {
    std::cout << gradients.status() << "\n";
    return 1;
  }
  std::cout << "Gradients:";
  for (const float value : *gradients) std::cout << " " << value;
  std::cout << "\nCUDA: " << plait::check_device(plait::cuda(0)) << "\n";

  // 2 y x' for each example x, where y = w x + b.
  const std::vector<float> expected = {4, 0, 0, 0, 20, 10, -4, -2, -12, 36, 6, -18};
  return *gradients == expected && reports_an_error() ? 0 : 1;
}
