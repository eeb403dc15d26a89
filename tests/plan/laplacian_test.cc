// A Laplacian from the forward tangents alone.
#include <gtest/gtest.h>

#include <functional>
#include <map>
#include <string>

#include "plait/exec/plan/plan.h"
#include "plait/graph/flops.h"
#include "plait/plait.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"

namespace plait::test {
namespace {

using Tensors = std::vector<Tensor>;
using Network = std::function<Tensor(const Tensors& weights, const Tensor& x)>;

Network mlp(const std::function<Tensor(const Tensor&)>& activation) {
  return [=](const Tensors& w, const Tensor& x) {
    return sum(activation(linear(activation(linear(activation(linear(x, w[0])), w[1])), w[2])));
  };
}

// The sizes are all alike, so that a mistaken axis would go unnoticed but for the values.
const std::map<std::string, Network> kNetworks = {
    {"tanh", mlp([](const Tensor& x) { return tanh(x); })},
    {"sin", mlp([](const Tensor& x) { return sin(3 * x); })},
    {"gelu", mlp([](const Tensor& x) { return gelu(x); })},
    {"silu", mlp([](const Tensor& x) { return silu(x); })},
    {"softplus", mlp([](const Tensor& x) { return softplus(x); })},
    {"residual and shared", [](const Tensors& w, const Tensor& x) {
       const Tensor h = tanh(matmul(x, w[0]));
       const Tensor next = h + sin(matmul(w[1], h));
       return sum(sigmoid(next - tanh(linear(next, w[0]))));
     }}};

// v'Hu for each point and direction.
Tensor curvatures(const Network& network, bool by_jvp, const Tensors& w, const Tensor& points,
                  const Tensor& us, const Tensor& vs) {
  const auto one = [&](const Tensor& x, const Tensor& u, const Tensor& v) {
    const auto slope = [&](const Tensor& at) { return grad<1>(network)(w, at); };
    if (by_jvp) return sum(jvp(slope, std::tuple(x), std::tuple(u)).second * v);
    return matmul(grad([&](const Tensor& at) { return matmul(slope(at), u); })(x), v);
  };
  return vmap(vmap(one, {.in_axes = {none, 0, 0}}), {.in_axes = {0, none, none}})(points, us, vs);
}

double flops_of(const internal::GraphData& graph) {
  double flops = 0;
  for (const internal::Node& node : graph.nodes) flops += contraction_flops(graph, node);
  return flops;
}

double planned_flops(const Graph& graph, Numerics numerics) {
  const internal::PlanOptions options = internal::plan_options_for(graph, {.numerics = numerics});
  return flops_of(draft_after("forward_laplacians", graph, options).graph);
}

class Laplacian : public BackendTest {
 protected:
  Laplacian() {
    for (uint64_t seed = 1; seed <= 6; ++seed)
      inputs_.push_back(random_array({f32, {12, 12}}, seed, -0.5, 0.5));
  }
  Graph graph_of(const Network& network, bool by_jvp, size_t second_direction) const {
    return value_of(capture(
        [&](const Tensors& x) {
          return sum(curvatures(network, by_jvp, x, x[3], x[4], x[second_direction]), 1);
        },
        inputs_));
  }
  Arrays run_relaxed(const Graph& graph) const {
    return test::run_graph(graph, inputs_, {.device = device(), .numerics = Numerics::relaxed});
  }

  Arrays inputs_;
};
PLAIT_INSTANTIATE_ON_BACKENDS(Laplacian);

TEST_P(Laplacian, TakesHalfOfTheMatmuls) {
  for (const auto& [name, network] : kNetworks) {
    for (const bool by_jvp : {false, true}) {
      SCOPED_TRACE(name + (by_jvp ? " by jvp" : " by grad"));
      const Graph graph = graph_of(network, by_jvp, 4);
      EXPECT_LT(planned_flops(graph, Numerics::relaxed),
                0.6 * planned_flops(graph, Numerics::exact));
      EXPECT_TRUE(is_close(run_relaxed(graph), run_reference(graph, inputs_)));
    }
  }
}

TEST_P(Laplacian, LeavesTwoDirectionsAlone) {
  const Graph graph = graph_of(kNetworks.at("tanh"), /*by_jvp=*/true, 5);
  EXPECT_EQ(planned_flops(graph, Numerics::relaxed), planned_flops(graph, Numerics::exact));
  EXPECT_TRUE(is_close(run_relaxed(graph), run_reference(graph, inputs_)));
}

TEST_P(Laplacian, AsAPassItCanBeDifferentiated) {
  const Graph graph = graph_of(kNetworks.at("silu"), /*by_jvp=*/true, 4);
  const Graph plain = value_of(rewrite(graph, "sum | grad"));
  const Graph forward = value_of(rewrite(graph, "forward_laplacian | sum | grad"));
  EXPECT_LT(planned_flops(forward, Numerics::exact), 0.6 * planned_flops(plain, Numerics::exact));
  EXPECT_TRUE(is_close(run_graph(forward, inputs_), run_reference(plain, inputs_)));
}

}  // namespace
}  // namespace plait::test
