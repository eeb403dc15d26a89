// Samples made from samples. The laws compare these.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "plait/tests/laws/sample.h"

namespace plait::test {

Graph saved_and_loaded(const Sample& sample);

Sample in_dtype(Sample sample, DType dtype);

// A scalar: the sum of the results times weights, which are further inputs. Since the weights are
// differentiated too, even a linear op has a second derivative to get wrong.
Sample weighted_sum(Sample sample);

// The gradient of the weighted sum by each float input.
Sample gradient_of(Sample sample);

using Positions = std::vector<size_t>;

Positions float_inputs(const Sample& sample);

// Takes a further input for each of `moving`, and returns what the graph form of jvp does.
Sample jvp_of(Sample sample, const Positions& moving);
Sample jvp_of(const Sample& sample);

// The gradient, or the jvp of a sample that has no reverse mode.
Sample derivative_of(const Sample& sample);

Sample under_autocast(Sample sample, DType dtype);

struct Mapping {
  std::vector<std::optional<int64_t>> axes;  // for each input
  int64_t batch = 2;
  int64_t out_axis = 0;
  std::optional<int64_t> chunk_size = std::nullopt;
};

// Maps all inputs but the second, which in a layer is the weight.
Mapping per_sample_mapping(const Sample& sample);

Sample vmapped(Sample sample, const Mapping& mapping);
// What `vmapped` must equal, with no use of vmap.
Sample looped(Sample sample, const Mapping& mapping);

// vmap(grad(autocast(f))).
Sample per_sample_gradient_of(const Sample& sample, DType low);

enum class Transform : uint8_t {
  grad,
  vmap,
  vmap_last_input,  // on its last axis
  autocast,
  autocast_bf16,
};

// The transforms in the order in which they are applied.
using Order = std::vector<Transform>;

// The six orders of grad, vmap and autocast, and some with repeats. A sample that has no reverse
// mode gets them without grad.
std::vector<Order> orders_for(const Sample& sample);

// By the function forms.
Sample transformed(Sample sample, const Order& order);
// By the graph forms, with the graph saved and loaded before each.
Graph rewritten(Sample sample, const Order& order);

}  // namespace plait::test
