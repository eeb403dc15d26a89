// What only plans for a GPU have, against the reference: on the emulator, and on a GPU.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <string>

#include "absl/strings/match.h"
#include "plait/exec/plan/ir/text.h"
#include "plait/exec/plan/plan.h"
#include "plait/plait.h"
#include "plait/tests/laws/trial.h"
#include "plait/tests/plan/simulator.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"
#include "plait/tests/support/cuda_kernels.h"

namespace plait::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using Tensors = std::vector<Tensor>;

internal::Plan plan_of(const Graph& graph) {
  return internal::make_plan(graph, {.target = internal::kH100});
}

// Small integers make every sum exact.
Array integers(const TensorType& type, uint64_t seed, double most = 3) {
  return converted(random_array({i32, type.shape}, seed, -most, most + 1), type.dtype);
}

class GpuKernels : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "cuda") require_device(cuda());
  }

  // The plan of `fn` must have a step that shows `method`.
  template <class Fn, class... Inputs>
  void add(const std::string& method, const Fn& fn, const Inputs&... inputs) {
    const Graph graph = value_of(capture(fn, inputs...));
    const std::string name =
        (("trial " + std::to_string(trials_.size())) + ... + (" " + to_string(inputs.type())));
    EXPECT_THAT(to_string(plan_of(graph)), HasSubstr(method)) << name;
    trials_.push_back({name, graph, {inputs...}});
  }

  template <class Compare>
  void expect_agreement(const Compare& compare) const {
    const Trial all = joined(trials_);
    const Arrays results = GetParam() == "cuda"
                               ? run_graph(all.graph, all.inputs, {.device = cuda()})
                               : emulate(plan_of(all.graph), all.inputs);
    auto next = results.begin();
    for (const Trial& trial : trials_) {
      for (const Array& expected : run_reference(trial.graph, trial.inputs)) {
        EXPECT_TRUE(compare(*next++, expected)) << trial.name;
      }
    }
  }

  void expect_no_step(const std::string& method) const {
    EXPECT_THAT(to_string(plan_of(joined(trials_).graph), {.locations = false}),
                Not(HasSubstr(method)));
  }

  void expect_same_bits() const {
    expect_agreement([](const Array& a, const Array& b) { return is_identical(a, b); });
  }

 private:
  Trials trials_;
};

INSTANTIATE_TEST_SUITE_P(On, GpuKernels, ::testing::Values("emulator", "cuda"),
                         [](const auto& test) { return test.param; });

// With many ties, and all the values that order oddly.
Array keys(const TensorType& type) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  std::vector<double> values = values_of(
      random_array({i32, type.shape}, 1, type.dtype == u8 || type.dtype == u32 ? 0 : -120, 120));
  const std::vector<double> odd =
      is_float(type.dtype) ? std::vector{0.0,          -0.0,          kInfinity, -kInfinity,
                                         std::nan(""), -std::nan(""), 1 + 1e-12, 1e-40}
      : type.dtype == i64  ? std::vector{0x1p32, -0x1p32, 0x1p31, 0x1p40 + 1, -0x1p63}
                           : std::vector{1.0};
  for (size_t i = 0; i < values.size(); i += 5) values[i] = odd[i / 5 % odd.size()];
  return make_array(type, values);
}

TEST_P(GpuKernels, SortStablyInEveryTypeAndAcrossTiles) {
  for (const TensorType& type : std::vector<TensorType>{{f32, {2, 3584 * 2 + 1}},
                                                        {f32, {3, 65}},
                                                        {bf16, {1, 3584}},
                                                        {f16, {2, 225}},
                                                        {f64, {2, 900}},
                                                        {i64, {1, 3700}},
                                                        {i32, {2, 224}},
                                                        {u32, {1, 100}},
                                                        {i16, {1, 300}},
                                                        {i8, {2, 250}},
                                                        {u8, {1, 500}}}) {
    add(
        "sort_tiles",
        [](const Tensor& x) { return Tensors{argsort(x), argsort(x, {.descending = true})}; },
        keys(type));
  }
  add(
      "sort_tiles", [](const Tensor& x) { return argsort(x > 0, {.axis = 1}); },
      keys({i32, {2, 70, 3}}));
  add(
      "merge_runs", [](const Tensor& x) { return argsort(x); },
      random_array({f32, {3584 * 5 - 7}}, 2));
  expect_same_bits();
}

TEST_P(GpuKernels, FindTheFirstFewOfLongRows) {
  for (const int64_t k : {5, 890, 1000}) {
    add(
        "sort_tiles", [=](const Tensor& x) { return top_k(x, k).indices; },
        keys({f32, {1, 18'001}}));
  }
  add(
      "sort_tiles", [](const Tensor& x) { return top_k(x, 7, {.largest = false}).indices; },
      keys({f64, {2, 4000}}));
  expect_same_bits();
}

TEST_P(GpuKernels, RunningSumsCrossSegments) {
  for (const TensorType& type : std::vector<TensorType>{{f32, {3, 65}},
                                                        {f32, {2, 512}},
                                                        {f32, {2, 513}},
                                                        {bf16, {5, 1025}},
                                                        {f64, {1024, 1}},
                                                        {i32, {3, 2, 2000}},
                                                        {f32, {1, 512 * 513 + 3}}}) {
    add(
        "scan_segments",
        [&](const Tensor& x) { return cumsum(x, type.shape.back() == 1 ? 0 : -1); },
        integers(type, 1));
  }
  expect_agreement([](const Array& a, const Array& b) { return is_within(a, b, 0); });
}

struct Depthwise {
  TensorType input;
  Shape window;
  ConvOptions options;
};

TEST_P(GpuKernels, DepthwiseConvolutionsAndTheirGradients) {
  for (Depthwise layer : std::vector<Depthwise>{
           {{bf16, {2, 12, 15, 9}}, {7, 7}, {.padding = 3}},
           {{f32, {3, 8, 7, 7}}, {7, 7}, {.padding = 3}},
           {{f16, {2, 8, 33, 20}}, {3, 3}, {.stride = 2, .padding = 1}},
           {{f32, {1, 6, 18, 37}}, {5, 5}, {.stride = {1, 3}, .padding = {2, 0}}},
           {{f32, {2, 3, 21, 20}}, {3, 2}, {.stride = 2, .padding = 5, .dilation = {4, 3}}},
           {{f32, {2, 2, 17, 9}}, {1, 1}, {.stride = 4}},
           {{bf16, {1, 5, 12, 13}}, {9, 9}, {.stride = 4, .padding = 8}},
           {{f32, {40, 68, 50}}, {31}, {.padding = 15}}}) {
    const int64_t channels = layer.options.groups = layer.input.shape[1];
    const auto convolve = [&](const Tensor& x, const Tensor& w) {
      return layer.window.size() == 1 ? conv1d(x, w, layer.options) : conv2d(x, w, layer.options);
    };
    const Array x = integers(layer.input, 1);
    const Array w = integers({layer.input.dtype, internal::joined({channels, 1}, layer.window)}, 2);
    const Array dy = integers(value_of(capture(convolve, x, w)).outputs()[0].type, 3);
    const auto loss = [&](const Tensor& a, const Tensor& b, const Tensor& g) {
      return sum(convolve(a, b) * g);
    };
    add(
        "depthwise",
        [&](const Tensor& a, const Tensor& b, const Tensor& g) {
          return Tensors{convolve(a, b), grad(loss)(a, b, g),
                         grad([&](const Tensor& c) { return loss(a, c, g); })(b)};
        },
        x, w, dy);
  }
  const auto loss = [](const Tensor& w, const Tensor& x) {
    return sum(square(conv2d(x, w, {.padding = 1, .groups = 4})));
  };
  add("depthwise", vmap(grad(loss), {.in_axes = {none, 0}}), integers({f32, {4, 1, 3, 3}}, 1),
      integers({f32, {3, 4, 6, 5}}, 2));
  expect_agreement([](const Array& a, const Array& b) { return is_within(a, b, 0); });
}

struct Heads {
  DType dtype;
  Shape queries;
  Shape values;
  bool causal;
  std::optional<TensorType> mask;
  double rate = 0.25;
};

TEST_P(GpuKernels, AttentionStaysFusedWithDropoutMasksGroupsAndAnyLength) {
  for (const Heads& call : std::vector<Heads>{
           {bf16, {2, 2, 64, 64}, {2, 2, 128, 64}, false, TensorType{boolean, {2, 1, 1, 128}}},
           {f16, {1, 4, 131, 32}, {1, 2, 131, 32}, true, std::nullopt},
           {f16, {2, 70, 40}, {1, 77, 8}, false, TensorType{f32, {2, 70, 77}}},
           {bf16, {1, 1, 33, 128}, {1, 1, 140, 96}, true, TensorType{boolean, {33, 140}}},
           {f16, {1, 1, 130, 16}, {1, 1, 64, 16}, true, TensorType{f32, {130, 64}}},
           {f16, {2, 3, 1, 1, 24}, {2, 3, 1, 5, 24}, false, TensorType{f32, {3, 1, 1, 1}}, 0.5},
           {f16, {3, 8}, {2, 8}, false, std::nullopt, 1}}) {
    Shape keys = call.values;
    Shape output = call.queries;
    std::swap(keys.back(), output.back());
    const auto both_ways = [&](const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& dy,
                               const Tensor& mask, const Tensor& key) {
      const AttentionOptions options = {.causal = call.causal,
                                        .mask = call.mask ? std::optional(mask) : std::nullopt,
                                        .dropout_rate = call.rate,
                                        .dropout_key = key};
      const auto loss = [&](const Tensors& x) {
        const Tensor y = attention(x[0], x[1], x[2], options);
        return std::pair(sum(cast(y, f32) * dy), y);
      };
      return grad(loss)(Tensors{q, k, v});
    };
    const TensorType mask = call.mask.value_or(TensorType());
    add("attention kernel", both_ways, random_array({call.dtype, call.queries}, 1, -2, 2),
        random_array({call.dtype, keys}, 2, -2, 2), random_array({call.dtype, call.values}, 3),
        random_array({f32, output}, 4), random_array(mask, 5, mask.dtype == boolean ? 0 : -3, 2),
        make_key(6));
  }
  // The weights are rounded to the half type, and so is each result.
  expect_agreement([](const Array& a, const Array& b) {
    return is_within(a, b, 2 * epsilon_of(b.dtype()) * largest_finite(b));
  });
}

TEST_P(GpuKernels, AttentionStaysFusedWithALearnedBiasAndOddWidths) {
  for (const Heads& call : std::vector<Heads>{
           {bf16, {2, 2, 70, 32}, {2, 2, 66, 32}, false, TensorType{f32, {1, 2, 70, 66}}},
           {f16, {1, 4, 131, 20}, {1, 2, 131, 35}, true, TensorType{f16, {131, 131}}},
           {f16, {3, 1, 9, 65}, {3, 1, 5, 8}, false, TensorType{f32, {3, 1, 1, 5}}}}) {
    Shape keys = call.values;
    Shape output = call.queries;
    std::swap(keys.back(), output.back());
    const auto gradients = [&](const Tensor& q, const Tensor& k, const Tensor& v,
                               const Tensor& bias, const Tensor& dy, const Tensor& key) {
      const auto loss = [&](const Tensors& x) {
        const AttentionOptions options = {
            .causal = call.causal, .mask = x[3], .dropout_rate = call.rate, .dropout_key = key};
        return sum(cast(attention(x[0], x[1], x[2], options), f32) * dy);
      };
      Tensors all = grad(loss)(Tensors{q, k, v, bias});
      all[3] = cast(all[3], call.dtype);  // It comes from the rounded output.
      return all;
    };
    add("attention kernel", gradients, random_array({call.dtype, call.queries}, 1, -2, 2),
        random_array({call.dtype, keys}, 2, -2, 2), random_array({call.dtype, call.values}, 3),
        random_array(*call.mask, 4), random_array({f32, output}, 5), make_key(6));
  }
  expect_no_step("matmul");
  expect_agreement([](const Array& a, const Array& b) {
    return is_within(a, b, 2 * epsilon_of(b.dtype()) * largest_finite(b));
  });
}

TEST_P(GpuKernels, AttentionSkipsPaddingAtEitherEnd) {
  constexpr int64_t kKeys = 200;
  std::vector<double> is_token;
  for (const auto& [first, last] : {std::pair(0, 64), {0, 65}, {130, 200}, {63, 129}, {0, 0}}) {
    for (int key = 0; key < kKeys; ++key) is_token.push_back(key >= first && key < last ? 1 : 0);
  }
  for (const bool causal : {false, true}) {
    const auto both_ways = [&](const Tensor& q, const Tensor& k, const Tensor& mask,
                               const Tensor& key) {
      const auto loss = [&](const Tensors& x) {
        const Tensor y =
            attention(x[0], x[1], x[2],
                      {.causal = causal, .mask = mask, .dropout_rate = 0.1, .dropout_key = key});
        return std::pair(sum(cast(y, f32) * cast(q, f32)), y);
      };
      return grad(loss)(Tensors{q, k, -k});
    };
    add("attention kernel", both_ways,
        random_array({f16, {5, 2, causal ? kKeys : 20, 8}}, 1, -2, 2),
        random_array({f16, {5, 1, kKeys, 8}}, 2, -2, 2),
        make_array({boolean, {5, 1, 1, kKeys}}, is_token), make_key(3));
  }
  expect_agreement([](const Array& a, const Array& b) {
    return is_within(a, b, 2 * epsilon_of(b.dtype()) * largest_finite(b));
  });
}

TEST_P(GpuKernels, AttentionReadsOneRowOfAMaskThatRepeatsForEveryQuery) {
  const TensorType heads = {f16, {2, 2, 24, 8}};
  const Array is_token = random_array({boolean, {2, 24}}, 1, 0, 2);
  const auto with_mask = [](const Shape& shape) {
    return [=](const Tensor& x, const Tensor& seen, const Tensor& key) {
      const Tensor mask = logical_and(full({1, 1, 24, 24}, true, boolean), reshape(seen, shape));
      return attention(x, x, x, {.mask = mask, .dropout_rate = 0.25, .dropout_key = key});
    };
  };
  for (const Shape& shape : {Shape{2, 1, 1, 24}, Shape{2, 1, 24, 1}, Shape{1, 2, 1, 24}}) {
    add("attention kernel", with_mask(shape), random_array(heads, 2), is_token, make_key(3));
    const Graph graph = value_of(capture(with_mask(shape), heads, is_token, make_key(3)));
    const std::string lowered =
        to_string(internal::draft_after("lower_attention", graph, {.target = internal::kH100}));
    EXPECT_EQ(absl::StrContains(lowered, ",1,24] = slice("), shape[2] == 1);
  }
  expect_agreement([](const Array& a, const Array& b) {
    return is_within(a, b, 2 * epsilon_of(b.dtype()) * largest_finite(b));
  });
}

TEST_P(GpuKernels, DrawTheReferencesBitsInOneKernel) {
  const auto draws = [](const Tensor& key, const Tensor& x) {
    const Tensor children = random_split(key, 5);
    const auto bits = [](const Tensor& one) { return random_bits(one, {1027}); };
    return Tensors{dropout(x, 0.25, select(children, 0, 0)), flip(bits(select(children, 0, 1)), 0),
                   vmap(bits)(slice(children, 0, 2))};
  };
  add("random_bits", draws, make_key(0xfedcba9876543210), integers({bf16, {33, 64}}, 1));
  expect_same_bits();
  const auto drop = [](const Tensor& key, const Tensor& x) { return dropout(x, 0.1, key); };
  EXPECT_EQ(plan_of(value_of(capture(drop, make_key(1), TensorType{f32, {512, 768}}))).steps.size(),
            1);
}

TEST_P(GpuKernels, VariancesInOnePassSurviveLargeMeansAndOutliers) {
  const TensorType type = {f32, {6, 5, 32, 40}};
  std::vector<double> values = values_of(random_array(type, 1, 999, 1001));
  const auto by_channel = [](const Tensor& x) { return variance(x, {0, 2, 3}); };
  add("variance", by_channel, make_array(type, values));
  values[0] = values[1280] = -1e5;  // the first of their parts
  add("variance", by_channel, make_array(type, values));
  add(
      "variance", [](const Tensor& x) { return variance(x, 1); },
      random_array({f32, {2, 16384}}, 2, -1e4, -9999));
  expect_agreement(
      [](const Array& a, const Array& b) { return is_within(a, b, 2e-5 * largest_finite(b)); });
  EXPECT_EQ(plan_of(value_of(capture(by_channel, TensorType{f32, {64, 5, 32, 400}}))).steps.size(),
            2);
}

TEST_P(GpuKernels, SumColumnsInTheKernelThatReducesTheirRows) {
  const auto backward = [](const Tensor& x, const Tensor& g) {
    const Tensor before = sum(x * cast(g, f32), {0, 1});
    const Tensor dx = x * unsqueeze(sum(cast(g, f32), 2), 2) - unsqueeze(amax(x, 2), 2);
    return Tensors{before, cast(dx, g.dtype()), sum(dx, {0, 1})};
  };
  for (const Shape& shape : {Shape{4, 512, 96}, Shape{3, 595, 37}, Shape{1, 1600, 264}}) {
    add("sum", backward, integers({f32, shape}, 1), integers({bf16, shape}, 2, 1));
    const internal::Plan plan =
        plan_of(value_of(capture(backward, TensorType{f32, shape}, TensorType{bf16, shape})));
    EXPECT_GT(plan.steps[0].as<internal::Kernel>()->rows_in_a_group(), 1) << to_string(plan);
    EXPECT_EQ(plan.steps.size(), 2) << to_string(plan);
  }
  expect_same_bits();
}

TEST_P(GpuKernels, ScatterFromTheKernelThatMakesTheUpdates) {
  const Array rows = random_array({i32, {4100}}, 1, 0, 50);
  const Array x = integers({f32, {4100, 24}}, 2);
  const auto message_passing = [](const Tensor& edges, const Tensor& w, const Tensor& to) {
    const Tensor nodes = slice(edges, 0, 0, 50);
    const Tensor messages = matmul(edges, w) * take(nodes, 0, flip(to, 0));
    return index_add(nodes * 2, 0, to, messages);
  };
  add("dot_general, gather, multiply, scatter_add", message_passing, x,
      integers({f32, {24, 24}}, 3), rows);
  // Equal updates both count, and a gather waits for all of them.
  const auto twice = [](const Tensor& edges, const Tensor& to) {
    const Tensor once = index_add(slice(edges, 0, 0, 50) * 2, 0, to, edges);
    return take(index_add(once, 0, to, edges), 0, to) + edges;
  };
  add("scatter_add", twice, x, rows);
  expect_same_bits();
}

TEST_P(GpuKernels, SpreadManyUpdatesOfASmallTableOverCopies) {
  const auto histogram = [](const Tensor& table, const Tensor& bins, const Tensor& weights) {
    return index_add(table, 1, bins, weights);
  };
  add("kernel 30 x ", histogram, integers({f32, {2, 5, 3}}, 1),
      random_array({i32, {11003}}, 2, 0, 5), integers({f32, {2, 11003, 3}}, 3));
  expect_same_bits();
}

TEST_P(GpuKernels, KeepWideAccessesAtAnOddSize) {
  const auto scaled = [](const Tensor& x, const Tensor& row) { return x * row + 1; };
  add("multiply", scaled, integers({bf16, {331, 199}}, 1), integers({bf16, {199}}, 2));
  add("multiply", scaled, integers({f32, {3, 21846}}, 1), integers({f32, {3, 1}}, 2));
  expect_same_bits();
}

TEST_P(GpuKernels, TinyLoopsOverInputsShareALaunch) {
  const auto doubled = [](Tensors all) {
    for (Tensor& x : all) x = x + x;
    return all;
  };
  Arrays inputs;
  while (inputs.size() < 30) inputs.push_back(integers({f32, {4, 5}}, inputs.size()));
  const Graph graph = value_of(capture(doubled, inputs));
  EXPECT_LE(plan_of(graph).steps.size(), 3);
  EXPECT_TRUE(is_identical(GetParam() == "cuda" ? run_graph(graph, inputs, {.device = cuda()})
                                                : emulate(plan_of(graph), inputs),
                           run_reference(graph, inputs)));
}

TEST(BuiltinKernels, CompileForTheOldestAndTheNewestCard) {
  if (!has_nvrtc()) GTEST_SKIP() << "This build has no NVRTC.";
  const auto all = [](const Tensor& x, const Tensor& w, const Tensor& key) {
    const auto loss = [&](const Tensor& a) {
      return sum(square(conv2d(a, w, {.stride = 2, .groups = 8})));
    };
    const Tensor rows = flatten(dropout(grad(loss)(x), 0.5, key), 1);
    return cumsum(sort(rows).values, 1);
  };
  const Graph graph = value_of(
      capture(all, TensorType{bf16, {2, 8, 30, 30}}, TensorType{bf16, {8, 1, 3, 3}}, make_key(1)));
  for (const internal::Target& gpu :
       {internal::named_gpus().front(), internal::named_gpus().back()}) {
    EXPECT_TRUE(cuda_kernels_compile(graph, {.target = gpu})) << gpu.name;
  }
}

TEST(BuiltinKernels, AttentionCompilesFromAmpereOn) {
  if (!has_nvrtc()) GTEST_SKIP() << "This build has no NVRTC.";
  const auto loss = [](const Tensor& x, const Tensor& mask, const Tensor& key) {
    return sum(attention(x, x, x,
                         {.causal = true, .mask = mask, .dropout_rate = 0.1, .dropout_key = key}));
  };
  const Graph graph = value_of(
      capture(grad(loss), TensorType{f16, {2, 99, 128}}, TensorType{boolean, {99}}, make_key(1)));
  for (const internal::Target& gpu : internal::named_gpus())
    EXPECT_TRUE(cuda_kernels_compile(graph, {.target = gpu})) << gpu.name;
}

TEST(BuiltinKernels, CannotBeNamedByAFileOrAUser) {
  const Graph graph =
      value_of(capture([](const Tensor& x) { return cumsum(x, 0); }, TensorType{f32, {100}}));
  const std::string lowered =
      to_string(internal::draft_after("lower_sorts_and_scans", graph, {.target = internal::kH100}));
  EXPECT_TRUE(fails_with(parse_text(lowered).status(), {"is the planner's"}));
  EXPECT_TRUE(fails_with(register_custom_call("plait.mine", {}), {"Plait's own"}));
  EXPECT_THAT(to_string(internal::make_plan(graph, {})), Not(HasSubstr("scan_segments")));
}

}  // namespace
}  // namespace plait::test
