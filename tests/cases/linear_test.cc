// A product with a bias is one op, which rounds once.
#include <utility>

#include "plait/tests/cases/checks.h"

namespace plait::test {
namespace {

Tensor layer(const Tensor& x, const Tensor& w, const Tensor& b) { return linear(x, w, b); }

Graph graph_of_layer(DType dtype) {
  return value_of(
      capture(layer, TensorType{dtype, {2, 3}}, TensorType{dtype, {4, 3}}, TensorType{dtype, {4}}));
}

// Multiples of 1/128 in [-1, 1). Both half types hold them, and f32 sums their products exactly.
Array coarse_array(DType dtype, const Shape& shape, uint64_t seed) {
  std::vector<double> values = values_of(random_array({i32, shape}, seed, -128, 128));
  for (double& value : values) value /= 128;
  return make_array({dtype, shape}, values);
}

class Linear : public BackendAndNumericsTest {
 protected:
  // Whether `fn` gives in each half type what it gives in f64, rounded.
  template <class Fn>
  static void expect_one_rounding(const Fn& fn, const Shape& x, const Shape& w, const Shape& b) {
    const Arrays exact = run_on(reference(), fn, coarse_array(f64, x, 1), coarse_array(f64, w, 2),
                                coarse_array(f64, b, 3));
    for (const DType half : {f16, bf16}) {
      const Arrays y =
          run(fn, coarse_array(half, x, 1), coarse_array(half, w, 2), coarse_array(half, b, 3));
      EXPECT_TRUE(is_identical(y[0], converted(exact[0], half)))
          << to_string(TensorType{half, x}) << " by " << to_string(TensorType{half, w});
    }
  }
};

PLAIT_INSTANTIATE_ON_BACKENDS_AND_NUMERICS(Linear);

// The product is 1 + u, halfway to the next number, and the bias is u. Rounding twice gives 1.
TEST_P(Linear, KeepsWhatASecondRoundingLoses) {
  for (const auto& [half, u] : {std::pair{f16, 0x1p-11}, {bf16, 0x1p-8}}) {
    const Array x = floats({1, 2}, {1, 1});
    const Array w = floats({1, 2}, {1, u});
    const Array b = floats({1}, {u});
    EXPECT_TRUE(holds(run(autocast(layer, half), x, w, b)[0], {half, {1, 1}}, {1 + 2 * u}));
  }
}

TEST_P(Linear, AProductBeyondF16MayComeBackWithTheBias) {
  const Array x = filled_array({f16, {64, 64}}, 32);
  const Array b = filled_array({f16, {64}}, -65504);
  EXPECT_TRUE(is_identical(run(layer, x, x, b)[0], filled_array({f16, {64, 64}}, 32)));
}

// On CUDA these are a generated product, cuBLASLt with its bias, and cuBLASLt into f32.
TEST_P(Linear, RoundsOnceHoweverItIsPlanned) {
  expect_one_rounding(layer, {3, 20}, {5, 20}, {5});
  expect_one_rounding(layer, {2, 32, 128}, {64, 128}, {64});
  expect_one_rounding(layer, {512}, {64, 512}, {64});
  expect_one_rounding(layer, {16, 301}, {16, 301}, {16});
  expect_one_rounding(layer, {64, 512}, {10, 512}, {10});
}

TEST_P(Linear, RoundsOnceWhicheverOperandsAreMapped) {
  for (int mapped = 1; mapped < 8; ++mapped) {
    SCOPED_TRACE(mapped);
    std::vector<Shape> shapes = {{4, 264}, {8, 264}, {8}};
    std::vector<std::optional<int64_t>> axes;
    for (int i = 0; i < 3; ++i) {
      const bool is_mapped = (mapped >> i & 1) != 0;
      if (is_mapped) shapes[i].insert(shapes[i].begin(), 3);
      axes.push_back(is_mapped ? std::optional<int64_t>(0) : none);
    }
    expect_one_rounding(vmap(layer, {.in_axes = axes}), shapes[0], shapes[1], shapes[2]);
  }
}

// The bias's own map gives the result an axis that the product lacks.
TEST_P(Linear, MapsAroundAMapOfTheBiasAlone) {
  const auto biases = vmap(layer, {.in_axes = {none, none, 0}});
  const auto spelled_out = [](const Tensor& x, const Tensor& w, const Tensor& b) {
    return matmul(x, swap_axes(w, 0, 1)) + unsqueeze(b, 1);
  };
  const Array x = coarse_array(f32, {6, 2, 3}, 1);
  const Array w = coarse_array(f32, {7, 4, 3}, 2);
  const Array b = coarse_array(f32, {5, 7, 4}, 3);
  const auto outer = [](const auto& fn) {
    return vmap(vmap(fn, {.in_axes = {none, 0, 1}}), {.in_axes = {0, none, none}});
  };
  const auto gradients = [&](const auto& fn) {
    return grad<0, 1, 2>([mapped = outer(fn)](const Tensor& p, const Tensor& q, const Tensor& r) {
      return sum(square(mapped(p, q, r)));
    });
  };
  EXPECT_TRUE(is_identical(run(outer(biases), x, w, b), run(outer(spelled_out), x, w, b)));
  EXPECT_TRUE(is_close(run(gradients(biases), x, w, b), run(gradients(spelled_out), x, w, b)));
}

TEST_P(Linear, WithoutTermsIsItsBias) {
  const Array y = run(layer, make_array({bf16, {2, 0}}, {}), make_array({bf16, {2, 0}}, {}),
                      make_array({bf16, {2}}, {3, -5}))[0];
  EXPECT_TRUE(holds(y, {bf16, {2, 2}}, {3, -5, 3, -5}));
}

TEST_P(Linear, AUsersCastOfItsResultStillRounds) {
  const auto fn = [](const Tensor& x, const Tensor& w, const Tensor& b) {
    return cast(cast(linear(x, w, b), bf16), f32);
  };
  const Array x = make_array({bf16, {1, 2}}, {1, 1});
  const Array y = run(fn, x, x, make_array({bf16, {1}}, {0x1p-9}))[0];
  EXPECT_TRUE(holds(y, {f32, {1, 1}}, {2}));
}

TEST(LinearGraph, IsOneNodeWithProductsForDerivatives) {
  EXPECT_EQ(graph_of_layer(bf16).data().nodes.size(), 1);
  const auto loss = [](const Tensor& x, const Tensor& w, const Tensor& b) {
    return sum(tanh(linear(x, w, b)));
  };
  const Graph gradient =
      value_of(capture(vmap(grad<0, 1, 2>(autocast(loss, bf16)), {.in_axes = {0, none, none}}),
                       TensorType{f32, {5, 2, 3}}, TensorType{f32, {4, 3}}, TensorType{f32, {4}}));
  EXPECT_EQ(result_dtypes(gradient, Op::linear), DTypes{bf16});
  EXPECT_EQ(result_dtypes(gradient, Op::dot_general), DTypes(2, bf16));
}

TEST(LinearGraph, FollowsAnOverrideOfDotGeneralUnlessItHasItsOwn) {
  const auto dtype_under = [](const AutocastPolicy& policy) {
    return value_of(autocast(graph_of_layer(f32), {.policy = policy})).outputs()[0].type.dtype;
  };
  const AutocastPolicy wide = {{{"dot_general", CastClass::float32}}};
  EXPECT_EQ(dtype_under({}), f16);
  EXPECT_EQ(dtype_under(wide), f32);
  EXPECT_EQ(value_of(wide.cast_class("linear")), CastClass::float32);
  EXPECT_EQ(dtype_under({{{"dot_general", CastClass::float32}, {"linear", CastClass::lower}}}),
            f16);
}

TEST(LinearGraph, RejectsABiasOfAnotherTypeOrShape) {
  EXPECT_REJECTED(linear(ones({2, 3}), ones({4, 3}), ones({4}, f16)), "linear:", "f16[4]",
                  "autocast");
  const internal::Types operands = {{f32, {2, 3}}, {f32, {4, 3}}, {f32, {3}}};
  const absl::Status status = status_of_tracing(
      [&] { infer_types(Op::linear, operands, graph_of_layer(f32).data().nodes[0].attributes); });
  EXPECT_TRUE(fails_with(status, {"f32[2,4]", "f32[3]", "do not broadcast"}));
}

}  // namespace
}  // namespace plait::test
