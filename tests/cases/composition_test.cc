// What each order of autocast, grad and vmap means. The cases C1 to C12 come from issue 305 of
// pytorch/functorch, where autocast was found not to compose with the other two. Each checks
// a golden graph, and then the types and values of the graph in that file, on every back end and
// with both half types.
#include <gmock/gmock.h>

#include "plait/golden.h"
#include "plait/tests/cases/checks.h"

namespace plait::test {
namespace {

using Case = std::tuple<Device, DType>;

Graph graph_for(const Function& fn, const Arrays& inputs) { return value_of(capture(fn, inputs)); }

// Positive, so that no sum cancels and a relative tolerance means something.
Arrays positive_inputs(const std::vector<Shape>& shapes) {
  Arrays inputs;
  for (const Shape& shape : shapes) {
    inputs.push_back(random_array({f32, shape}, inputs.size(), 0.25, 1));
  }
  return inputs;
}

class Composition : public ::testing::TestWithParam<Case> {
 protected:
  void SetUp() override { require_device(std::get<Device>(GetParam())); }

  static DType half() { return std::get<DType>(GetParam()); }

  static Arrays run(const Graph& graph, const Arrays& inputs) {
    return run_graph(graph, inputs, {.device = std::get<Device>(GetParam())});
  }

  // Expects `graph` to match its golden file, and returns the graph that is in the file.
  static Graph golden(const std::string& name, const Graph& graph) {
    const std::string path = "tests/golden/cases/" + name + "." + to_string(half()) + ".txt";
    EXPECT_THAT(graph, matches_golden(path));
    return value_of(load_golden(path));
  }

  // Whether `actual` is `wide`, but for the roundings of the half type.
  static ::testing::AssertionResult approximates(const Arrays& actual, Arrays wide) {
    for (size_t i = 0; i < wide.size(); ++i) wide[i] = converted(wide[i], actual.at(i).dtype());
    return is_close(actual, wide, {.computed_in = half()});
  }
};

// Products under autocast and vmap.

Arrays product_inputs() { return positive_inputs({{4, 2, 3}, {4, 3, 2}, {4, 2, 2}, {4, 3, 2}}); }

// w (z (x y)). `inner` gets the types that the two inner products report while tracing.
Function products(DTypes& inner) {
  return [&inner](const Tensors& in) {
    const Tensor e = matmul(in[0], in[1]);
    const Tensor g = matmul(in[2], e);
    inner = {e.dtype(), g.dtype()};
    return matmul(in[3], g);
  };
}

Arrays products_in_float32(const Arrays& inputs) {
  DTypes unused;
  return run_reference(graph_for(products(unused), inputs), inputs);
}

TEST_P(Composition, C1_AScopeInsideVmapCoversOnlyItsBlock) {
  DTypes inner;
  const Function f = [&](const Tensors& in) {
    Tensor g;
    {
      const AutocastScope scope(half());
      const Tensor e = matmul(in[0], in[1]);
      g = matmul(in[2], e);
      inner = {e.dtype(), g.dtype()};
    }
    return matmul(in[3], cast(g, f32));
  };
  const Arrays inputs = product_inputs();
  const Graph graph = golden("c01_scope_inside_vmap", graph_for(vmap(f), inputs));
  EXPECT_EQ(inner, (DTypes{half(), half()}));

  const Arrays result = run(graph, inputs);
  EXPECT_EQ(result[0].type(), (TensorType{f32, {4, 3, 2}}));
  EXPECT_TRUE(is_identical(result, run(graph_for(f, inputs), inputs)));
  EXPECT_TRUE(approximates(result, products_in_float32(inputs)));
}

TEST_P(Composition, C2_VmapOfAutocastAcceptsAMixedProduct) {
  DTypes inner;
  const Function f = autocast(products(inner), half());
  const Arrays inputs = product_inputs();
  const Graph graph = golden("c02_vmap_of_autocast", graph_for(vmap(f), inputs));
  EXPECT_EQ(inner, (DTypes{half(), half()}));

  const Arrays result = run(graph, inputs);
  EXPECT_EQ(result[0].type(), (TensorType{half(), {4, 3, 2}}));
  EXPECT_TRUE(is_identical(result, run(graph_for(f, inputs), inputs)));
  EXPECT_TRUE(approximates(result, products_in_float32(inputs)));
}

TEST_P(Composition, C3_AScopeOutsideVmapReachesIntoIt) {
  DTypes inner;
  const Function scoped = [&](const Tensors& in) {
    const AutocastScope scope(half());
    return vmap(products(inner))(in);
  };
  const Arrays inputs = product_inputs();
  const Graph graph = golden("c03_scope_outside_vmap", graph_for(scoped, inputs));
  EXPECT_EQ(inner, (DTypes{half(), half()}));

  const Graph other_order = graph_for(vmap(autocast(products(inner), half())), inputs);
  EXPECT_TRUE(is_same_graph(graph, other_order));
  const Arrays result = run(graph, inputs);
  EXPECT_TRUE(is_identical(result, run(other_order, inputs)));
  EXPECT_TRUE(approximates(result, products_in_float32(inputs)));
}

using Loss = std::function<Tensor(const Tensor&, const Tensor&)>;

Tensor product_loss(const Tensor& x, const Tensor& y) { return sum(matmul(x, y)); }

Graph per_example_gradients(const Loss& loss, const Arrays& inputs) {
  return value_of(capture(vmap(grad(loss)), inputs[0], inputs[1]));
}

TEST_P(Composition, C4_VmapOfGradGivesFloat32GradientsOfAHalfProduct) {
  DTypes seen;
  const Loss f = [&](const Tensor& x, const Tensor& y) {
    const AutocastScope scope(half());
    const Tensor product = matmul(x, y);
    Tensor total = sum(product);
    seen = {product.dtype(), total.dtype()};
    return total;
  };
  const Arrays inputs = positive_inputs({{4, 2, 3}, {4, 3, 2}});
  const Graph graph = golden("c04_vmap_of_grad_of_scope", per_example_gradients(f, inputs));
  EXPECT_EQ(seen, (DTypes{half(), f32}));

  const Arrays result = run(graph, inputs);
  EXPECT_EQ(result[0].type(), (TensorType{f32, {4, 2, 3}}));
  const Graph wide = per_example_gradients(product_loss, inputs);
  EXPECT_TRUE(approximates(result, run_reference(wide, inputs)));
}

TEST_P(Composition, C5_TheBackwardProductRoundsAsTheForwardOneDoes) {
  const Loss f = [](const Tensor& x, const Tensor& y) {
    Tensor product;
    {
      const AutocastScope scope(half());
      product = matmul(x, y);
    }
    return sum(product);
  };
  const TensorType x_type = {f32, {4, 12, 5}};
  const Arrays inputs = {filled_array(x_type, 1), filled_array({f32, {4, 5, 12}}, 1.2)};
  const Graph graph = golden("c05_only_the_product_in_scope", per_example_gradients(f, inputs));

  // 1.2 is rounded, multiplied by 12 and rounded again.
  const double rounded = half() == f16 ? 14.40625 : 14.4375;
  EXPECT_TRUE(is_identical(run(graph, inputs)[0], filled_array(x_type, rounded)));
  EXPECT_TRUE(is_close(run(per_example_gradients(product_loss, inputs), inputs)[0],
                       filled_array(x_type, 14.4)));
}

// Convolutions under autocast and grad.

Tensor conv_loss(const Tensors& in) { return sum(conv2d(in[0], in[1])); }
Arrays conv_inputs() { return positive_inputs({{2, 3, 4, 4}, {3, 3, 2, 2}}); }

// These return the value, and then a gradient for each input.
Graph gradients_of(const Function& loss, const Arrays& inputs) {
  return value_of(capture(value_and_grad(loss), inputs));
}
Graph autocast_of_gradients(const Function& loss, const AutocastOptions& options,
                            const Arrays& inputs) {
  return value_of(capture(autocast(value_and_grad(loss), options), inputs));
}
Graph scope_around_gradients(const Function& loss, const AutocastOptions& options,
                             const Arrays& inputs) {
  const auto scoped = [&](const Tensors& in) {
    const AutocastScope scope(options);
    return value_and_grad(loss)(in);
  };
  return value_of(capture(scoped, inputs));
}

Arrays gradients_in_float32(const Function& loss, const Arrays& inputs) {
  return run_reference(gradients_of(loss, inputs), inputs);
}

// The types of all forward convolutions, then those for inputs, then those for weights.
DTypes convolution_types(const Graph& graph) {
  DTypes types;
  for (const Op op :
       {Op::convolution, Op::convolution_backward_input, Op::convolution_backward_weight}) {
    for (const DType dtype : result_dtypes(graph, op)) types.push_back(dtype);
  }
  return types;
}

DTypes types_of(const Arrays& arrays) {
  DTypes types;
  for (const Array& array : arrays) types.push_back(array.dtype());
  return types;
}

int casts_of_inputs(const Graph& graph) {
  int count = 0;
  for (const internal::Node& node : nodes_of(graph, Op::cast)) {
    if (node.operands[0] < std::ssize(graph.inputs())) ++count;
  }
  return count;
}

TEST_P(Composition, C6_GradOfAutocastRunsTheBackwardPassOnTheForwardCasts) {
  const Arrays inputs = conv_inputs();
  const Graph graph =
      golden("c06_grad_of_autocast", gradients_of(autocast(conv_loss, half()), inputs));
  ASSERT_EQ(convolution_types(graph), (DTypes{half(), half(), half()}));
  EXPECT_EQ(casts_of_inputs(graph), 2);
  const internal::ValueIds casts = nodes_of(graph, Op::convolution)[0].operands;
  EXPECT_EQ(nodes_of(graph, Op::convolution_backward_weight)[0].operands[0], casts[0]);
  EXPECT_EQ(nodes_of(graph, Op::convolution_backward_input)[0].operands[1], casts[1]);

  const Arrays result = run(graph, inputs);
  EXPECT_EQ(types_of(result), (DTypes{f32, f32, f32}));
  EXPECT_TRUE(approximates(result, gradients_in_float32(conv_loss, inputs)));
}

TEST_P(Composition, C7_AutocastOfGradKeepsTheBackwardConvolutionsInFloat32) {
  const Arrays inputs = conv_inputs();
  const Graph graph =
      golden("c07_autocast_of_grad", autocast_of_gradients(conv_loss, {.dtype = half()}, inputs));
  EXPECT_EQ(convolution_types(graph), (DTypes{half(), f32, f32}));
  EXPECT_TRUE(is_same_graph(graph, scope_around_gradients(conv_loss, {.dtype = half()}, inputs)));

  const Arrays result = run(graph, inputs);
  const Arrays wide = gradients_in_float32(conv_loss, inputs);
  EXPECT_TRUE(approximates(result, wide));
  EXPECT_TRUE(is_close(result[1], wide[1]));
  EXPECT_TRUE(is_close(result[2], wide[2]));
}

TEST_P(Composition, C8_RewritingASavedGradientIsAutocastOfGrad) {
  const Arrays inputs = conv_inputs();
  const Graph graph =
      golden("c07_autocast_of_grad",
             value_of(autocast(saved_and_loaded(gradients_of(conv_loss, inputs)), half())));
  const Graph from_function = autocast_of_gradients(conv_loss, {.dtype = half()}, inputs);
  EXPECT_TRUE(is_same_graph(graph, from_function));
  EXPECT_FALSE(is_same_graph(graph, gradients_of(autocast(conv_loss, half()), inputs)));
  EXPECT_TRUE(is_identical(run(graph, inputs), run(from_function, inputs)));
}

TEST_P(Composition, C9_TheSavedGraphAndTheFunctionAgreeOnTwoLayers) {
  const Function loss = [](const Tensors& in) {
    return sum(conv2d(relu(conv2d(in[0], in[1])), in[2]));
  };
  // Small integers make the first layer exact, so that rounding moves nothing across relu's kink.
  const Arrays inputs = {converted(random_array({i32, {2, 3, 4, 4}}, 1, -2, 3), f32),
                         converted(random_array({i32, {3, 3, 2, 2}}, 2, -2, 3), f32),
                         random_array({f32, {3, 3, 2, 2}}, 3, 0.25, 1)};
  const Graph graph = golden("c09_autocast_of_grad_of_two_layers",
                             autocast_of_gradients(loss, {.dtype = half()}, inputs));
  const Graph rewritten = value_of(autocast(saved_and_loaded(gradients_of(loss, inputs)), half()));
  EXPECT_TRUE(is_same_graph(graph, rewritten));
  EXPECT_EQ(convolution_types(graph), (DTypes{half(), half(), f32, f32, f32, f32}));

  const Arrays wide = gradients_in_float32(loss, inputs);
  EXPECT_TRUE(approximates(run(graph, inputs), wide));
  EXPECT_TRUE(approximates(run(rewritten, inputs), wide));
}

TEST_P(Composition, C10_APolicyCanLowerTheBackwardConvolutionsToo) {
  const Arrays inputs = conv_inputs();
  const Graph graph =
      golden("c10_lower_backward",
             autocast_of_gradients(
                 conv_loss, {.dtype = half(), .policy = AutocastPolicy::lower_backward()}, inputs));
  EXPECT_EQ(convolution_types(graph), (DTypes{half(), half(), half()}));
  EXPECT_TRUE(approximates(run(graph, inputs), gradients_in_float32(conv_loss, inputs)));
}

TEST_P(Composition, C11_AlwaysFirstMeansGradOfAutocastWhereverTheScopeStands) {
  const Arrays inputs = conv_inputs();
  const AutocastOptions first = {.dtype = half(), .always_first = true};
  const Graph expected = gradients_of(autocast(conv_loss, half()), inputs);
  for (const Graph& traced : {scope_around_gradients(conv_loss, first, inputs),
                              autocast_of_gradients(conv_loss, first, inputs),
                              gradients_of(autocast(conv_loss, first), inputs)}) {
    const Graph graph = golden("c06_grad_of_autocast", traced);
    EXPECT_TRUE(is_same_graph(graph, expected));
    EXPECT_TRUE(is_identical(run(graph, inputs), run(expected, inputs)));
  }
}

// Runs the two graphs one after the other. Returns the result and then the gradients.
Arrays run_both_passes(const VjpGraphs& passes, const Arrays& inputs, const Array& cotangent,
                       Device device) {
  const Arrays forward = run_graph(passes.forward, inputs, {.device = device});
  Arrays handed_over(forward.begin() + 1, forward.end());
  handed_over.push_back(cotangent);
  Arrays results = run_graph(passes.backward, handed_over, {.device = device});
  results.insert(results.begin(), forward[0]);
  return results;
}

TEST_P(Composition, C12_TheForwardGraphHandsTheCastOperandsToTheBackwardGraph) {
  const Function layer = [](const Tensors& in) {
    return conv2d(in[0], in[1], in[2], {.stride = 2});
  };
  const Arrays inputs = positive_inputs({{20, 16, 50, 100}, {33, 16, 3, 3}, {33}});
  const VjpGraphs traced = value_of(vjp(graph_for(autocast(layer, half()), inputs)));
  const VjpGraphs passes = {golden("c12_forward", traced.forward),
                            golden("c12_backward", traced.backward)};
  const TensorType output = {half(), {20, 33, 24, 49}};
  EXPECT_EQ(traced.forward.outputs(),
            (std::vector<NamedType>{{"out", output},
                                    {"residual.0", {half(), inputs[0].shape()}},
                                    {"residual.1", {half(), inputs[1].shape()}}}));

  const Array cotangent = random_array(output, 7, 0.25, 1);
  const Arrays result =
      run_both_passes({saved_and_loaded(passes.forward), saved_and_loaded(passes.backward)}, inputs,
                      cotangent, std::get<Device>(GetParam()));
  EXPECT_EQ(types_of(result), (DTypes{half(), f32, f32, f32}));
  // The reference is slow at this size. This test compares it with the CPU too.
  EXPECT_TRUE(approximates(result, run_both_passes(value_of(vjp(graph_for(layer, inputs))), inputs,
                                                   converted(cotangent, f32), cpu())));
}

std::string case_name(const ::testing::TestParamInfo<Case>& info) {
  return backend_name(std::get<Device>(info.param)) + "_" + to_string(std::get<DType>(info.param));
}

INSTANTIATE_TEST_SUITE_P(On, Composition,
                         ::testing::Combine(::testing::ValuesIn(all_backends()),
                                            ::testing::Values(f16, bf16)),
                         case_name);

}  // namespace
}  // namespace plait::test
