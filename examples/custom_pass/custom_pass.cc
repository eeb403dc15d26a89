// Two passes of a user's own, in a pipeline and among the function transforms. One replaces a
// pattern that overflows. The other lets gradients through rounding, as training with quantised
// values needs. Checks the gradients, and that a pass's place in the order matters.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <exception>
#include <string>
#include <vector>

#include "plait/examples/support.h"
#include "plait/plait.h"

namespace {

using namespace plait;
using examples::check;
using Tensors = std::vector<Tensor>;

// Rounding has no gradient, and exp overflows at 89.
Tensor loss(const Tensor& w, const Tensor& x) { return sum(log(1 + exp(round(w) * x))); }

// The example type is needed only to trace the pattern, which matches other shapes too.
Pass stable_softplus() {
  return pattern_pass(
      "stable_softplus", [](const Tensor& z) { return log(exp(z) + 1); },
      [](const Tensor& z) { return softplus(z); }, TensorType{f32, {}});
}

// The same values as `round`, with the derivative of the identity.
Pass straight_through() {
  return node_pass("straight_through", [](const NodeView& node, const Tensors& in) -> Tensors {
    if (!node.is("round")) return {};
    return {in[0] + stop_gradient(round(in[0]) - in[0])};
  });
}

void print_ops(const std::string& title, const Graph& graph) {
  std::printf("%s:", title.c_str());
  for (const NodeView& node : GraphView(graph).nodes()) std::printf(" %s", node.op().c_str());
  std::printf("\n");
}

bool is_near(const Array& actual, const std::vector<double>& expected) {
  return std::ranges::equal(check(actual.to_vector<double>()), expected,
                            [](double a, double b) { return std::abs(a - b) < 1e-5; });
}

bool passes_mend_the_gradient() {
  const Array w = check(Array::from_values({f32, {3}}, {0.2, 0.9, 1.3}));
  const Array x = check(Array::from_values({f32, {3}}, {4, -2, 100}));
  const std::vector<double> expected = {2, -2 / (1 + std::exp(2)), 100};  // x sigmoid(round(w) x)
  const Graph graph = check(capture(loss, named("w", w), named("x", x)));
  print_ops("captured", graph);

  const auto gradient_from = [&](const std::string& text) {
    std::printf("\n%s\n", text.c_str());
    const Pipeline pipeline = check(Pipeline::parse(text, {stable_softplus(), straight_through()}));
    const Graph rewritten = check(pipeline(graph, [](size_t, const Pass& pass, const Graph& stage) {
      print_ops("  after " + pass.name(), stage);
      return absl::OkStatus();
    }));
    return check(check(compile(rewritten)).run({w, x}))[0];
  };
  const Array mended = gradient_from("stable_softplus | straight_through | grad(wrt=[w])");
  const Array too_late = gradient_from("grad(wrt=[w]) | stable_softplus | straight_through");

  const auto mended_loss = rewrite(rewrite(loss, stable_softplus()), straight_through());
  const Array from_functions = check(jit(grad(mended_loss))(w, x));

  return is_near(mended, expected) && is_near(from_functions, expected) &&
         is_near(too_late, {0, 0, 0});
}

}  // namespace

int main() {
  try {
    if (passes_mend_the_gradient()) return 0;
    std::fprintf(stderr, "A gradient is wrong.\n");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
  }
  return 1;
}
