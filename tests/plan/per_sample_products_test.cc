// What users compute from per-sample gradients beside norms and sums, from their factors.
#include <gmock/gmock.h>

#include <functional>
#include <string>

#include "plait/debug/values/mismatch.h"
#include "plait/exec/report.h"
#include "plait/plait.h"
#include "plait/tests/support/backends.h"

namespace plait::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using Tensors = std::vector<Tensor>;
using Loss = std::function<Tensor(const Tensors& params, const Tensor& example)>;
// From the per-sample gradients, and a tensor like each parameter.
using Reader = std::function<Tensor(const Tensors& gradients, const Tensors& directions)>;

constexpr int64_t kBatch = 7;

struct Model {
  std::string name;
  std::vector<Shape> params;  // The first is a large matrix, or flattens to one.
  TensorType examples;
  Loss loss;
};

std::vector<Model> models() {
  const auto layers = [](const Tensors& p, const Tensor& x) {
    return sum(sin(matmul(tanh(linear(x, p[0], p[1])), p[2])));
  };
  const std::vector<Shape> weights = {{150, 130}, {150}, {150, 110}};
  return {{"one_token", weights, {f32, {kBatch, 130}}, layers},
          {"tokens", weights, {f32, {kBatch, 3, 130}}, layers},
          {"shared",
           {{140, 140}},
           {f32, {kBatch, 2, 140}},
           [](const Tensors& p, const Tensor& x) {
             return sum(sin(matmul(tanh(linear(x, p[0])), p[0])));
           }},
          {"convolution",
           {{120, 14, 3, 3}},
           {f32, {kBatch, 14, 3, 5}},
           [](const Tensors& p, const Tensor& x) { return sum(sin(conv2d(x, p[0]))); }},
          {"embedding",
           {{500, 90}, {100, 90}},
           {i64, {kBatch, 4}},
           [](const Tensors& p, const Tensor& ids) {
             return sum(sin(linear(embedding(p[0], ids), p[1])));
           }},
          {"tied", {{300, 130}}, {i64, {kBatch, 2}}, [](const Tensors& p, const Tensor& ids) {
             return cross_entropy(linear(tanh(embedding(p[0], ids)), p[0]), flip(ids, 0));
           }}};
}

Tensor as_rows(const Tensors& tensors, int64_t rows) {
  Tensors flat;
  for (const Tensor& tensor : tensors) flat.push_back(reshape(tensor, {rows, -1}));
  return concat(flat, 1);
}

const std::map<std::string, Reader>& readers() {
  static const auto* const all = new std::map<std::string, Reader>{
      {"influence",
       [](const Tensors& g, const Tensors& v) {
         Tensor total = zeros({kBatch});
         for (size_t i = 0; i < g.size(); ++i) total += sum(reshape(g[i] * v[i], {kBatch, -1}), 1);
         return total;
       }},
      {"flat_influence",
       [](const Tensors& g, const Tensors& v) {
         return matmul(as_rows(g, kBatch), swap_axes(as_rows(v, 1), 0, 1));
       }},
      {"projection",
       [](const Tensors& g, const Tensors& v) {
         const Tensor matrix = flatten(v[0], 1);
         return matmul(matmul(swap_axes(slice(matrix, 1, 0, 5), 0, 1), flatten(g[0], 2)),
                       swap_axes(slice(matrix, 0, 0, 3), 0, 1));
       }},
      {"kernel",
       [](const Tensors& g, const Tensors&) {
         return einsum("ap,bp->ab", {as_rows(g, kBatch), as_rows(g, kBatch)});
       }},
      {"scaled_part_of_a_kernel",
       [](const Tensors& g, const Tensors& v) {
         const Tensor flat = reshape(-g[0] / 3, {kBatch, -1});
         return matmul(slice(flat, 0, 1, 3), swap_axes(flat, 0, 1)) + sum(v[0]) * 0;
       }},
  };
  return *all;
}

Graph graph_of(const Model& model, const Reader& reader, DType dtype) {
  std::vector<TensorType> params;
  for (const Shape& shape : model.params) params.push_back({f32, shape});
  const auto program = [&](const Tensors& p, const Tensors& directions, const Tensor& examples) {
    const Loss loss = dtype == f32 ? model.loss : Loss(autocast(model.loss, dtype));
    return reader(vmap(grad(loss), {.in_axes = {none, 0}})(p, examples), directions);
  };
  return value_of(capture(program, params, params, model.examples));
}

Arrays inputs_of(const Graph& graph) {
  Arrays inputs;
  for (const auto& [name, type] : graph.inputs()) {
    // Few ids, so that examples share rows.
    inputs.push_back(is_float(type.dtype) ? random_array(type, inputs.size(), -0.2, 0.2)
                                          : random_array(type, 0, 0, 9));
  }
  return inputs;
}

CompileOptions relaxed(Device device) { return {.device = device, .numerics = Numerics::relaxed}; }

// Whether a buffer has as many elements as the first parameter's per-sample gradients.
bool is_made(const Graph& graph, Device device) {
  const std::string size =
      "[" + std::to_string(kBatch * graph.inputs()[0].type.num_elements()) + "]";
  return internal::plan_report(graph, relaxed(device)).find(size) != std::string::npos;
}

class PerSampleProducts : public BackendTest {
 protected:
  // In bf16 it is no further from the reference in f32 than the graph as it is written.
  static void expect_right(const Model& model, const Reader& reader) {
    const Graph exact = graph_of(model, reader, f32);
    const Arrays inputs = inputs_of(exact);
    const Array expected = run_reference(exact, inputs)[0];
    const auto error_of = [&](const Graph& graph, const CompileOptions& options) {
      return internal::relative_error(test::run_graph(graph, inputs, options)[0], expected);
    };
    EXPECT_LT(error_of(exact, relaxed(device())), 5e-6);
    for (const DType dtype : {bf16, f16}) {
      const Graph lowered = graph_of(model, reader, dtype);
      EXPECT_LT(error_of(lowered, relaxed(device())), 2 * error_of(lowered, {.device = cpu()}))
          << dtype;
    }
  }
};

TEST_P(PerSampleProducts, AgreeWithTheReferenceAndNeverMakeTheGradients) {
  if (device() == reference()) GTEST_SKIP() << "it has no plan";
  for (const Model& model : models()) {
    for (const auto& [name, reader] : readers()) {
      SCOPED_TRACE(model.name + " " + name);
      expect_right(model, reader);
      EXPECT_FALSE(is_made(graph_of(model, reader, f32), device()));
      EXPECT_FALSE(is_made(graph_of(model, reader, bf16), device()));
    }
  }
}

TEST_P(PerSampleProducts, BothSidesOfAProjectionGoIntoTheFactors) {
  if (device() == reference()) GTEST_SKIP() << "it has no plan";
  const std::string plan = internal::plan_report(
      graph_of(models()[1], readers().at("projection"), f32), relaxed(device()));
  // What the first side alone would give: 5 rows of 130 for each example.
  EXPECT_EQ(plan.find("[" + std::to_string(kBatch * 5 * 130) + "]"), std::string::npos) << plan;
}

TEST_P(PerSampleProducts, TheDiagonalFisherOfOneTokenIsOneMatmul) {
  if (device() == reference()) GTEST_SKIP() << "it has no plan";
  const Reader fisher = [](const Tensors& g, const Tensors&) {
    return mean(square(as_rows(g, kBatch)), 0);
  };
  expect_right(models()[0], fisher);
  EXPECT_THAT(internal::plan_report(graph_of(models()[0], fisher, f32), relaxed(device())),
              HasSubstr("per-sample product"));
  expect_right(models()[1], fisher);
}

TEST_P(PerSampleProducts, GoTogetherWithNorms) {
  if (device() == reference()) GTEST_SKIP() << "it has no plan";
  const Reader cosine = [](const Tensors& g, const Tensors& v) {
    return sum(g[0] * v[0], {1, 2}) / sqrt(sum(square(g[0]), {1, 2}));
  };
  EXPECT_FALSE(is_made(graph_of(models()[1], cosine, f32), device()));
  expect_right(models()[1], cosine);
}

TEST_P(PerSampleProducts, ABadIndexIsStillAnError) {
  const Graph graph = graph_of(
      models()[4],
      [](const Tensors& g, const Tensors&) { return readers().at("kernel")({g[0]}, {}); }, f32);
  Arrays inputs = inputs_of(graph);
  inputs.back() = filled_array(inputs.back().type(), 500);
  EXPECT_THROW(test::run_graph(graph, inputs, relaxed(device())), std::exception);
}

PLAIT_INSTANTIATE_ON_BACKENDS(PerSampleProducts);

TEST(PerSampleProductPlans, WhatCouldCancelOrIsNeededAnywayIsLeftAlone) {
  const auto plan_of = [](const Reader& reader, const CompileOptions& options = relaxed(cpu())) {
    return internal::plan_report(graph_of(models()[1], reader, f32), options);
  };
  const auto is_left_alone = Not(HasSubstr("per-sample product"));
  EXPECT_THAT(plan_of(readers().at("kernel"), {.device = cpu()}), is_left_alone);
  EXPECT_THAT(
      plan_of([](const Tensors& g, const Tensors&) { return sum(square(as_rows(g, kBatch)), 1); }),
      is_left_alone);
  EXPECT_THAT(plan_of([](const Tensors& g, const Tensors& v) {
                return sum(square(g[0] - v[0]) * v[0], {1, 2});
              }),
              is_left_alone);
  EXPECT_THAT(plan_of([](const Tensors& g, const Tensors& v) {
                return sum(g[0] * v[0], {1, 2}) + amax(g[0]);
              }),
              is_left_alone);
}

}  // namespace
}  // namespace plait::test
