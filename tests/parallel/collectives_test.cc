// The three collectives, with three ranks.
#include <gtest/gtest.h>

#include "plait/plait.h"
#include "plait/tests/parallel/thread_ranks.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"

namespace plait::test {
namespace {

using Tensors = std::vector<Tensor>;
using Function = std::function<Tensors(const Tensors&)>;

constexpr int kRanks = 3;

absl::StatusOr<Arrays> try_on(const Communicator& own, const Function& fn, const Arrays& inputs,
                              Device device = cpu()) {
  const CompileOptions options = {.device = device, .threads = 1, .communicator = own};
  return value_of(compile(value_of(capture(fn, inputs)), options)).run(inputs);
}

// `own` is a rank's function. `all` is the same for all ranks at once, along a first axis.
void expect_as_if_stacked(const Function& own, const Function& all, const Arrays& stacked) {
  const Arrays expected = run_on(reference(), all, stacked);
  const auto rows = [](const Arrays& arrays, int rank) {
    const auto row = [&](const Tensor& x) { return select(x, 0, rank); };
    return run_on(reference(), [&](const Tensors& x) { return tree_map(row, x); }, arrays);
  };
  for (const Device device : {reference(), cpu()}) {
    on_ranks(kRanks, [&](const Communicator& rank) {
      EXPECT_TRUE(is_close(value_of(try_on(rank, own, rows(stacked, rank.rank()), device)),
                           rows(expected, rank.rank())))
          << "on " << to_string(device);
    });
  }
}

// Of [6, 3].
Tensors collectives(const Tensor& x) {
  return {all_reduce(x, kRanks), all_gather(x, kRanks), all_gather(x, kRanks, -1),
          reduce_scatter(x, kRanks), reduce_scatter(x, kRanks, 1)};
}

// Of [ranks, 6, 3].
Tensors stacked_collectives(const Tensor& x) {
  const auto for_each_rank = [](const Tensor& y) { return stack(Tensors(kRanks, y)); };
  const Tensor total = cast(sum(x, 0), x.dtype());
  return {for_each_rank(total), for_each_rank(reshape(x, {18, 3})),
          for_each_rank(reshape(swap_axes(x, 0, 1), {6, 9})), reshape(total, {kRanks, 2, 3}),
          unsqueeze(swap_axes(total, 0, 1), -1)};
}

using Collectives = Tensors (*)(const Tensor&);

// `wrap` of the function itself must be as `wrap` of its stacked form.
void expect_same_under(const std::function<Tensors(Collectives, const Tensors&)>& wrap,
                       const Arrays& stacked) {
  expect_as_if_stacked([&](const Tensors& x) { return wrap(collectives, x); },
                       [&](const Tensors& x) { return wrap(stacked_collectives, x); }, stacked);
}

Tensor score(Collectives fn, const Tensor& x, const Tensor& weight) {
  Tensor total = zeros({}, f64);
  for (const Tensor& y : fn(x * x)) total += sum(sin(y * weight));
  return total;
}

Arrays values_and_weights() {
  return {random_array({f64, {kRanks, 6, 3}}, 1), random_array({f64, {kRanks, 1, 1}}, 2)};
}

TEST(Collectives, GiveSumsAndParts) {
  for (const DType dtype : {f64, f32, f16, bf16, i64, i32, i16, i8, u32, u8}) {
    expect_same_under([](Collectives fn, const Tensors& x) { return fn(x[0]); },
                      {random_array({dtype, {kRanks, 6, 3}}, 1, 0, dtype == i8 ? 125 : 250)});
  }
}

TEST(Collectives, AddHalvesInF32) {
  on_ranks(kRanks, [](const Communicator& own) {
    const Array term = filled_array({f16, {}}, own.rank() == 2 ? -60000 : 60000);
    const auto total = [](const Tensors& x) { return Tensors{all_reduce(x[0], kRanks)}; };
    EXPECT_TRUE(
        is_identical(value_of(try_on(own, total, {term})), {filled_array({f16, {}}, 60000)}));
  });
}

TEST(Collectives, OfConstantsAndOfNothingAreNotFoldedAway) {
  on_ranks(kRanks, [](const Communicator& own) {
    const auto fn = [](const Tensors& x) {
      return Tensors{all_reduce(ones({2}), kRanks), all_gather(x[0], kRanks),
                     all_reduce(all_reduce(ones({}), kRanks), kRanks)};
    };
    EXPECT_TRUE(is_identical(
        value_of(try_on(own, fn, {filled_array({f32, {2, 0}}, 0)})),
        {filled_array({f32, {2}}, 3), filled_array({f32, {6, 0}}, 0), filled_array({f32, {}}, 9)}));
  });
}

TEST(Collectives, GradientIsThatOfTheSumOfAllRanksResults) {
  const auto gradient = [](Collectives fn, const Tensors& x) {
    const auto first = grad([&](const Tensor& a) { return score(fn, a, x[1]); });
    return Tensors{first(x[0]), grad([&](const Tensor& a) { return sum(sin(first(a))); })(x[0])};
  };
  expect_same_under(gradient, values_and_weights());
}

TEST(Collectives, PassTangentsOn) {
  const auto tangents = [](Collectives fn, const Tensors& x) {
    return jvp([&](const Tensor& a) { return fn(sin(a)); }, std::tuple(x[0]),
               std::tuple(x[0] * x[1]))
        .second;
  };
  expect_same_under(tangents, values_and_weights());
}

TEST(Collectives, AreMappedByVmap) {
  const auto mapped = [](Collectives fn, const Tensors& x) {
    return vmap(fn, {.in_axes = {-1}, .out_axes = {-1}})(x[0]);
  };
  expect_same_under(mapped, {random_array({f64, {kRanks, 6, 3, 2}}, 1)});
}

TEST(Collectives, RunInBranchesAndLoops) {
  on_ranks(kRanks, [](const Communicator& own) {
    const auto fn = [](const Tensors& x) {
      const auto total = [](const Tensor& a) { return all_reduce(a, kRanks); };
      const Tensor grown = while_loop([&](const Tensor& a) { return total(a) < 50; }, total, x[0]);
      return Tensors{cond(grown > 0, total, [](const Tensor& a) { return a; }, grown)};
    };
    EXPECT_TRUE(is_identical(value_of(try_on(own, fn, {filled_array({f32, {}}, own.rank() + 1)})),
                             {filled_array({f32, {}}, 54)}));
  });
}

TEST(Collectives, RanksThatDifferInAPredicateAllFail) {
  const auto total = [](const Tensor& a) { return all_reduce(a, kRanks); };
  const Function branch = [&](const Tensors& x) {
    return Tensors{cond(x[0] > 1, total, [&](const Tensor& a) { return total(-a); }, x[0])};
  };
  const Function loop = [&](const Tensors& x) {
    return Tensors{while_loop([](const Tensor& a) { return a < 2; }, total, x[0])};
  };
  for (const Function& fn : {branch, loop}) {
    for (const Device device : {reference(), cpu()}) {
      on_ranks(kRanks, [&](const Communicator& own) {
        EXPECT_TRUE(
            fails_with(try_on(own, fn, {filled_array({f32, {}}, own.rank())}, device).status(),
                       {"ranks 0 and 2 differ in the predicate"}));
      });
    }
  }
}

TEST(Collectives, RanksThatRunDifferentProgramsAllFailAndEndTheLink) {
  on_ranks(kRanks, [](const Communicator& own) {
    const auto total = [](const Tensors& x) { return Tensors{all_reduce(x[0], kRanks)}; };
    const Array x = filled_array({f32, own.rank() == 1 ? Shape{2, 3} : Shape{3, 2}}, 1);
    EXPECT_TRUE(fails_with(try_on(own, total, {x}).status(),
                           {"ranks 0 and 1 are running different programs"}));
    EXPECT_TRUE(fails_with(try_on(own, total, {x}).status(), {"the communicator has ended"}));
  });
}

TEST(Collectives, NeedACommunicatorOfTheirSize) {
  const auto total = [](const Tensor& x) { return all_reduce(x, 2); };
  const Graph graph = value_of(capture(total, TensorType{f32, {2}}));
  EXPECT_TRUE(fails_with(compile(graph, {.device = cpu()}).status(),
                         {"collectives_test.cc", "for 2 ranks, but the communicator has 1"}));
  on_ranks(2, [&](const Communicator& own) {
    EXPECT_TRUE(fails_with(compile(graph, {.device = cuda(0), .communicator = own}).status(),
                           {"the communicator is on cpu"}));
  });
}

TEST(Join, WithoutMpirunGivesTheOnlyRank) {
  const Communicator alone = value_of(Communicator::join({.device = cpu()}));
  EXPECT_EQ(alone.ranks(), 1);
  EXPECT_EQ(alone.device(), cpu());
  const auto total = [](const Tensors& x) { return Tensors{all_reduce(x[0], 1)}; };
  const Arrays x = {random_array({f32, {3}}, 1)};
  EXPECT_TRUE(is_identical(value_of(try_on(alone, total, x)), x));
}

TEST(Join, RefusesToBeTheOnlyRankAmongSeveralProcesses) {
  for (const char* variable : {"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS", "WORLD_SIZE"}) {
    setenv(variable, "4", 1);
    EXPECT_TRUE(fails_with(Communicator::join({.device = cpu()}).status(), {"several", "mpirun"}));
    setenv(variable, "1", 1);
    EXPECT_EQ(value_of(Communicator::join({.device = cpu()})).ranks(), 1);
    unsetenv(variable);
  }
}

TEST(Join, RefusesBadOptions) {
  const auto status = [](const JoinOptions& options) {
    return Communicator::join(options).status();
  };
  const std::string token(256, '0');
  EXPECT_TRUE(fails_with(status({.timeout = {}}), {"timeout"}));
  EXPECT_TRUE(fails_with(status({.rendezvous = Rendezvous{"abc", 0, 2}}), {"make_token"}));
  EXPECT_TRUE(fails_with(status({.rendezvous = Rendezvous{token, 2, 2}}), {"rank is 2 of 2"}));
  EXPECT_TRUE(
      fails_with(status({.device = cpu(), .rendezvous = Rendezvous{token, 0, 2}}), {"mpirun"}));
}

}  // namespace
}  // namespace plait::test
