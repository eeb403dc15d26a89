// cond, scan and while_loop: their values, their derivatives and their errors.
#include <cmath>
#include <map>
#include <tuple>

#include "plait/tests/subgraphs/helpers.h"

namespace plait::test {
namespace {

class ControlFlow : public BackendTest {};
PLAIT_INSTANTIATE_ON_BACKENDS(ControlFlow);

Tensor root_or_triple(const Tensor& x) {
  return cond(
      x > 0, [](const Tensor& a) { return sqrt(a); }, [](const Tensor& a) { return 3 * a; }, x);
}

TEST_P(ControlFlow, CondTakesOneBranch) {
  const Unary f = root_or_triple;
  EXPECT_TRUE(
      is_identical(run(value_and_grad(f), floats({}, {4})), {floats({}, {2}), floats({}, {0.25})}));
  EXPECT_TRUE(
      is_identical(run(value_and_grad(f), floats({}, {-1})), {floats({}, {-3}), floats({}, {3})}));
}

TEST_P(ControlFlow, TheOtherBranchPoisonsNoExample) {
  const Unary f = root_or_triple;
  const Array x = floats({4}, {0, 4, -1, 16});
  const Array slopes = floats({4}, {3, 0.25, 3, 0.125});
  EXPECT_TRUE(is_identical(run(vmap(f), x)[0], floats({4}, {0, 2, -3, 4})));
  EXPECT_TRUE(is_identical(run(vmap(grad(f)), x)[0], slopes));
  EXPECT_TRUE(is_identical(run(grad(total_of(vmap(f))), x)[0], slopes));
  EXPECT_TRUE(is_identical(run(slope_of(vmap(f)), x)[0], slopes));
  EXPECT_TRUE(is_identical(run(grad(total_of(grad(total_of(vmap(f))))), x)[0],
                           floats({4}, {0, -1.0 / 32, 0, -1.0 / 256})));
}

TEST_P(ControlFlow, TheOtherBranchPoisonsNoSharedGradient) {
  const Binary loss = [](const Tensor& w, const Tensor& xs) {
    const Unary example = [&](const Tensor& x) {
      return cond(x > 0, [&] { return sqrt(w * x); }, [&] { return w; });
    };
    return sum(vmap(example)(xs));
  };
  const Array w = floats({}, {1});
  EXPECT_TRUE(is_identical(run(grad(loss), w, floats({3}, {0, 4, -1}))[0], floats({}, {3})));
  EXPECT_TRUE(is_identical(run(grad(loss), w, floats({2}, {0, -1}))[0], floats({}, {2})));
}

TEST_P(ControlFlow, TheOtherBranchIndexesNothing) {
  const Binary look_up = [](const Tensor& table, const Tensor& id) {
    return cond(id >= 0, [&] { return take(table, 0, id); }, [] { return full({}, -1); });
  };
  const auto batched = vmap(look_up, {.in_axes = {none, 0}});
  const Array table = floats({2}, {10, 20});
  EXPECT_TRUE(is_identical(run(batched, table, make_array({i64, {3}}, {-5, 1, 0}))[0],
                           floats({3}, {-1, 20, 10})));
  EXPECT_TRUE(is_identical(run(batched, table, make_array({i64, {2}}, {-5, -7}))[0],
                           floats({2}, {-1, -1})));
}

TEST_P(ControlFlow, PredicatesMayBeMappedTwice) {
  const Unary f = root_or_triple;
  EXPECT_TRUE(is_identical(
      run(grad(total_of(vmap(Unary(vmap(f))))), floats({3, 2}, {0, -1, 4, 0, 1, 16}))[0],
      floats({3, 2}, {3, 3, 0.25, 3, 0.5, 0.125})));
}

Pair sum_and_partial_sums(const Tensor& xs, bool reverse) {
  const auto step = [](const Tensor& total, const Tensor& x) { return Pair(total + x, total + x); };
  return scan(step, zeros({}), xs, {.reverse = reverse});
}

TEST_P(ControlFlow, ScanRunsEitherWay) {
  const auto both = [](const Tensor& xs) {
    return std::pair(sum_and_partial_sums(xs, false), sum_and_partial_sums(xs, true));
  };
  EXPECT_TRUE(is_identical(
      run(both, floats({3}, {1, 2, 4})),
      {floats({}, {7}), floats({3}, {1, 3, 7}), floats({}, {7}), floats({3}, {7, 6, 4})}));
  EXPECT_TRUE(is_identical(run(both, floats({0}, {})),
                           {floats({}, {0}), floats({0}, {}), floats({}, {0}), floats({0}, {})}));
}

Tensor fifth_power(const Tensor& x) {
  const auto step = [&](const Tensor& product) { return std::pair(product * x, std::tuple()); };
  return scan(step, ones({}), {.length = 5}).first;
}

TEST_P(ControlFlow, ScanHasDerivativesOfEveryOrder) {
  const std::vector<double> expected = {32, 80, 160, 240, 240};
  Unary f = fifth_power;
  for (size_t order = 0; order < expected.size(); ++order) {
    EXPECT_TRUE(is_identical(run(f, floats({}, {2}))[0], floats({}, {expected[order]}))) << order;
    f = order == 1 ? slope_of(f) : Unary(grad(f));
  }
}

TEST_P(ControlFlow, ScanCarriesTrees) {
  using State = std::map<std::string, Tensor>;
  const auto f = [](const Tensor& xs) {
    const auto step = [](const State& state, const Pair& x) {
      return std::pair(
          State{{"count", state.at("count") + 1}, {"dot", state.at("dot") + x.first * x.second}},
          Tensors{x.first, state.at("count")});
    };
    return scan(step, State{{"count", zeros({}, i32)}, {"dot", zeros({})}}, Pair(xs, xs + 1));
  };
  EXPECT_TRUE(is_identical(run(f, floats({2}, {2, 3})),
                           {make_array({i32, {}}, {2}), floats({}, {18}), floats({2}, {2, 3}),
                            make_array({i32, {2}}, {0, 1})}));
}

// Its square root has an infinite slope, which a written zero cotangent would turn into NaN.
TEST_P(ControlFlow, ACarryThatTheLossIgnoresGetsNoCotangent) {
  const Unary loss = [](const Tensor& xs) {
    const auto step = [](const Pair& carry, const Tensor& x) {
      return std::pair(Pair(carry.first + x, carry.second + sqrt(x)), std::tuple());
    };
    return scan(step, Pair(zeros({}), zeros({})), xs).first.first;
  };
  EXPECT_TRUE(is_identical(run(grad(loss), floats({2}, {0, 4}))[0], floats({2}, {1, 1})));
}

// In f16 the sum would stall at 2048.
TEST_P(ControlFlow, SharedCotangentsAreSummedInF32) {
  const Unary loss = [](const Tensor& w) {
    const auto step = [&](std::tuple<> none, const Tensor& x) { return std::pair(none, w * x); };
    return sum(scan(step, std::tuple(), ones({2100}, f16)).second);
  };
  EXPECT_TRUE(
      is_identical(run(grad(loss), make_array({f16, {}}, {1}))[0], make_array({f16, {}}, {2100})));
}

TEST_P(ControlFlow, SplitPassesRunEachLoopOnce) {
  const Array x = floats({}, {2});
  const VjpGraphs passes = value_of(vjp(value_of(capture(fifth_power, x))));
  EXPECT_EQ(nodes_of(passes.forward, Op::scan).size(), 1);
  EXPECT_EQ(nodes_of(passes.backward, Op::scan).size(), 1);
  Arrays values = run_graph(passes.forward, {x});
  values.erase(values.begin());
  values.push_back(floats({}, {0.5}));
  EXPECT_TRUE(is_identical(run_graph(passes.backward, values)[0], floats({}, {40})));
}

TEST(ReverseScan, StacksOnlyTheCarriesThatItReads) {
  const Unary loss = [](const Tensor& xs) {
    const auto step = [](const Pair& carry, const Tensor& x) {
      return std::pair(Pair(carry.first + carry.second, sin(carry.second) + x), std::tuple());
    };
    return scan(step, Pair(zeros({}), zeros({})), xs).first.first;
  };
  const auto scans = nodes_of(value_of(capture(grad(loss), TensorType{f32, {9}})), Op::scan);
  ASSERT_EQ(scans.size(), 2);
  EXPECT_EQ(scans[0].results.size(), 3);
}

// The steps of the Collatz sequence, which would go on to cycle for a finished example.
Tensor collatz_steps(const Tensor& start) {
  const auto step = [](const Pair& carry) {
    const Tensor& n = carry.first;
    const Tensor next =
        cond((n & 1) == 0, [&] { return floor_divide(n, 2); }, [&] { return 3 * n + 1; });
    return Pair(next, carry.second + 1);
  };
  return while_loop([](const Pair& carry) { return carry.first != 1; }, step,
                    Pair(start, zeros({}, i64)))
      .second;
}

TEST_P(ControlFlow, EachExampleLoopsAsLongAsItNeeds) {
  const Unary f = collatz_steps;
  EXPECT_TRUE(is_identical(run(f, make_array({i64, {}}, {6}))[0], make_array({i64, {}}, {8})));
  EXPECT_TRUE(is_identical(run(vmap(f), make_array({i64, {4}}, {6, 1, 7, 2}))[0],
                           make_array({i64, {4}}, {8, 0, 16, 1})));
}

TEST_P(ControlFlow, AFinishedExampleIndexesNothing) {
  const Binary sum_from = [](const Tensor& table, const Tensor& start) {
    const auto step = [&](const Pair& carry) {
      return Pair(carry.first + 1, carry.second + take(table, 0, carry.first));
    };
    return while_loop([](const Pair& carry) { return carry.first < 3; }, step,
                      Pair(start, zeros({})))
        .second;
  };
  EXPECT_TRUE(is_identical(run(vmap(sum_from, {.in_axes = {none, 0}}), floats({3}, {1, 2, 4}),
                               make_array({i64, {3}}, {0, 2, 9}))[0],
                           floats({3}, {7, 4, 0})));
}

constexpr int kLineOfLoop = __LINE__ + 2;
Tensor power_above_100(const Tensor& x) {
  return while_loop([](const Tensor& y) { return y <= 100; },
                    [&](const Tensor& y) { return y * x; }, ones({}));
}

TEST_P(ControlFlow, WhileLoopHasForwardMode) {
  const Array x = floats({2}, {5, 11});
  const Unary f = power_above_100;
  EXPECT_TRUE(is_identical(run(vmap(slope_of(f)), x)[0], floats({2}, {75, 22})));
  EXPECT_TRUE(is_identical(run(slope_of(vmap(f)), x)[0], floats({2}, {75, 22})));
}

TEST(WhileLoop, ReverseModePointsToScan) {
  const Graph graph = value_of(capture(power_above_100, TensorType{f32, {}}));
  const absl::Status status = grad(graph).status();
  EXPECT_TRUE(fails_with(status, {"control_flow_test.cc:", "while_loop", "Use scan"}));
  // The compiler may report any line of the call.
  const int line = nodes_of(graph, Op::while_loop)[0].provenance.line;
  EXPECT_TRUE(line == kLineOfLoop || line == kLineOfLoop + 1) << line;
}

TEST_P(ControlFlow, ReverseModePassesALoopThatItNeedNotEnter) {
  const Unary loss = [](const Tensor& x) {
    const Pair last = while_loop([](const Pair& carry) { return carry.second < 3; },
                                 [](const Pair& c) { return Pair(c.first * 2, c.second + 1); },
                                 Pair(x, zeros({})));
    return x * last.second;
  };
  EXPECT_TRUE(is_identical(run(grad(loss), floats({}, {5}))[0], floats({}, {3})));
}

TEST_P(ControlFlow, AnIndexErrorInAStepNamesItsLine) {
  constexpr int kLine = __LINE__ + 3;
  const auto f = [](const Tensor& table, const Tensor& ids) {
    const auto step = [&](const Tensor& c, const Tensor& id) {
      return Pair(c, take(table, 0, id));
    };
    return scan(step, zeros({}), ids).second;
  };
  try {
    run(f, floats({2}, {1, 2}), make_array({i64, {2}}, {1, 2}));
    FAIL() << "the index was accepted";
  } catch (const std::exception& error) {
    const std::string line = "control_flow_test.cc:" + std::to_string(kLine);
    EXPECT_NE(std::string(error.what()).find(line), std::string::npos) << error.what();
  }
}

Tensor one() { return ones({}); }
Tensor yes() { return ones({}, boolean); }
Pair same(const Tensor& carry, const Tensor& x) { return {carry, x}; }

TEST(Cond, RejectsBadInput) {
  const auto half = [] { return ones({}, f16); };
  const auto row = [] { return ones({2}); };
  const auto few = [] { return Tensors{one()}; };
  const auto more = [] { return Tensors{one(), one()}; };
  EXPECT_TRUE(is_rejected([] { cond(one(), one, one); }, {"cond", "bool scalar", "Compare"}));
  EXPECT_TRUE(is_rejected([&] { cond(row() > 0, one, one); }, {"bool[2]", "vmap"}));
  EXPECT_TRUE(is_rejected([&] { cond(yes(), one, half); }, {"f16[] in the false", "f32[]"}));
  EXPECT_TRUE(is_rejected([&] { cond(yes(), row, one); }, {"f32[2] in the true", "shape"}));
  EXPECT_TRUE(is_rejected([&] { cond(yes(), few, more); }, {"{out.0, out.1}", "{out.0}"}));
  EXPECT_TRUE(is_rejected([] { cond(yes(), one, [] { return Tensor(); }); }, {"assigned"}));
}

TEST(Cond, ATensorOfABranchCannotLeaveIt) {
  Tensor kept;
  const auto keep = [&] { return kept = one(); };
  EXPECT_TRUE(is_rejected([&] { cond(yes(), keep, [&] { return sin(kept); }); }, {"escaped"}));
}

TEST(Loops, RejectBadInput) {
  const auto grows = [](const Tensor& c, const Tensor& x) { return Pair(c + x, x); };
  const auto pairs = [](const Tensor& c, const Pair& x) { return Pair(c, x.first); };
  const auto idle = [](const Tensor& c) { return Pair(c, c); };
  const auto id = [](const Tensor& c) { return c; };
  const auto matrix = [] { return ones({3, 2}); };
  EXPECT_TRUE(is_rejected([&] { scan(grows, one(), matrix()); }, {"'carry' is f32[2]", "f32[]"}));
  EXPECT_TRUE(is_rejected([] { scan(same, one(), one()); }, {"no axis", "capture"}));
  EXPECT_TRUE(is_rejected([&] { scan(same, one(), matrix(), {.length = 2}); }, {"lengths differ"}));
  EXPECT_TRUE(is_rejected([&] { scan(pairs, one(), Pair(matrix(), ones({4}))); }, {"sequence.1"}));
  EXPECT_TRUE(is_rejected([&] { scan(idle, one(), ScanOptions{}); }, {"give a length"}));
  EXPECT_TRUE(is_rejected([&] { scan(idle, one(), {.length = -1}); }, {"negative"}));
  EXPECT_TRUE(is_rejected([&] { while_loop(id, id, one()); }, {"while_loop", "bool scalar"}));
}

}  // namespace
}  // namespace plait::test
