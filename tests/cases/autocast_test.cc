// Autocast: the default policy against PyTorch's, other policies, and scopes.
#include <cmath>

#include "plait/tests/cases/checks.h"

namespace plait::test {
namespace {

const TensorType kMatrix = {f32, {2, 2}};

DType output_type(const Graph& graph) { return graph.outputs()[0].type.dtype; }

struct TorchRow {
  std::string name;  // PyTorch's
  size_t operands;
  Function call;
  // With all operands f32, with all f16 and, if there are several, with only the first f16.
  DTypes results;
};

Tensor row(const Tensor& matrix) { return select(matrix, 0, 0); }
Tensor image(const Tensor& matrix) { return reshape(matrix, {2, 2, 1, 1}); }

#define PLAIT_ROW(name, operands, expression, ...)                                \
  TorchRow {                                                                      \
    #name, operands, [](const Tensors& x) { return expression; }, { __VA_ARGS__ } \
  }

// The result types that PyTorch 2.11 gave on CUDA under f16 autocast.
std::vector<TorchRow> torch_rows() {
  return {
      PLAIT_ROW(abs, 1, abs(x[0]), f32, f16),
      PLAIT_ROW(neg, 1, -x[0], f32, f16),
      PLAIT_ROW(exp, 1, exp(x[0]), f32, f32),
      PLAIT_ROW(expm1, 1, expm1(x[0]), f32, f32),
      PLAIT_ROW(log, 1, log(x[0]), f32, f32),
      PLAIT_ROW(log1p, 1, log1p(x[0]), f32, f32),
      PLAIT_ROW(log2, 1, log2(x[0]), f32, f32),
      PLAIT_ROW(log10, 1, log10(x[0]), f32, f32),
      PLAIT_ROW(sqrt, 1, sqrt(x[0]), f32, f16),
      PLAIT_ROW(rsqrt, 1, rsqrt(x[0]), f32, f32),
      PLAIT_ROW(reciprocal, 1, reciprocal(x[0]), f32, f32),
      PLAIT_ROW(sin, 1, sin(x[0]), f32, f16),
      PLAIT_ROW(cos, 1, cos(x[0]), f32, f16),
      PLAIT_ROW(tan, 1, tan(x[0]), f32, f32),
      PLAIT_ROW(asin, 1, asin(x[0]), f32, f32),
      PLAIT_ROW(acos, 1, acos(x[0]), f32, f32),
      PLAIT_ROW(atan, 1, atan(x[0]), f32, f16),
      PLAIT_ROW(sinh, 1, sinh(x[0]), f32, f32),
      PLAIT_ROW(cosh, 1, cosh(x[0]), f32, f32),
      PLAIT_ROW(tanh, 1, tanh(x[0]), f32, f16),
      PLAIT_ROW(erf, 1, erf(x[0]), f32, f16),
      PLAIT_ROW(erfinv, 1, erfinv(x[0]), f32, f32),
      PLAIT_ROW(sigmoid, 1, sigmoid(x[0]), f32, f16),
      PLAIT_ROW(relu, 1, relu(x[0]), f32, f16),
      PLAIT_ROW(square, 1, square(x[0]), f32, f32),
      PLAIT_ROW(sum, 1, sum(x[0]), f32, f32),
      PLAIT_ROW(mean, 1, mean(x[0]), f32, f16),
      PLAIT_ROW(amax, 1, amax(x[0]), f32, f16),
      PLAIT_ROW(softmax, 1, softmax(x[0]), f32, f32),
      PLAIT_ROW(log_softmax, 1, log_softmax(x[0]), f32, f32),
      PLAIT_ROW(add, 2, x[0] + x[1], f32, f16, f32),
      PLAIT_ROW(sub, 2, x[0] - x[1], f32, f16, f32),
      PLAIT_ROW(mul, 2, x[0] * x[1], f32, f16, f32),
      PLAIT_ROW(div, 2, x[0] / x[1], f32, f16, f32),
      PLAIT_ROW(pow, 2, pow(x[0], x[1]), f32, f32, f32),
      PLAIT_ROW(maximum, 2, maximum(x[0], x[1]), f32, f16, f32),
      PLAIT_ROW(minimum, 2, minimum(x[0], x[1]), f32, f16, f32),
      PLAIT_ROW(atan2, 2, atan2(x[0], x[1]), f32, f16, f32),
      PLAIT_ROW(matmul, 2, matmul(x[0], x[1]), f16, f16, f16),
      PLAIT_ROW(pow_scalar, 1, pow(x[0], 2), f32, f32),
      PLAIT_ROW(mul_scalar, 1, x[0] * 2, f32, f16),
      PLAIT_ROW(vector_norm, 1, vector_norm(x[0], 2), f32, f32),
      PLAIT_ROW(vector_norm, 1, vector_norm(x[0], INFINITY), f32, f32),
      PLAIT_ROW(normalize, 1, normalize(x[0]), f32, f32),
      PLAIT_ROW(cosine_similarity, 2, cosine_similarity(x[0], x[1]), f32, f32, f32),
      PLAIT_ROW(prod, 1, prod(x[0]), f32, f32),
      PLAIT_ROW(cumsum, 1, cumsum(x[0], 0), f32, f32),
      PLAIT_ROW(cumprod, 1, cumprod(x[0], 0), f32, f32),
      PLAIT_ROW(attention, 3, attention(x[0], x[1], x[2]), f16, f16, f16),
      PLAIT_ROW(batch_norm, 3,
                batch_norm_train(x[0], zeros({2}), ones({2}), row(x[1]), row(x[2])).output, f32,
                f16, f16),
      PLAIT_ROW(batch_norm, 3, batch_norm_eval(x[0], zeros({2}), ones({2}), row(x[1]), row(x[2])),
                f32, f16, f16),
      PLAIT_ROW(upsample_nearest2d, 1, upsample_nearest(x[0], {4, 4}), f32, f32),
      PLAIT_ROW(upsample_bilinear2d, 1, upsample_linear(x[0], {4, 4}), f32, f32),
      PLAIT_ROW(linear, 3, linear(x[0], x[1], row(x[2])), f16, f16, f16),
      PLAIT_ROW(conv2d, 3, conv2d(image(x[0]), image(x[1]), row(x[2])), f16, f16, f16),
      PLAIT_ROW(conv_transpose2d, 3, conv_transpose2d(image(x[0]), image(x[1]), row(x[2])), f16,
                f16, f16),
      PLAIT_ROW(group_norm, 3, group_norm(x[0], 1, row(x[1]), row(x[2])), f32, f32, f32),
      PLAIT_ROW(cross_entropy, 1, cross_entropy(x[0], iota(2)), f32, f32),
      PLAIT_ROW(var, 1, variance(x[0]), f32, f16),
      PLAIT_ROW(std, 1, standard_deviation(x[0]), f32, f16),
      PLAIT_ROW(logsumexp, 1, logsumexp(x[0]), f32, f32),
      PLAIT_ROW(gelu, 1, gelu(x[0]), f32, f16),
      PLAIT_ROW(silu, 1, silu(x[0]), f32, f16),
      PLAIT_ROW(softplus, 1, softplus(x[0]), f32, f32),
      PLAIT_ROW(elu, 1, elu(x[0]), f32, f16),
      PLAIT_ROW(leaky_relu, 1, leaky_relu(x[0]), f32, f16),
      PLAIT_ROW(logsigmoid, 1, log_sigmoid(x[0]), f32, f16),
      PLAIT_ROW(dropout, 1, dropout(x[0], 0.5, zeros({2}, u32)), f32, f16),
      PLAIT_ROW(layer_norm, 3, layer_norm(x[0], row(x[1]), row(x[2])), f32, f32, f32),
      PLAIT_ROW(rms_norm, 2, rms_norm(x[0], row(x[1])), f32, f16, f16),
      PLAIT_ROW(nll_loss, 1, nll_loss(x[0], iota(2)), f32, f32),
      PLAIT_ROW(einsum, 2, einsum("ij,jk->ik", {x[0], x[1]}), f16, f16, f16),
      PLAIT_ROW(mse_loss, 2, mse_loss(x[0], x[1]), f32, f32, f32),
      PLAIT_ROW(l1_loss, 2, l1_loss(x[0], x[1]), f32, f32, f32),
      PLAIT_ROW(huber_loss, 2, huber_loss(x[0], x[1]), f32, f32, f32),
      PLAIT_ROW(binary_cross_entropy_with_logits, 2, binary_cross_entropy_with_logits(x[0], x[1]),
                f32, f32, f32),
      PLAIT_ROW(embedding, 1, embedding(x[0], iota(2)), f32, f16),
      PLAIT_ROW(max_pool2d, 1, max_pool2d(x[0], 2), f32, f16),
      PLAIT_ROW(avg_pool2d, 1, avg_pool2d(x[0], 2), f32, f16),
      PLAIT_ROW(cat, 2, concat(x), f32, f16, f32),
      PLAIT_ROW(where, 2, where(iota(2) > 0, x[0], x[1]), f32, f16, f32),
      PLAIT_ROW(scatter_add, 2, scatter_add(x[0], 0, zeros({2, 2}, i64), x[1]), f32, f16, f32),
      // PyTorch gives f32, f16 and f32. A policy never looks at ranks, so this is a matmul here.
      PLAIT_ROW(dot, 2, dot(row(x[0]), row(x[1])), f16, f16, f16),
  };
}

class TorchTable : public ::testing::TestWithParam<DType> {
 protected:
  static DType half() { return GetParam(); }

  static void expect_rows(const std::function<Graph(const Function&, const DTypes&)>& apply) {
    for (const TorchRow& entry : torch_rows()) {
      for (size_t column = 0; column < entry.results.size(); ++column) {
        DTypes operands(entry.operands, column == 1 ? half() : f32);
        if (column == 2) operands[0] = half();
        EXPECT_EQ(output_type(apply(entry.call, operands)),
                  entry.results[column] == f16 ? half() : f32)
            << entry.name << " of " << ::testing::PrintToString(operands);
      }
    }
  }
};

TEST_P(TorchTable, HoldsInAScope) {
  expect_rows([](const Function& call, const DTypes& dtypes) {
    std::vector<TensorType> types;
    for (const DType dtype : dtypes) types.push_back({dtype, kMatrix.shape});
    const Function scoped = [&](const Tensors& x) {
      const AutocastScope scope(half());
      return call(x);
    };
    return graph_of(scoped, types);
  });
}

// The traced graph is all f32. An operand turns half when the rewrite lowers the product behind it.
TEST_P(TorchTable, HoldsThroughTheGraphRewrite) {
  expect_rows([](const Function& call, const DTypes& dtypes) {
    const Function plain = [&](Tensors x) {
      for (size_t i = 0; i < x.size(); ++i) {
        if (is_half(dtypes[i])) x[i] = matmul(x[i], x[i]);
      }
      return call(x);
    };
    return value_of(autocast(graph_of(plain, std::vector(dtypes.size(), kMatrix)), half()));
  });
}

INSTANTIATE_TEST_SUITE_P(In, TorchTable, ::testing::Values(f16, bf16),
                         ::testing::PrintToStringParamName());

Tensor squared(const Tensors& x) { return matmul(x[0], x[0]); }
Tensor layer(const Tensors& x) { return tanh(matmul(x[0], x[0])); }

// Applies autocast to the function and to its graph, which must come to the same.
Graph under_autocast(const Function& fn, const AutocastOptions& options,
                     const TensorType& type = kMatrix) {
  const Graph graph = graph_of(autocast(fn, options), {type});
  EXPECT_TRUE(is_same_graph(graph, value_of(autocast(graph_of(fn, {type}), options))));
  return graph;
}

TEST(AutocastPolicy, TellsTheClassOfAnOp) {
  const AutocastPolicy standard;
  EXPECT_EQ(value_of(standard.cast_class("dot_general")), CastClass::lower);
  EXPECT_EQ(value_of(standard.cast_class("softmax")), CastClass::float32);
  EXPECT_EQ(value_of(standard.cast_class("convolution_backward_input")), CastClass::keep_traced);
  EXPECT_EQ(value_of(AutocastPolicy::lower_backward().cast_class("convolution_backward_input")),
            CastClass::lower);
  EXPECT_TRUE(fails_with(standard.cast_class("matmul").status(), {"'matmul'", "dot_general"}));
}

TEST(AutocastPolicy, AnOverrideChangesOnlyItsOp) {
  const Graph wide_tanh = under_autocast(layer, {.policy = {{{"tanh", CastClass::float32}}}});
  EXPECT_EQ(result_dtypes(wide_tanh, Op::dot_general), DTypes{f16});
  EXPECT_EQ(result_dtypes(wide_tanh, Op::tanh), DTypes{f32});

  const Graph low_tanh = under_autocast(
      layer, {.policy = {{{"dot_general", CastClass::promote}, {"tanh", CastClass::lower}}}});
  EXPECT_EQ(result_dtypes(low_tanh, Op::dot_general), DTypes{f32});
  EXPECT_EQ(result_dtypes(low_tanh, Op::tanh), DTypes{f16});
}

TEST(AutocastPolicy, AnOpCanFollowItsFirstOperand) {
  const Function residual = [](const Tensors& x) { return squared(x) + x[0]; };
  EXPECT_EQ(output_type(under_autocast(residual, {})), f32);
  EXPECT_EQ(output_type(under_autocast(residual, {.policy = {{{"add", CastClass::follow_first}}}})),
            f16);
}

TEST(Autocast, LeavesFloat64AndIntegersAlone) {
  EXPECT_EQ(output_type(under_autocast(squared, {}, {f64, {2, 2}})), f64);
  EXPECT_EQ(output_type(under_autocast(squared, {}, {i32, {2, 2}})), i32);
}

TEST(Autocast, KeepsAUsersCastThatDidNothingInFloat32) {
  const Function fn = [](const Tensors& x) { return tanh(cast(squared(x), f32)); };
  EXPECT_EQ(result_dtypes(under_autocast(fn, {}), Op::tanh), DTypes{f32});
}

TEST(Autocast, DerivesPromotionsAgain) {
  const Function fn = [](const Tensors& x) { return squared(x) * cast(x[0], f16); };
  EXPECT_EQ(output_type(graph_of(fn, {kMatrix})), f32);
  EXPECT_EQ(output_type(under_autocast(fn, {})), f16);
}

TEST(Autocast, NumbersStayWeak) {
  EXPECT_EQ(output_type(under_autocast([](const Tensors& x) { return squared(x) * 0.5; }, {})),
            f16);
  EXPECT_EQ(output_type(under_autocast([](const Tensors& x) { return squared(x) - 1e9; }, {})),
            f32);
}

TEST(Autocast, CanRestoreTheOutputTypes) {
  EXPECT_EQ(output_type(under_autocast(layer, {})), f16);
  const Graph restored = under_autocast(layer, {.restore_output_types = true});
  EXPECT_EQ(result_dtypes(restored, Op::tanh), DTypes{f16});
  EXPECT_EQ(output_type(restored), f32);
}

TEST(Autocast, AroundGradGivesHalfGradientsUnlessTheyAreRestored) {
  const auto gradient = grad([](const Tensor& w) { return sum(matmul(ones({2, 2}), w)); });
  const Function fn = [&](const Tensors& x) { return gradient(x[0]); };
  EXPECT_EQ(output_type(under_autocast(fn, {})), f16);
  EXPECT_EQ(output_type(under_autocast(fn, {.restore_output_types = true})), f32);
}

TEST(Autocast, TheFirstOfTwoRewritesWins) {
  const Graph first = value_of(autocast(graph_of(layer, {kMatrix}), bf16));
  EXPECT_TRUE(is_same_graph(value_of(autocast(saved_and_loaded(first), f16)), first));
}

TEST(AutocastScope, TheInnermostWinsUntilItEnds) {
  DTypes seen;
  const Function fn = [&](const Tensors& x) {
    const auto look = [&] { seen.push_back(squared(x).dtype()); };
    {
      const AutocastScope outer(f16);
      look();
      {
        const AutocastScope inner(bf16);
        look();
        const AutocastScope off({.enabled = false});
        look();
      }
      look();
    }
    look();
    return x[0];
  };
  graph_of(fn, {kMatrix});
  EXPECT_EQ(seen, (DTypes{f16, bf16, f32, f16, f32}));
}

TEST(AutocastScope, ADisabledOneHoldsAgainstALaterRewrite) {
  const Function fn = [](const Tensors& x) {
    const Tensor lowered = squared(x);
    const AutocastScope off({.enabled = false});
    return matmul(cast(lowered, f32), x[0]);
  };
  EXPECT_EQ(result_dtypes(under_autocast(fn, {}), Op::dot_general), (DTypes{f16, f32}));
}

TEST(AutocastScope, StopsAtGradWhereMixedOperandsPromote) {
  DType inside = f64;
  const Function fn = [&](const Tensors& x) {
    const AutocastScope scope(f16);
    const Tensor lowered = squared(x);
    return grad([&](const Tensor& w) {
      const Tensor product = matmul(lowered, w);
      inside = product.dtype();
      return sum(product);
    })(x[0]);
  };
  EXPECT_EQ(output_type(graph_of(fn, {kMatrix})), f16);
  EXPECT_EQ(inside, f32);
}

TEST(AutocastScope, DoesNotReachIntoAnotherCapture) {
  DType inside = f64;
  require_ok(status_of_tracing([&] {
    const AutocastScope scope(f16);
    inside = output_type(graph_of(squared, {kMatrix}));
  }));
  EXPECT_EQ(inside, f32);
}

}  // namespace
}  // namespace plait::test
