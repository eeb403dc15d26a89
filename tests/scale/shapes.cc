#include "plait/tests/scale/shapes.h"

#include <array>

#include "plait/plait.h"
#include "plait/tests/support/status.h"

namespace plait::test {
namespace {

using Tensors = std::vector<Tensor>;
using Types = std::vector<TensorType>;

template <class Fn>
Graph graph_of(const Fn& fn, const Types& parameters, const TensorType& x) {
  return value_of(capture(fn, named("p", parameters), named("x", x)));
}

Graph chain(int64_t nodes) {
  const auto fn = [&](const Tensors& p, Tensor x) {
    for (int64_t i = 0; i < nodes / 4; ++i) x = tanh(x * p[0]) + 0.25;
    return sum(x);
  };
  return graph_of(fn, {{f32, {64}}}, {f32, {4, 64}});
}

// Residual blocks of many widths, so that the arena has gaps of many sizes.
Graph layers(int64_t nodes) {
  constexpr int64_t kWidth = 64;
  Types parameters;
  for (int64_t i = 0; i < nodes / 8; ++i) {
    const int64_t hidden = 32 + 8 * (i * 7 % 13);
    parameters.insert(parameters.end(),
                      {{f32, {hidden, kWidth}}, {f32, {hidden}}, {f32, {kWidth, hidden}}});
  }
  const auto fn = [](const Tensors& p, Tensor x) {
    for (size_t i = 0; i < p.size(); i += 3) {
      x = x + linear(relu(linear(softmax(x), p[i], p[i + 1])), p[i + 2]) * 0.5;
    }
    return sum(x);
  };
  return graph_of(fn, parameters, {f32, {64, kWidth}});
}

// One value with many readers, and one node with many operands.
Graph fan(int64_t nodes) {
  const auto fn = [](const Tensors& p, const Tensor& x) {
    const Tensor shared = exp(x);
    Tensors parts;
    for (const Tensor& scale : p) parts.push_back(tanh(shared * scale));
    return sum(concat(parts));
  };
  return graph_of(fn, Types(nodes / 2, {f32, {64}}), {f32, {64}});
}

// An unrolled recurrent layer: every step reads the same weights, and its own slice of the input.
Graph unrolled(int64_t nodes) {
  const auto fn = [](const Tensors& p, const Tensor& x) {
    Tensors states = {p[1]};
    for (int64_t t = 0; t < x.size(0); ++t) {
      states.push_back(tanh(linear(states.back(), p[0], p[1]) + select(x, 0, t)));
    }
    return sum(stack(states));
  };
  return graph_of(fn, {{f32, {64, 64}}, {f32, {64}}}, {f32, {nodes / 6, 64}});
}

// The reshapes cut across the axes, so that no two cancel.
Graph views(int64_t nodes) {
  const auto fn = [&](const Tensors& p, const Tensor& x) {
    constexpr std::array<int64_t, 4> kRows = {6, 10, 15, 7};
    Tensor y = x * p[0];
    for (int64_t i = 0; i < nodes / 3; ++i) {
      y = flip(swap_axes(reshape(y, {kRows[i % kRows.size()], -1}), 0, 1), 0);
    }
    return sum(flatten(y) * x);
  };
  return graph_of(fn, {{f32, {210}}}, {f32, {210}});
}

// Many small subgraphs, constants and checked indices. The nodes within subgraphs count.
Graph control(int64_t nodes) {
  const auto fn = [&](const Tensors& p, Tensor x) {
    const Array order = value_of(Array::from_values({i64, {4}}, {2, 0, 3, 1}));
    const auto step = [&](const Tensor& y) { return std::pair(tanh(y * p[0]), std::tuple()); };
    for (int64_t i = 0; i < nodes / 14; ++i) {
      x = cond(sum(x) > 0, [&] { return sin(x); }, [&] { return cos(x); });
      x = take(scan(step, x, {.length = 2}).first, 0, constant(order));
      x = checkpoint([](const Tensor& y) { return exp(-y); })(x);
    }
    return sum(x);
  };
  return graph_of(fn, {{f32, {64}}}, {f32, {4, 64}});
}

// One loop with a long body, which captures many tensors.
Graph loop(int64_t nodes) {
  const auto fn = [](const Tensors& p, const Tensor& x) {
    const auto step = [&](Tensor y) {
      for (const Tensor& scale : p) y = tanh(y * scale) + sin(y);
      return std::pair(y, std::tuple());
    };
    return sum(scan(step, x, {.length = 3}).first);
  };
  return graph_of(fn, Types(nodes / 4, {f32, {64}}), {f32, {64}});
}

constexpr auto kShapes = std::to_array<GraphShape>({{"chain", chain},
                                                    {"layers", layers},
                                                    {"fan", fan},
                                                    {"unrolled", unrolled},
                                                    {"views", views},
                                                    {"control", control},
                                                    {"loop", loop}});

}  // namespace

std::span<const GraphShape> graph_shapes() { return kShapes; }

}  // namespace plait::test
