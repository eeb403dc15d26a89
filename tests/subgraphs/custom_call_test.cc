// What the laws do not try of custom_call: its errors, files, casts, donation and odd shapes.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <string>

#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"
#include "plait/exec/report.h"
#include "plait/plait.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"

namespace plait::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using Tensors = std::vector<Tensor>;

const TensorType kMatrix = {f32, {3, 5}};

// From x to an empty tensor and x + by. A negative element is an error on the CPU.
CustomOp shift() {
  return {
      .types =
          [](const CustomSignature& call) {
            if (call.operands.at(0).dtype != f32) throw Error("it takes f32.");
            return std::vector<TensorType>{{i32, {0}}, call.operands[0]};
          },
      .cpu =
          [](const CustomSignature& call, const CustomBuffers& memory) {
            for (int64_t i = 0; i < call.operands[0].num_elements(); ++i) {
              const float x = static_cast<const float*>(memory.operands[0])[i];
              if (x < -100) throw Error("too small.", absl::StatusCode::kOutOfRange);
              static_cast<float*>(memory.results[1])[i] =
                  x + static_cast<float>(call.attribute<int64_t>("by"));
            }
          },
      .cuda_kernel =
          [](const CustomSignature& call) {
            return CudaKernel{
                absl::Substitute(
                    "extern \"C\" __global__ void shift(const float* x, int*, float* y, float* w) {"
                    "w[blockIdx.x] = x[blockIdx.x]; y[blockIdx.x] = w[blockIdx.x] + $0; }",
                    call.attribute<int64_t>("by")),
                "shift", call.operands[0].num_elements()};
          },
      .workspace_bytes = [](const CustomSignature& call) { return call.operands[0].num_bytes(); }};
}

// Registers the op under a new name, and returns x + 2 by it.
auto shifter(const CustomOp& op, std::string* name_given = nullptr) {
  static std::atomic<int> count = 0;
  const std::string name = "shift" + std::to_string(count++);
  require_ok(register_custom_call(name, op));
  if (name_given != nullptr) *name_given = name;
  return [name](const Tensor& x) { return custom_call(name, {x}, {{"by", 2}})[1]; };
}

template <class Fn>
auto summed(const Fn& fn) {
  return [fn](const Tensor& x) { return sum(square(fn(x))); };
}

class CustomCalls : public BackendTest {};

TEST_P(CustomCalls, ReadViewsAndFeedKernelsOverManyRuns) {
  const auto model = [](const auto& add_two) {
    return [add_two](const Tensor& x) {
      const Tensor y = add_two(swap_axes(x, 0, 1));
      return Tensors{add_two(y * 2), add_two(slice(x, 1, 1, 4)), y, add_two(slice(x, 0, 0, 0)),
                     add_two(ones({2}, f32))};
    };
  };
  const auto plain = model([](const Tensor& x) { return x + 2; });
  const Program program =
      value_of(compile(value_of(capture(model(shifter(shift())), kMatrix)), {.device = device()}));
  for (uint64_t seed = 0; seed < 6; ++seed) {
    const Array x = random_array(kMatrix, seed);
    EXPECT_TRUE(is_identical(value_of(program.run({x})), run_on(reference(), plain, x)));
  }
}

TEST_P(CustomCalls, RunFromEveryFormOfFile) {
  const Graph graph = value_of(capture(shifter(shift()), kMatrix));
  const Array x = random_array(kMatrix, 1);
  for (const char* form : {"pb", "txt", "json", "pbtxt"}) {
    const std::string path =
        ::testing::TempDir() + "/custom_" + backend_name(device()) + "." + form;
    require_ok(save(graph, path));
    const Graph loaded = value_of(load(path));
    EXPECT_EQ(to_text(loaded), to_text(graph));
    EXPECT_TRUE(
        is_identical(run_graph(loaded, {x}), run([](const Tensor& t) { return t + 2; }, x)));
  }
}

TEST_P(CustomCalls, AnUnknownNameOrOtherTypesAreErrorsAtCompile) {
  std::string name;
  const auto add_two = shifter(shift(), &name);
  const auto in_a_branch = [&](const Tensor& x) {
    return cond(sum(x) > 0, [&] { return sum(add_two(x)); }, [&] { return sum(x); });
  };
  const std::string text = to_text(value_of(capture(in_a_branch, kMatrix)));
  const Graph unknown = value_of(parse_text(absl::StrReplaceAll(text, {{name, name + "_x"}})));
  const absl::Status status = compile(unknown, {.device = device()}).status();
  EXPECT_TRUE(fails_with(
      status, {"custom_call_test.cc:", name + "_x", "Did you mean", "register_custom_call"}));
  EXPECT_EQ(status.code(), absl::StatusCode::kNotFound);
  EXPECT_THAT(internal::plan_report(value_of(simplify(unknown)), {.device = cuda()}),
              HasSubstr("custom call " + name));

  const Graph retyped = value_of(parse_text(absl::StrReplaceAll(text, {{"i32[0]", "i32[7]"}})));
  EXPECT_TRUE(fails_with(compile(retyped, {.device = device()}).status(),
                         {"i32[7] f32[3,5]", "type rule gives i32[0]"}));

  const Graph codeless = value_of(capture(shifter({.types = shift().types}), kMatrix));
  EXPECT_TRUE(fails_with(compile(codeless, {.device = device()}).status(), {"registered without"}));
}

TEST_P(CustomCalls, AutocastCastsByTheClassInEitherForm) {
  const auto add_two = shifter(shift());
  const auto model = [&](const Tensor& x) { return add_two(matmul(x, swap_axes(x, 0, 1))); };
  const auto plain = [&](const Tensor& x) { return cast(matmul(x, swap_axes(x, 0, 1)), f32) + 2; };
  const Array x = random_array(kMatrix, 1);
  const Arrays expected = run(autocast(plain, bf16), x);
  EXPECT_TRUE(is_identical(run(autocast(model, bf16), x), expected));
  EXPECT_TRUE(is_identical(run_graph(value_of(autocast(value_of(capture(model, x)), bf16)), {x}),
                           expected));
}

PLAIT_INSTANTIATE_ON_BACKENDS(CustomCalls);

TEST(CustomCall, ALoweredOpIsAskedForItsTypesAgain) {
  const auto same = [](const CustomSignature& call) {
    return std::vector<TensorType>(2, call.operands[0]);
  };
  const Graph graph =
      value_of(capture(shifter({.types = same, .cast_class = CastClass::lower}), kMatrix));
  EXPECT_EQ(value_of(autocast(graph, f16)).outputs()[0].type.dtype, f16);
  CustomOp picky = shift();
  picky.cast_class = CastClass::lower;
  EXPECT_TRUE(fails_with(capture(autocast(shifter(picky), f16), kMatrix).status(),
                         {"custom_call 'shift", "it takes f32."}));
}

TEST(CustomCall, AFailureOnTheCpuLeavesDonatedInputsAsTheyWere) {
  const auto add_two = shifter(shift());
  const auto step = [&](const Tensor& state, const Tensor& x) {
    const Tensor next = state * 2;
    return std::pair(next, add_two(x));
  };
  const Program program = value_of(compile(value_of(capture(step, kMatrix, kMatrix)),
                                           {.device = cpu(), .donate = {{"arg0", "out.0"}}}));
  const Array state = filled_array(kMatrix, 1);
  const absl::Status status = program.run({state, filled_array(kMatrix, -200)}).status();
  EXPECT_TRUE(fails_with(status, {"custom_call_test.cc:", "too small."}));
  EXPECT_EQ(status.code(), absl::StatusCode::kOutOfRange);
  EXPECT_TRUE(is_identical(value_of(program.run({state, filled_array(kMatrix, 0)}))[0],
                           filled_array(kMatrix, 2)));
}

TEST(CustomCall, OneDerivativeRuleServesBothModesIfItCan) {
  const Array x = random_array(kMatrix, 1);
  CustomOp op = shift();
  EXPECT_TRUE(
      fails_with(capture(grad(summed(shifter(op))), x).status(), {"has no derivative", "`vjp`"}));

  op.jvp = [](const CustomSite&, const Tensors& d) { return Tensors{Tensor(), d[0]}; };
  EXPECT_TRUE(is_close(run_on(cpu(), grad(summed(shifter(op))), x),
                       run_on(cpu(), [](const Tensor& t) { return 2 * (t + 2); }, x)));

  op.jvp = [](const CustomSite&, const Tensors& d) { return Tensors{Tensor(), d[0] + 1}; };
  EXPECT_TRUE(fails_with(capture(grad(summed(shifter(op))), x).status(),
                         {"cannot be transposed", "Register `vjp` too"}));

  op.vjp = [](const CustomSite&, const Tensors& d) { return Tensors{sum(d[1], 0)}; };
  EXPECT_TRUE(fails_with(capture(grad(summed(shifter(op))), x).status(),
                         {"`vjp` gives f32[5] for f32[3,5]"}));
  op.vjp = [](const CustomSite&, const Tensors& d) { return d; };
  EXPECT_TRUE(fails_with(capture(grad(summed(shifter(op))), x).status(),
                         {"gives 2 tensor(s)", "1 operand(s)"}));
}

TEST(CustomCall, ABatchingRuleReplacesTheLoopAndIsChecked) {
  const Array x = random_array(kMatrix, 1);
  CustomOp op = shift();
  EXPECT_THAT(to_text(value_of(capture(vmap(shifter(op)), x))), HasSubstr("scan"));

  op.vmap = [](const CustomSite& call, const std::vector<bool>& is_mapped) {
    EXPECT_THAT(is_mapped, ::testing::ElementsAre(true));
    EXPECT_EQ(call.signature.operands[0].shape, Shape{3});
    return Tensors{zeros({5, 0}, i32), call.operands[0] + 2};
  };
  const Graph mapped = value_of(capture(vmap(shifter(op), {.in_axes = {1}}), x));
  EXPECT_THAT(to_text(mapped), Not(HasSubstr("scan")));
  EXPECT_EQ(mapped.outputs()[0].type.shape, (Shape{5, 3}));

  op.vmap = [](const CustomSite& call, const std::vector<bool>&) {
    return Tensors{zeros({0}, i32), call.operands[0]};
  };
  EXPECT_TRUE(fails_with(capture(vmap(shifter(op)), x).status(),
                         {"under vmap, result 0 must be i32[3,0]"}));

  op.vmap = nullptr;
  op.core_rank = 1;
  EXPECT_TRUE(
      fails_with(capture(vmap(shifter(op)), x).status(), {"must begin with [3], unlike i32[0]"}));
}

TEST(CustomCall, BadRegistrationsAndCallsAreRefused) {
  std::string name;
  shifter(shift(), &name);
  EXPECT_EQ(register_custom_call(name, shift()).code(), absl::StatusCode::kAlreadyExists);
  EXPECT_TRUE(fails_with(register_custom_call("typeless", {}), {"`types` is missing"}));
  EXPECT_TRUE(fails_with(register_custom_call("", shift()), {"name is empty"}));
  const auto status_of = [](const std::string& op, const CustomAttributes& attributes) {
    return capture([&](const Tensor& x) { return custom_call(op, {x}, attributes); }, kMatrix)
        .status();
  };
  EXPECT_TRUE(fails_with(status_of("nowhere", {}), {"custom_call_test.cc:", "no op of that name"}));
  EXPECT_TRUE(fails_with(status_of(name, {{"a b", 1}}), {"letters, digits and underscores"}));
  require_ok(status_of(
      name, {{"axis", 1}, {"body", "text"}, {"sizes", std::vector<int64_t>{1}}, {"on", true}}));

  const std::string text = to_text(value_of(capture(shifter(shift()), kMatrix)));
  for (const char* bad :
       {"\"i32[0] f32[3,-5]", "\"i32[0]  f32[3,5]", "\"i32[x] f32[3,5]", "\"q8[0] f32[3,5]"}) {
    EXPECT_FALSE(parse_text(absl::StrReplaceAll(text, {{"\"i32[0] f32[3,5]", bad}})).ok()) << bad;
  }
}

}  // namespace
}  // namespace plait::test
