// The graph of each order of grad, vmap and autocast on three models. The graph in each file must
// give what finite differences of the plain model give in float64, one example at a time.
#include <gmock/gmock.h>

#include "absl/strings/str_join.h"
#include "plait/golden.h"
#include "plait/tests/golden/models.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"
#include "plait/tests/support/graphs.h"

namespace plait::test {
namespace {

constexpr int64_t kBatch = 4;

using Order = std::vector<std::string>;  // as written: the outermost transform first
using Step = std::function<Params(const Params&, const Tensor&)>;

std::vector<Order> all_orders() {
  std::vector<Order> orders;
  Order order = {"autocast", "grad", "vmap"};
  orders.push_back(order);
  while (std::ranges::next_permutation(order).found) orders.push_back(order);
  return orders;
}

Model model_named(const std::string& name) {
  if (name == "convolution") return convolution_model();
  return name == "mlp" ? mlp_model() : attention_model();
}

Step transformed(const std::string& transform, const Step& step) {
  if (transform == "autocast") return autocast(step, f16);
  if (transform == "vmap") return vmap(step, {.in_axes = {none, 0}});
  return grad([step](const Params& params, const Tensor& x) {
    const Tensor loss = step(params, x).at("loss");
    return loss.shape().empty() ? loss : sum(loss);
  });
}

// The derivatives of the graph's scalar output by each element of input `index`.
std::vector<double> central_differences(const Graph& graph, Arrays inputs, size_t index) {
  constexpr double kStep = 1e-5;
  const std::vector<double> values = values_of(inputs[index]);
  const auto loss_at = [&](size_t element, double shift) {
    std::vector<double> moved = values;
    moved[element] += shift;
    inputs[index] = make_array(inputs[index].type(), moved);
    return values_of(run_reference(graph, inputs)[0])[0];
  };
  std::vector<double> slopes(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    slopes[i] = (loss_at(i, kStep) - loss_at(i, -kStep)) / (2 * kStep);
  }
  return slopes;
}

// For each parameter its gradients [batch, ...], or their sum.
Arrays expected_gradients(const Model& model, const Array& batch, bool summed) {
  std::map<std::string, Array> params;
  Arrays inputs;
  for (const auto& [name, array] : model.params) {
    inputs.push_back(params[name] = converted(array, f64));
  }
  const TensorType example = {f64, model.input};
  const Graph graph = value_of(capture(model.loss, params, example));
  const std::vector<double> examples = values_of(batch);
  Arrays gradients;
  for (size_t index = 0; index < params.size(); ++index) {
    TensorType type = inputs[index].type();
    if (!summed) type.shape.insert(type.shape.begin(), kBatch);
    std::vector<double> values(type.num_elements());
    size_t next = 0;
    for (auto x = examples.begin(); x != examples.end(); x += example.num_elements()) {
      inputs.resize(params.size());
      inputs.push_back(make_array(example, {x, x + example.num_elements()}));
      for (const double slope : central_differences(graph, inputs, index)) {
        values[next++ % values.size()] += slope;
      }
    }
    gradients.push_back(make_array(type, values));
  }
  return gradients;
}

using Case = std::tuple<std::string, Order, Device>;

class Orders : public ::testing::TestWithParam<Case> {
 protected:
  void SetUp() override { require_device(std::get<Device>(GetParam())); }
};

TEST_P(Orders, TheGoldenGraphGivesTheGradients) {
  const auto& [name, order, device] = GetParam();
  const Model model = model_named(name);
  Step step = [&](const Params& p, const Tensor& x) { return Params{{"loss", model.loss(p, x)}}; };
  for (size_t i = order.size(); i-- > 0;) step = transformed(order[i], step);
  const Array batch = random_array({f32, internal::inserted(model.input, 0, kBatch)}, 100);
  const std::string path = "tests/golden/orders/" + name + "." + absl::StrJoin(order, "_") + ".txt";
  EXPECT_THAT(value_of(capture(step, named("p", model.params), named("x", batch))),
              matches_golden(path));

  const Graph golden = value_of(load_golden(path));
  EXPECT_EQ(narrowest_float(golden), f16);
  Arrays inputs;
  for (const auto& [unused, array] : model.params) inputs.push_back(array);
  inputs.push_back(batch);
  Arrays gradients = run_graph(golden, inputs, {.device = device});
  for (Array& gradient : gradients) gradient = converted(gradient, f64);
  const bool summed = std::ranges::find(order, "grad") < std::ranges::find(order, "vmap");
  EXPECT_TRUE(is_close(gradients, expected_gradients(model, batch, summed), {.computed_in = f16}));
}

std::string case_name(const ::testing::TestParamInfo<Case>& info) {
  const auto& [name, order, device] = info.param;
  return name + "_" + absl::StrJoin(order, "_") + "_" + backend_name(device);
}

INSTANTIATE_TEST_SUITE_P(On, Orders,
                         ::testing::Combine(::testing::Values("convolution", "mlp", "attention"),
                                            ::testing::ValuesIn(all_orders()),
                                            ::testing::ValuesIn(all_backends())),
                         case_name);

}  // namespace
}  // namespace plait::test
