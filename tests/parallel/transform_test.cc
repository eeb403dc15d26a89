// data_parallel on whole programs: what it sends, and what it refuses.
#include <gtest/gtest.h>

#include "plait/plait.h"
#include "plait/tests/parallel/models.h"
#include "plait/tests/parallel/thread_ranks.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"
#include "plait/tests/support/graphs.h"

namespace plait::test {
namespace {

using internal::Op;
using Function = std::function<Tensor(const Tensor& w, const Tensor& x)>;

Tensor loss(const Tensor& w, const Tensor& x) { return mean(square(tanh(matmul(x, w)))); }

DataParallelOptions by_batch(int64_t ranks = 2, int64_t axis = 0) {
  return {.ranks = ranks, .in_axes = {none, axis}, .allow_gather = false};
}

// Checks `part` on two ranks against `whole`, and returns its graph.
Graph checked(const Function& part, const Function& whole, const Shape& batch = {8, 3},
              int64_t axis = 0) {
  const Array w = random_array({f32, {3, 3}}, 1);
  const Array x = random_array({f32, batch}, 2);
  const Arrays expected = run_on(reference(), whole, w, x);
  Graph graph = value_of(capture(part, w, shard_of(x, axis, 0, 2)));
  on_ranks(2, [&](const Communicator& own) {
    EXPECT_TRUE(is_close(run_graph(graph, {w, shard_of(x, axis, own.rank(), 2)},
                                   {.device = cpu(), .threads = 1, .communicator = own}),
                         expected, {.computed_in = narrowest_float(graph)}));
  });
  return graph;
}

// How many sums `fn` needs, outside its loops. It must gather nothing.
size_t sums_of(const Function& fn, const Shape& batch = {8, 3}, int64_t axis = 0) {
  const Graph graph = checked(data_parallel(fn, by_batch(2, axis)), fn, batch, axis);
  for (const internal::Node& scan : nodes_of(graph, Op::scan)) {
    EXPECT_TRUE(nodes_of(scan.attributes.graph("body"), Op::all_reduce).empty());
  }
  return nodes_of(graph, Op::all_reduce).size();
}

absl::Status refusal_of(const Function& fn, const DataParallelOptions& options) {
  return capture(data_parallel(fn, options), TensorType{f32, {3, 3}}, TensorType{f32, {4, 3}})
      .status();
}

TEST(DataParallel, TrainsAsOneProcess) {
  for (const TrainingStep& step : {image_step(), text_step(), private_step()}) {
    for (const Numerics numerics : {Numerics::exact, Numerics::relaxed}) {
      for (const int ranks : {1, 2, 8}) {
        on_ranks(ranks, [&](const Communicator& own) {
          CompileOptions options = {.device = cpu(), .numerics = numerics, .threads = 1};
          options.communicator = own;
          options.bucket_bytes = ranks == 2 ? 256 : options.bucket_bytes;
          EXPECT_TRUE(trains_as_one_process(step, options)) << ranks << " ranks";
        });
      }
    }
  }
}

TEST(DataParallel, KeepsToAMemoryBudgetOnEachRank) {
  const Function gradient = grad([](const Tensor& w, Tensor x) {
    for (int layer = 0; layer < 8; ++layer) x = tanh(matmul(x, w));
    return loss(w, x);
  });
  const Array w = random_array({f32, {16, 16}}, 1, -0.4, 0.4);
  const Array x = random_array({f32, {2 * 251, 16}}, 2);
  const Arrays expected = run_on(reference(), gradient, w, x);
  const Graph part =
      value_of(capture(data_parallel(gradient, by_batch()), w, shard_of(x, 0, 0, 2)));
  // The batch takes 16 kB on a rank, and so does each of the nine activations.
  for (const char* unused : {"chunking", "rematerialization"}) {
    on_ranks(2, [&](const Communicator& own) {
      CompileOptions options = {.device = cpu(), .disable = {unused}, .threads = 1};
      options.communicator = own;
      options.memory_budget = 130'000;
      EXPECT_TRUE(is_close(run_graph(part, {w, shard_of(x, 0, own.rank(), 2)}, options), expected));
    });
  }
}

TEST(DataParallel, SumsEachParametersGradientOnce) {
  for (const TrainingStep& step : {text_step(), private_step()}) {
    const Graph part = value_of(data_parallel(step.graph, {.ranks = 4, .axes = step.axes}));
    EXPECT_EQ(nodes_of(part, Op::all_reduce).size(), step.parameters + 1);  // and the loss
    EXPECT_TRUE(nodes_of(part, Op::all_gather).empty());
  }
}

TEST(DataParallel, AddsNoiseAndPenaltiesOnce) {
  const auto noisy = [](const Tensor& w, const Tensor& x) {
    const auto penalised = [&](const Tensor& a) { return loss(a, x) + sum(square(a)); };
    return grad(penalised)(w) + random_normal(constant(make_key(1)), w.shape());
  };
  EXPECT_EQ(sums_of(noisy), 1U);
}

TEST(DataParallel, CommutesWithGradVmapAndAutocast) {
  checked(grad(data_parallel(loss, by_batch())), grad(loss));
  checked(autocast(data_parallel(grad(loss), by_batch()), bf16), autocast(grad(loss), bf16));
  const auto for_two_weights = [](const Function& fn) {
    return [fn](const Tensor& w, const Tensor& x) {
      return vmap(fn, {.in_axes = {0, none}})(stack({w, -2 * w}), x);
    };
  };
  checked(for_two_weights(data_parallel(grad(loss), by_batch())), for_two_weights(grad(loss)));
  const auto second = [](const Function& fn) {
    return grad([fn](const Tensor& w, const Tensor& x) { return sum(sin(grad(fn)(w, x))); });
  };
  checked(second(data_parallel(loss, by_batch())), second(loss));
}

TEST(DataParallel, SumsHalfGradientsInF32) {
  const Function fn = grad(autocast(loss, f16));
  EXPECT_EQ(result_dtypes(checked(data_parallel(fn, by_batch()), fn), Op::all_reduce),
            std::vector{f32});
}

TEST(DataParallel, UnderALaterGradTheSumHasTheTypeOfTheRanksCopy) {
  const Function whole = grad(autocast(loss, f16));
  const auto part = data_parallel(loss, by_batch());
  const Graph cast_first = checked(grad(autocast(part, f16)), whole);
  EXPECT_EQ(result_dtypes(cast_first, Op::all_reduce).back(), f16);

  const Graph sharded = value_of(capture(part, TensorType{f32, {3, 3}}, TensorType{f32, {4, 3}}));
  const Graph sharded_first = value_of(grad(value_of(autocast(sharded, f16))));
  EXPECT_EQ(result_dtypes(sharded_first, Op::all_reduce).back(), f32);
  checked([&](const Tensor& w, const Tensor& x) { return replay(sharded_first, {w, x})[0]; },
          whole);
}

TEST(DataParallel, SumsTheGradientOfALoopAfterIt) {
  const auto recurrent = [](const Tensor& w, const Tensor& xs) {
    const auto step = [&](const Tensor& h, const Tensor& x) {
      const Tensor next = tanh(matmul(h + x, w));
      return std::pair(next, next);
    };
    // Time comes first, so this merges the batch into an earlier axis.
    return loss(w, flatten(scan(step, zeros({4, 3}), xs).second, 0, 1));
  };
  EXPECT_EQ(sums_of(grad(recurrent), {5, 4, 3}, 1), 1U);
}

TEST(DataParallel, SharesOutTheChunksOfABatch) {
  const auto in_chunks = [](const Tensor& w, const Tensor& x) {
    return sum(vmap(loss, {.in_axes = {none, 0}, .chunk_size = 2})(w, x));
  };
  EXPECT_EQ(sums_of(grad(in_chunks)), 1U);
  EXPECT_EQ(sums_of(grad(checkpoint(loss))), 1U);
}

TEST(DataParallel, TakesDeeplyNestedBranches) {
  Function fn = loss;
  for (int level = 0; level < 40; ++level) {
    fn = [fn](const Tensor& w, const Tensor& x) {
      return cond(sum(w) < 100, [&] { return fn(w, sin(x)); }, [&] { return sum(x); });
    };
  }
  checked(data_parallel(fn, by_batch()), fn);
}

TEST(DataParallel, GathersWhereExamplesMeet) {
  const auto contrastive = [](const Tensor& w, const Tensor& x) {
    const Tensor codes = matmul(x, w);
    return cross_entropy(matmul(codes, swap_axes(codes, 0, 1)), iota(x.size(0)));
  };
  DataParallelOptions options = by_batch();
  EXPECT_TRUE(fails_with(refusal_of(contrastive, options),
                         {"transform_test.cc", "f32[3,8]", "axis 1", "allow_gather is false"}));
  options.allow_gather = true;
  checked(data_parallel(grad(contrastive), options), grad(contrastive));
  checked(grad(data_parallel(contrastive, options)), grad(contrastive));
}

TEST(DataParallel, SendsOnlyTheExamplesThatArePicked) {
  const auto picked = [](const Tensor& w, const Tensor& x) {
    return loss(w, take(matmul(x, w), 0, 7 - 5 * iota(2)));
  };
  checked(grad(data_parallel(picked, by_batch())), grad(picked));
}

TEST(DataParallel, ScattersASumThatIsWantedInParts) {
  const auto gram = [](const Tensor& x) { return matmul(swap_axes(x, 0, 1), x); };
  const Array x = random_array({f32, {6, 4}}, 1);
  const Graph graph = value_of(capture(
      data_parallel(gram, {.ranks = 2, .in_axes = {0}, .out_axes = {-1}}), shard_of(x, 0, 0, 2)));
  EXPECT_EQ(nodes_of(graph, Op::reduce_scatter).size(), 1U);
  on_ranks(2, [&](const Communicator& own) {
    EXPECT_TRUE(is_close(run_graph(graph, {shard_of(x, 0, own.rank(), 2)},
                                   {.device = cpu(), .communicator = own})[0],
                         shard_of(run_on(reference(), gram, x)[0], 1, own.rank(), 2)));
  });
}

TEST(DataParallel, RefusesParametersThatDifferAndThenGoesOn) {
  on_ranks(2, [](const Communicator& own) {
    const auto step =
        jit(data_parallel(grad(loss), by_batch()), {.device = cpu(), .communicator = own});
    const Array x = random_array({f32, {4, 3}}, own.rank());
    EXPECT_TRUE(fails_with(step(random_array({f32, {3, 3}}, own.rank()), x).status(),
                           {"input 0 (arg0) differs between ranks 0 and 1"}));
    EXPECT_TRUE(step(random_array({f32, {3, 3}}, 7), x).ok());
  });
}

TEST(DataParallel, RefusesAKeyOrParametersThatDifferInALaterRun) {
  on_ranks(2, [](const Communicator& own) {
    const auto noisy = [](const Tensor& w, const Tensor& x, const Tensor& key) {
      return grad(loss)(w, x) + random_normal(key, w.shape());
    };
    const auto step = jit(data_parallel(noisy, {.ranks = 2, .in_axes = {none, 0, none}}),
                          {.device = cpu(), .communicator = own});
    const Array w = random_array({f32, {3, 3}}, 7);
    const Array x = random_array({f32, {4, 3}}, own.rank());
    const auto key = [](int seed) { return filled_array({u32, {2}}, seed); };
    for (int run = 0; run < 3; ++run) EXPECT_TRUE(step(w, x, key(run)).ok());
    EXPECT_TRUE(fails_with(step(w, x, key(own.rank())).status(), {"(arg2) differs"}));
    EXPECT_TRUE(step(w, x, key(1)).ok());
    EXPECT_TRUE(fails_with(step(random_array(w.type(), own.rank()), x, key(1)).status(),
                           {"(arg0) differs"}));
  });
}

TEST(DataParallel, RefusesConstantsThatDifferInTheWorkOfAllRanks) {
  on_ranks(2, [](const Communicator& own) {
    const CompileOptions options = {.device = cpu(), .communicator = own};
    const Array w = random_array({f32, {3, 3}}, 7);
    const Array x = random_array({f32, {4, 3}}, own.rank());
    const Array own_noise = random_array(w.type(), own.rank());
    using Change = std::function<Tensor(const Tensor&)>;
    for (const Change& change :
         std::vector<Change>{[&](const Tensor& g) { return g * (0.5 + own.rank()); },
                             [&](const Tensor& g) { return g + constant(own_noise); }}) {
      const auto update = [&](const Tensor& weights, const Tensor& rows) {
        return weights - change(grad(loss)(weights, rows));
      };
      EXPECT_TRUE(fails_with(jit(data_parallel(update, by_batch()), options)(w, x).status(),
                             {"ranks 0 and 1 differ in a constant"}));
    }
    const auto on_own_rows = [&](const Tensor& weights) {
      return data_parallel(grad(loss), by_batch())(weights, constant(x));
    };
    EXPECT_TRUE(jit(on_own_rows, options)(w).ok());
  });
}

TEST(DataParallel, IsAPassAndSurvivesAFile) {
  const Graph whole = value_of(capture(loss, TensorType{f32, {3, 3}}, TensorType{f32, {8, 3}}));
  const Graph part = value_of(rewrite(whole, "grad | data_parallel(ranks=2, axes={arg1: 0})"));
  EXPECT_TRUE(is_same_graph(part, checked(data_parallel(grad(loss), by_batch()), grad(loss))));
  EXPECT_TRUE(is_same_graph(value_of(parse_text(to_text(part))), part));
}

TEST(DataParallel, RefusesBadOptions) {
  EXPECT_TRUE(fails_with(refusal_of(loss, {.in_axes = {none, 0}}), {"ranks must be from 1"}));
  EXPECT_TRUE(fails_with(refusal_of(loss, {.ranks = 2}), {"no tensor is sharded"}));
  EXPECT_TRUE(fails_with(refusal_of(loss, by_batch(2, 2)), {"axis 2 is out of range for 'arg1'"}));
  EXPECT_TRUE(
      fails_with(refusal_of(loss, {.ranks = 2, .in_axes = {0, 0, 0}}), {"3 entries for 2"}));
  EXPECT_TRUE(
      fails_with(refusal_of(grad(loss), {.ranks = 2, .in_axes = {none, 0}, .out_axes = {0}}),
                 {"'out' (f32[3,3]) does not divide among 2 ranks"}));
  EXPECT_TRUE(fails_with(refusal_of(data_parallel(loss, by_batch()), by_batch()),
                         {"has a collective already"}));
  const Graph whole = value_of(capture(loss, TensorType{f32, {3, 3}}, TensorType{f32, {7, 3}}));
  EXPECT_TRUE(fails_with(data_parallel(whole, {.ranks = 2, .axes = {{"arg1", 0}}}).status(),
                         {"does not divide among 2 ranks"}));
  EXPECT_TRUE(fails_with(data_parallel(whole, {.ranks = 7, .axes = {{"arg2", 0}}}).status(),
                         {"no input 'arg2'"}));
}

}  // namespace
}  // namespace plait::test
