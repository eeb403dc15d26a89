// jvp, Jacobians and Hessians on functions with known derivatives, and on bad input.
#include <gtest/gtest.h>

#include <functional>
#include <map>
#include <string>
#include <tuple>

#include "plait/plait.h"
#include "plait/tests/laws/sample.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"
#include "plait/tests/support/graphs.h"

namespace plait::test {
namespace {

using internal::Op;
using Unary = std::function<Tensor(const Tensor&)>;

Array floats(const Shape& shape, const std::vector<double>& values) {
  return make_array({f32, shape}, values);
}

Tensor along(const Unary& fn, const Tensor& x, const Tensor& direction) {
  return jvp(fn, std::tuple(x), std::tuple(direction)).second;
}

Unary derivative(const Unary& fn) {
  return [fn](const Tensor& x) { return along(fn, x, ones_like(x)); };
}

class ForwardValues : public BackendTest {
 protected:
  static Arrays run(const Function& fn, const Arrays& inputs) {
    return run_on(device(), fn, inputs);
  }

  static void expect_jacobian(const Unary& fn, const Array& at, const Array& expected) {
    const Arrays both = run(PLAIT_RESULTS(jacfwd(fn)(x[0]), jacrev(fn)(x[0])), {at});
    EXPECT_TRUE(is_close(both, {expected, expected}));
  }
};

PLAIT_INSTANTIATE_ON_BACKENDS(ForwardValues);

TEST_P(ForwardValues, NestedPerturbationsStayApart) {
  const Unary sum_inside = [](const Tensor& x) {
    return x * derivative([&](const Tensor& y) { return x + y; })(full({}, 2));
  };
  const Unary product_inside = [](const Tensor& x) {
    return x * derivative([&](const Tensor& y) { return x * y; })(full({}, 2));
  };
  const Unary at_the_same_point = [](const Tensor& x) {
    return x * derivative([&](const Tensor& y) { return x + y; })(x);
  };
  const Arrays results =
      run(PLAIT_RESULTS(stack({derivative(sum_inside)(x[0]), derivative(product_inside)(x[0]),
                               derivative(at_the_same_point)(x[0]), grad(product_inside)(x[0])})),
          {floats({}, {3})});
  EXPECT_TRUE(is_identical(results[0], floats({4}, {1, 6, 1, 6})));
}

TEST_P(ForwardValues, PowAtItsSingularPoints) {
  const Unary power = [](const Tensor& v) { return pow(select(v, 0, 0), select(v, 0, 1)); };
  const Unary squared = [](const Tensor& v) { return pow(v, 2); };
  const auto all = [&](const Tensors& x) -> Tensors {
    const Tensor zero = zeros({});
    const Tensor by_exponent = derivative([&](const Tensor& y) { return pow(zero, y); })(zero + 2);
    const Tensor by_base = derivative([&](const Tensor& v) { return pow(v, zero); })(zero);
    const Tensor third = derivative(derivative(derivative(squared)))(zero);
    const auto mixed = [](const Tensor& second) { return slice(flatten(second), 0, 1, 3); };
    return {stack({by_exponent, by_base, third}), mixed(hessian(power)(x[0])),
            mixed(jacfwd(jacfwd(power))(x[0]))};
  };
  const Array quarters = floats({2}, {0.25, 0.25});
  EXPECT_TRUE(
      is_close(run(all, {floats({2}, {4, 0})}), {floats({3}, {0, 0, 0}), quarters, quarters}));
}

TEST_P(ForwardValues, BothModesMakeTheSameChoicesAtKinks) {
  const Array ties = floats({4}, {2, 2, 0, 2});
  expect_jacobian([](const Tensor& v) { return amax(slice(v, 0, 0, 3)); }, ties,
                  floats({4}, {0.5, 0.5, 0, 0}));
  expect_jacobian([](const Tensor& v) { return sum(max_pool2d(reshape(v, {1, 1, 2, 2}), 2)); },
                  ties, floats({4}, {1, 0, 0, 0}));
  expect_jacobian([](const Tensor& v) { return sum(maximum(v, 2) + relu(v) + abs(v)); }, ties,
                  floats({4}, {2.5, 2.5, 0, 2.5}));
  expect_jacobian([](const Tensor& v) { return norm2(v - 2); }, floats({1}, {2}), floats({1}, {0}));
}

TEST_P(ForwardValues, AJacobianHasTheResultsAxesFirst) {
  expect_jacobian([](const Tensor& m) { return sum(m * m, 0); }, floats({2, 3}, {1, 2, 3, 4, 5, 6}),
                  floats({3, 2, 3}, {2, 0, 0, 8, 0, 0, 0, 4, 0, 0, 10, 0, 0, 0, 6, 0, 0, 12}));
}

TEST_P(ForwardValues, EmptyAndConstantJacobians) {
  expect_jacobian([](const Tensor& v) { return sum(v) + ones({2}); }, floats({0}, {}),
                  floats({2, 0}, {}));
  expect_jacobian([](const Tensor& v) { return slice(v, 0, 0, 0); }, floats({2}, {1, 2}),
                  floats({0, 2}, {}));
  expect_jacobian([](const Tensor& v) { return stop_gradient(v); }, floats({1}, {1}),
                  floats({1, 1}, {0}));
}

TEST_P(ForwardValues, JacobiansOfTreesByChosenArguments) {
  using Map = std::map<std::string, Tensor>;
  const auto all = [](const Tensors& x) {
    const Tensor captured = x[0] + 1;
    const auto fn = [&](const Map& m, const Tensor& count, const Tensor& c) {
      return std::pair(m.at("a") * m.at("b") * count, sum(m.at("b")) * c * captured);
    };
    const Map m = {{"a", x[0]}, {"b", x[1]}};
    const Tensor count = full({}, 2, i64);
    return tree_leaves(
        std::pair(jacfwd<0, 2>(fn)(m, count, x[0]), jacrev<0, 2>(fn)(m, count, x[0])));
  };
  const Arrays results = run(all, {floats({}, {3}), floats({2}, {4, 5})});
  const Arrays expected = {floats({2}, {8, 10}), floats({2, 2}, {6, 0, 0, 6}), floats({2}, {0, 0}),
                           floats({}, {0}),      floats({2}, {12, 12}),        floats({}, {36})};
  EXPECT_TRUE(is_identical(Arrays(results.begin(), results.begin() + 6), expected));
  EXPECT_TRUE(is_identical(Arrays(results.begin() + 6, results.end()), expected));
}

TEST_P(ForwardValues, HessiansByBlocksAndUnderVmap) {
  const auto fn = [](const Tensor& a, const Tensor& b) { return sum(a * a * a) * b; };
  const auto blocks = [&](const Tensors& x) { return tree_leaves(hessian<0, 1>(fn)(x[0], x[1])); };
  const Arrays inputs = {floats({2}, {1, 2}), floats({}, {2})};
  const Array mixed = floats({2}, {3, 12});
  EXPECT_TRUE(is_identical(run(blocks, inputs),
                           {floats({2, 2}, {12, 0, 0, 24}), mixed, mixed, floats({}, {0})}));
  const auto each = vmap(hessian(fn), {.in_axes = {0, none}});
  EXPECT_TRUE(is_identical(run(PLAIT_RESULTS(each(x[0], x[1])), inputs)[0], floats({2}, {12, 24})));
}

TEST_P(ForwardValues, AResultThatIsNoFloatHasAZeroTangent) {
  const Function fn = PLAIT_RESULTS(x[0] > 0, x[0] * x[0]);
  const Arrays tangents =
      run([&](const Tensors& x) { return jvp(fn, std::tuple(x), std::tuple(x)).second; },
          {floats({}, {3})});
  EXPECT_TRUE(is_identical(tangents, {make_array({boolean, {}}, {0}), floats({}, {18})}));
}

Graph captured(const Function& fn, const std::vector<TensorType>& types) {
  return value_of(capture(fn, named("x", types)));
}

std::string names_of(const std::vector<NamedType>& values) {
  std::string names;
  for (const NamedType& value : values) names += value.name + " ";
  return names;
}

TEST(Jvp, NamesItsInputsAndOutputs) {
  const Graph graph = captured(PLAIT_RESULTS(x[0] > 0, x[0] * x[1]), {{f32, {2}}, {f32, {2}}});
  const Graph once = value_of(jvp(graph, {.wrt = {"x.1", "x.1"}}));
  EXPECT_EQ(names_of(once.inputs()), "x.0 x.1 tangent.x.1 ");
  EXPECT_EQ(names_of(once.outputs()), "out.0 out.1 tangent.out.1 ");
  const Graph twice = value_of(jvp(once));
  EXPECT_EQ(names_of(twice.inputs()), "x.0 x.1 tangent.x.1 tangent.x.0 tangent.x.1_2 ");
  EXPECT_EQ(names_of(twice.outputs()),
            "out.0 out.1 tangent.out.1 tangent.out.1_2 tangent.tangent.out.1 ");
}

TEST(Jvp, KeepsCompositesWholeAndSkipsZeroTangents) {
  const Graph graph =
      captured(PLAIT_RESULTS(softmax(matmul(x[0], x[1]))), {{f32, {2, 2}}, {f32, {2, 2}}});
  const Graph rewrite = value_of(jvp(graph, {.wrt = {"x.0"}}));
  EXPECT_EQ(nodes_of(rewrite, Op::softmax).size(), 1);
  EXPECT_EQ(nodes_of(rewrite, Op::dot_general).size(), 2);
  EXPECT_TRUE(nodes_of(rewrite, Op::full).empty());
}

TEST(Jvp, TakesAnOuterScopeOnlyWhereNothingIsPinned) {
  const Unary square_of = [](const Tensor& m) { return matmul(m, m); };
  const auto products = [](const Unary& fn) {
    const Function outer = PLAIT_RESULTS(along(fn, x[0], x[1]));
    return result_dtypes(captured(autocast(outer, bf16), {{f32, {2, 2}}, {f16, {2, 2}}}),
                         Op::dot_general);
  };
  EXPECT_EQ(products(square_of), std::vector(2, bf16));
  EXPECT_EQ(products(autocast(square_of, f16)), std::vector(2, f16));
}

TEST(Jvp, RejectsBadInput) {
  const std::vector<TensorType> types = {{f32, {2}}, {f32, {3}}, {f16, {2}}, {i64, {2}}};
  const auto status = [&](const Function& fn) { return capture(fn, types).status(); };
  const Unary same = [](const Tensor& v) { return v; };
  const Unary is_positive = [](const Tensor& v) { return v > 0; };
  const Function first = PLAIT_RESULTS(x[0]);
  const Function too_few_tangents = [&](const Tensors& x) {
    return jvp(first, std::tuple(x), std::tuple(Tensors{x[0]})).second;
  };
  EXPECT_TRUE(fails_with(status(PLAIT_RESULTS(along(same, x[0], x[1]))),
                         {"forward_mode_values_test.cc", "jvp", "f32[3]", "f32[2]"}));
  EXPECT_TRUE(fails_with(status(PLAIT_RESULTS(along(same, x[0], x[2]))), {"f16[2]", "f32[2]"}));
  EXPECT_TRUE(fails_with(status(PLAIT_RESULTS(along(same, x[3], x[3]))), {"i64[2]", "capture it"}));
  EXPECT_TRUE(fails_with(status(PLAIT_RESULTS(along(same, x[0], Tensor()))), {"jvp", "assigned"}));
  EXPECT_TRUE(fails_with(status(too_few_tangents), {"{arg0.0}", "arg0.3"}));
  EXPECT_TRUE(fails_with(status(PLAIT_RESULTS(jacfwd(same)(x[3]))), {"jacfwd<1>", "i64[2]"}));
  EXPECT_TRUE(fails_with(status(PLAIT_RESULTS(jacrev(is_positive)(x[0]))), {"jacrev", "floats"}));
  EXPECT_TRUE(fails_with(status(PLAIT_RESULTS(hessian(is_positive)(x[0]))), {"hessian", "floats"}));
  const Graph graph = captured(first, types);
  EXPECT_TRUE(fails_with(jvp(graph, {.wrt = {"y"}}).status(), {"jvp", "no input 'y'"}));
  EXPECT_TRUE(fails_with(jvp(graph).status(), {"jvp", "'x.3'", "i64[2]"}));
  EXPECT_TRUE(fails_with(jvp(Graph()).status(), {"jvp", "no inputs"}));
}

}  // namespace
}  // namespace plait::test
