// Every mistake is a status that names the op, the values and the line of this file that made it.
#include <stdexcept>
#include <thread>

#include "plait/tests/cases/checks.h"

namespace plait::test {
namespace {

using Unary = std::function<Tensor(const Tensor&)>;
using Binary = std::function<Tensor(const Tensor&, const Tensor&)>;

Tensor matrix(DType dtype = f32) { return zeros({2, 3}, dtype); }
Tensor images() { return zeros({1, 4, 5, 5}); }
Tensor kernels() { return zeros({6, 4, 3, 3}); }

TEST(BadOp, Elementwise) {
  EXPECT_REJECTED(matrix() + zeros({4}), "add:", "f32[2,3]", "f32[4]", "broadcast");
  EXPECT_REJECTED(matrix() < zeros({2}), "less:", "f32[2,3]", "f32[2]");
  EXPECT_REJECTED(matrix() & matrix(), "bitwise_and:", "f32[2,3]", "integers");
  EXPECT_REJECTED(-matrix(boolean), "negate:", "bool[2,3]");
  EXPECT_REJECTED(!matrix(), "logical_not:", "f32[2,3]");
  EXPECT_REJECTED(300 * matrix(u8), "multiply:", "300", "u8");
  EXPECT_REJECTED(where(matrix(), 1, 2), "where:", "bool", "f32[2,3]");
  EXPECT_REJECTED(clamp(matrix(), zeros({4}), 1), "clamp:", "f32[2,3]", "f32[4]");
  Tensor total;
  EXPECT_REJECTED((total = matrix()) /= zeros({4}), "divide:", "f32[2,3]", "f32[4]");
}

TEST(BadOp, Sources) {
  EXPECT_REJECTED(zeros({2, -3}), "zeros:", "[2,-3]");
  EXPECT_REJECTED(ones({1LL << 40, 1LL << 40}), "ones:", "1099511627776");
  EXPECT_REJECTED(full({2}, 0.5, i32), "full:", "0.5", "i32");
  EXPECT_REJECTED(iota(300, u8), "iota:", "299", "u8");
}

TEST(BadOp, Views) {
  EXPECT_REJECTED(reshape(matrix(), {4, 2}), "reshape:", "f32[2,3]", "[4,2]");
  EXPECT_REJECTED(reshape(matrix(), {4, -1}), "reshape:", "f32[2,3]", "[4,-1]");
  EXPECT_REJECTED(flatten(matrix(), 1, 0), "flatten:", "axis 1", "f32[2,3]");
  EXPECT_REJECTED(squeeze(matrix(), 1), "squeeze:", "axis 1", "f32[2,3]");
  EXPECT_REJECTED(unsqueeze(matrix(), 3), "unsqueeze:", "axis 3", "f32[2,3]");
  EXPECT_REJECTED(transpose(matrix(), {0}), "transpose:", "[0]", "f32[2,3]");
  EXPECT_REJECTED(transpose(matrix(), {1, 1}), "transpose:", "axis 1", "twice");
  EXPECT_REJECTED(broadcast_to(matrix(), {3}), "broadcast_to:", "f32[2,3]", "[3]");
  EXPECT_REJECTED(flip(matrix(), -3), "flip:", "axis -3", "f32[2,3]");
  EXPECT_REJECTED(slice(matrix(), 0, 0, 2, -1), "slice:", "step is -1");
  EXPECT_REJECTED(select(matrix(), 1, 3), "select:", "index 3", "f32[2,3]");
  EXPECT_REJECTED(pad(matrix(), {{1, 1}}), "pad:", "f32[2,3]", "2 axes");
  EXPECT_REJECTED(pad(matrix(), {{0, 0}, {-1, 0}}), "pad:", "[0,-1]");
  EXPECT_REJECTED(concat({matrix(), zeros({2, 4})}), "concat:", "f32[2,3]", "f32[2,4]");
  EXPECT_REJECTED(concat({}), "concat:", "nothing");
  EXPECT_REJECTED(stack({matrix(), zeros({3})}), "stack:", "f32[2,3]", "f32[3]");
  EXPECT_REJECTED(matrix().size(2), "size:", "axis 2", "f32[2,3]");
}

TEST(BadOp, Reductions) {
  EXPECT_REJECTED(sum(matrix(), 2), "sum:", "axis 2", "f32[2,3]");
  EXPECT_REJECTED(norm2(matrix(), {1, -1}), "norm2:", "axis 1", "twice");
  EXPECT_REJECTED(mean(matrix(i32)), "mean:", "i32[2,3]");
  EXPECT_REJECTED(amax(zeros({2, 0}), 1), "amax:", "f32[2,0]", "no elements");
  EXPECT_REJECTED(any(matrix(), 5), "any:", "axis 5");
}

TEST(BadOp, Indexing) {
  EXPECT_REJECTED(gather(matrix(), 0, matrix()), "gather:", "integers", "f32[2,3]");
  EXPECT_REJECTED(gather(matrix(), 0, iota(2)), "gather:", "i64[2]", "f32[2,3]");
  EXPECT_REJECTED(take(matrix(), 2, iota(2)), "take:", "axis 2", "f32[2,3]");
  EXPECT_REJECTED(scatter_add(matrix(), 0, matrix(i64), zeros({5})), "scatter_add:", "f32[5]");
}

TEST(BadOp, Products) {
  EXPECT_REJECTED(matmul(matrix(), matrix()), "matmul:", "f32[2,3]", "transposed");
  EXPECT_REJECTED(matmul(matrix(), zeros({3, 4}, f16)), "matmul:", "f16[3,4]", "under autocast");
  EXPECT_REJECTED(matmul(matrix(), zeros({})), "matmul:", "f32[]");
  EXPECT_REJECTED(matmul(zeros({2, 1, 1}), zeros({3, 1, 1})), "matmul:", "f32[3,1,1]", "batch");
  EXPECT_REJECTED(linear(matrix(), zeros({3, 4})), "linear:", "f32[2,3]", "f32[3,4]");
  EXPECT_REJECTED(linear(matrix(), matrix(), zeros({3})), "linear:", "bias", "f32[3]", "[2]");
}

TEST(BadOp, ConvolutionAndPooling) {
  EXPECT_REJECTED(conv2d(images(), zeros({6, 3, 3, 3})), "conv2d:", "f32[6,3,3,3]", "4 channels");
  EXPECT_REJECTED(conv2d(images(), cast(kernels(), f16)), "conv2d:", "f16[6,4,3,3]");
  EXPECT_REJECTED(conv1d(images(), kernels()), "conv1d:", "f32[1,4,5,5]", "3 axes");
  EXPECT_REJECTED(conv2d(images(), kernels(), zeros({4})), "conv2d:", "bias", "f32[4]", "[6]");
  EXPECT_REJECTED(conv2d(images(), kernels(), {.stride = 0}), "conv2d:", "stride", "[0,0]");
  EXPECT_REJECTED(conv2d(images(), kernels(), {.padding = {1, 1, 1}}), "conv2d:", "[1,1,1]");
  EXPECT_REJECTED(conv2d(images(), kernels(), {.dilation = 3}), "conv2d:", "[3,3]", "[5,5]");
  EXPECT_REJECTED(conv2d(images(), kernels(), {.groups = 3}), "conv2d:", "3 groups");
  EXPECT_REJECTED(conv_transpose2d(images(), kernels()), "conv_transpose2d:", "f32[6,4,3,3]");
  EXPECT_REJECTED(max_pool2d(images(), 6), "max_pool2d:", "[6,6]", "[5,5]");
  EXPECT_REJECTED(avg_pool2d(images(), 2, {.padding = 2}), "avg_pool2d:", "padding [2,2]");
}

TEST(BadOp, NormsAndLosses) {
  EXPECT_REJECTED(softmax(matrix(), 2), "softmax:", "axis 2", "f32[2,3]");
  EXPECT_REJECTED(log_softmax(matrix(i64)), "log_softmax:", "i64[2,3]");
  EXPECT_REJECTED(group_norm(images(), 3), "group_norm:", "f32[1,4,5,5]", "3 groups");
  EXPECT_REJECTED(group_norm(images(), 2, zeros({2})), "group_norm:", "f32[2]", "[4]");
  EXPECT_REJECTED(cross_entropy(matrix(), iota(3)), "cross_entropy:", "f32[2,3]", "i64[3]");
  EXPECT_REJECTED(cross_entropy(matrix(), zeros({2})), "cross_entropy:", "integers", "f32[2]");
}

Tensor same(const Tensor& x) { return x; }
Tensor total(const Tensor& x) { return sum(x); }
Tensor plus(const Tensor& a, const Tensor& b) { return a + b; }

TEST(BadTransform, Grad) {
  EXPECT_REJECTED(grad(same)(matrix()), "grad:", "f32[2,3]", "scalar");
  EXPECT_REJECTED(value_and_grad(same)(matrix()), "value_and_grad:", "f32[2,3]");
  EXPECT_REJECTED(grad(total)(matrix(i32)), "grad:", "'arg0'", "i32[2,3]");
  const Unary count = [](const Tensor& x) { return sum(x > 0); };
  EXPECT_REJECTED(grad(count)(matrix()), "grad:", "i64[]", "float");
}

TEST(BadTransform, Vjp) {
  EXPECT_REJECTED(vjp(same, matrix(i32)), "vjp:", "i32[2,3]");
  EXPECT_REJECTED(vjp(same, matrix()).second(zeros({3})), "pullback:", "f32[3]", "f32[2,3]");
  EXPECT_REJECTED(vjp(same, matrix()).second(matrix(f16)), "pullback:", "f16[2,3]", "f32[2,3]");
}

TEST(BadTransform, Vmap) {
  EXPECT_REJECTED(vmap(plus)(matrix(), zeros({4, 3})), "vmap:", "f32[2,3]", "f32[4,3]", "differ");
  EXPECT_REJECTED(vmap(same)(zeros({})), "vmap:", "axis 0", "f32[]");
  EXPECT_REJECTED(vmap(same, {.in_axes = {2}})(matrix()), "vmap:", "axis 2", "f32[2,3]");
  EXPECT_REJECTED(vmap(same, {.in_axes = {0, 0}})(matrix()), "vmap:", "2 entries", "1 argument");
  EXPECT_REJECTED(vmap(same, {.in_axes = {none}})(matrix()), "vmap:", "no tensor is mapped");
  EXPECT_REJECTED(vmap(same, {.out_axes = {2}})(matrix()), "vmap:", "axis 2", "f32[3]");
  EXPECT_REJECTED(vmap(same, {.out_axes = {none}})(matrix()), "vmap:", "none", "'out'");
}

TEST(BadTransform, Autocast) {
  const AutocastOptions unknown_op = {.policy = {{{"conv2d", CastClass::float32}}}};
  EXPECT_REJECTED(autocast(same, f32)(matrix()), "autocast:", "f16 or bf16", "f32");
  EXPECT_REJECTED(AutocastScope(unknown_op), "autocast:", "'conv2d'");
}

TEST(BadTransform, AnErrorDeepInsideNamesTheOpAndItsOwnLine) {
  EXPECT_REJECTED(vmap(grad(autocast([](Tensor x) { return sum(x, 1); })))(matrix()),
                  "sum:", "f32[3]");
}

TEST(BadTransform, GraphForms) {
  const Graph graph = value_of(capture(plus, TensorType{f32, {2}}, TensorType{i32, {2}}));
  EXPECT_TRUE(
      fails_with(grad(graph).status(), {"bad_input_test.cc:", "grad:", "f32[2]", "scalar"}));
  EXPECT_TRUE(fails_with(grad(Graph()).status(), {"grad:", "no output"}));
  EXPECT_TRUE(fails_with(vjp(graph, {.wrt = {"arg1"}}).status(), {"vjp:", "'arg1'", "i32[2]"}));
  EXPECT_TRUE(fails_with(vjp(graph, {.wrt = {"w"}}).status(), {"vjp:", "'w'", "arg0, arg1"}));
  EXPECT_TRUE(fails_with(vmap(graph, {.size = 2, .axes = {{"w", 0}}}).status(), {"vmap:", "'w'"}));
  EXPECT_TRUE(
      fails_with(vmap(graph, {.size = -1, .axes = {{"arg0", 0}}}).status(), {"vmap:", "-1"}));
  EXPECT_TRUE(fails_with(autocast(graph, f64).status(), {"autocast:", "f64"}));
  EXPECT_REJECTED(replay(graph, {matrix()}), "replay:", "2 input(s)", "1 were given");
  EXPECT_REJECTED(replay(graph, {matrix(), iota(2, i32)}), "replay:", "'arg0'", "f32[2,3]");
}

TEST(BadProxy, OneThatEscapedIsRejectedWhereverItIsUsed) {
  Tensor stale;
  require_ok(status_of_tracing([&] { stale = matrix(); }));
  EXPECT_REJECTED(exp(stale), "exp:", "f32[2,3]", "escaped");
  EXPECT_REJECTED(matrix() * stale, "multiply:", "f32[2,3]", "escaped");
  EXPECT_REJECTED(linear(matrix(), stale), "linear:", "escaped");
  EXPECT_REJECTED(reshape(stale, {2, 3}), "reshape:", "escaped");
  EXPECT_REJECTED(grad(total)(stale), "grad:", "escaped");
  EXPECT_REJECTED(vmap(same)(stale), "vmap:", "escaped");
  EXPECT_TRUE(fails_with(capture([&] { return stale; }).status(), {"result", "escaped"}));
}

TEST(BadProxy, OneFromInsideATransformIsRejectedOutsideIt) {
  Tensor inner;
  const Unary leak = [&](const Tensor& x) { return sum(inner = x); };
  EXPECT_REJECTED((grad(leak)(matrix()), inner + 1), "add:", "f32[2,3]", "escaped");
}

TEST(BadProxy, OneFromAnotherThreadIsRejected) {
  require_ok(status_of_tracing([] {
    const Tensor foreign = matrix();
    std::thread([&] { EXPECT_REJECTED(exp(foreign), "exp:", "another thread"); }).join();
  }));
}

TEST(BadProxy, AnEmptyOneIsRejected) {
  const Tensor empty;
  EXPECT_REJECTED(exp(empty), "exp:", "before anything was assigned");
  EXPECT_REJECTED(1 + empty, "add:", "before anything was assigned");
  EXPECT_REJECTED(matmul(matrix(), empty), "matmul:", "before anything was assigned");
  EXPECT_TRUE(fails_with(capture([] { return Tensor(); }).status(), {"result", "assigned"}));
}

TEST(BadProxy, AnOpOutsideATraceThrows) { EXPECT_THROW(matrix(), Error); }

TEST(UserException, BecomesAStatusAndLeavesNoTraceOrScopeOpen) {
  const Unary throwing = [](const Tensor& /*x*/) -> Tensor { throw std::runtime_error("no luck"); };
  const auto nested = vmap(grad(autocast(throwing)));
  EXPECT_TRUE(fails_with(capture(nested, TensorType{f32, {2}}).status(), {"no luck"}));
  EXPECT_TRUE(fails_with(jit(nested)(floats({1}, {1})).status(), {"no luck"}));
  EXPECT_TRUE(fails_with(status_of_tracing([] { throw 7; }), {"unknown type"}));
  EXPECT_THROW(matrix(), Error);

  require_ok(status_of_tracing([&] {
    EXPECT_THROW(autocast(nested)(matrix()), std::runtime_error);
    EXPECT_EQ(linear(matrix(), matrix()).dtype(), f32);
  }));
}

class BadRun : public BackendTest {
 protected:
  // The error of `fn(x, {0, index})` for an f32[2,3]. The program must still work afterwards.
  static absl::Status status_at(const Binary& fn, double index) {
    const Array x = floats({2, 3}, {1, 2, 3, 4, 5, 6});
    const Array good = make_array({i64, {2}}, {0, 2});
    const Graph graph = value_of(capture(fn, x, good));
    const Program program = value_of(compile(graph, {.device = device()}));
    const absl::StatusOr<Arrays> outputs = program.run({x, make_array(good.type(), {0, index})});
    absl::Status status = outputs.ok() ? synchronize(device()) : outputs.status();
    EXPECT_TRUE(is_close(value_of(program.run({x, good})), run_reference(graph, {x, good})));
    return status;
  }
};

TEST_P(BadRun, AWrongArgumentIsRejected) {
  const Array x = floats({2}, {1, 2});
  const Array halves = converted(x, f16);
  const Graph graph = value_of(capture(plus, x, named("bias", x)));
  const Program program = value_of(compile(graph, {.device = device()}));
  EXPECT_TRUE(fails_here(program.run({x}).status(), {"run:", "2 inputs", "given 1"}));
  EXPECT_TRUE(fails_here(program.run({x, halves}).status(), {"run:", "bias", "f32[2]", "f16[2]"}));
  EXPECT_TRUE(fails_here(program.run({Array(), x}).status(), {"run:", "arg0", "f32[2]", "f32[0]"}));
  EXPECT_TRUE(holds(value_of(program.run({x, x}))[0], x.type(), {2, 4}));
}

// `expression` reads the data `x` and the indices `i`.
#define EXPECT_OUT_OF_RANGE(expression, index, op)                                              \
  EXPECT_TRUE(                                                                                  \
      fails_here(status_at([](const Tensor& x, const Tensor& i) { return expression; }, index), \
                 {op, #index, "[0, 3)"}))

TEST_P(BadRun, AnIndexOutOfRangeIsReportedAndTheNextRunWorks) {
  EXPECT_OUT_OF_RANGE(take(x, 1, i), 3, "gather");
  EXPECT_OUT_OF_RANGE(take(x, 1, i), -1, "gather");
  EXPECT_OUT_OF_RANGE(gather(x, 1, unsqueeze(i, 1)), 4294967296, "gather");
  EXPECT_OUT_OF_RANGE(scatter_add(x, 1, unsqueeze(i, 1), ones({})), 17, "scatter_add");
  EXPECT_OUT_OF_RANGE(scatter_add(x, 1, unsqueeze(i, 1), ones({})), -1, "scatter_add");
}

TEST_P(BadRun, ALabelOutOfRangeIsReportedAndTheNextRunWorks) {
  EXPECT_OUT_OF_RANGE(cross_entropy(x, i), 3, "cross_entropy");
  EXPECT_OUT_OF_RANGE(cross_entropy(x, i), -100, "cross_entropy");
  EXPECT_OUT_OF_RANGE(grad([&](Tensor y) { return cross_entropy(y, i); })(x), 17, "cross_entropy");
}

PLAIT_INSTANTIATE_ON_BACKENDS(BadRun);

}  // namespace
}  // namespace plait::test
