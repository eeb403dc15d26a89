// What can be told from a module's text. xla_test.py runs the modules.
#include <gmock/gmock.h>

#include "plait/interop/stablehlo/stablehlo.h"
#include "plait/plait.h"
#include "plait/tests/laws/variants.h"
#include "plait/tests/support/status.h"

namespace plait::test {
namespace {

using internal::to_stablehlo;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

template <class Fn, class... Types>
std::string module_of(const Fn& fn, const Types&... types) {
  return value_of(to_stablehlo(value_of(capture(fn, types...))));
}

TEST(StableHlo, EverySampleAndItsDerivativeIsExported) {
  for (const Sample& sample : small_samples()) {
    for (const Sample& form : {sample, per_sample_gradient_of(sample, f16)}) {
      const absl::Status status = to_stablehlo(graph_of(form)).status();
      EXPECT_EQ(status.code(),
                sample.has_custom_call() ? absl::StatusCode::kUnimplemented : absl::StatusCode::kOk)
          << form.name << ": " << status;
    }
  }
}

TEST(StableHlo, KeepsNamesScopesAndLines) {
  using Named = std::map<std::string, Tensor>;
  int line = 0;
  const auto layer = [&](const Named& in) {
    const NameScope scope("block");
    line = __LINE__ + 1;
    return Named{{"scores", softmax(in.at("a\"b"))}};
  };
  const std::string text =
      module_of(layer, std::map<std::string, TensorType>{{"a\"b", {f32, {2, 3}}}});
  EXPECT_THAT(text, ContainsRegex(R"(%0: tensor<2x3xf32> \{plait.name = "[a-z0-9]*\.a\\22b"\})"));
  EXPECT_THAT(text, ContainsRegex(R"(tensor<2x3xf32> \{plait.name = "[a-z.]*scores"\})"));
  EXPECT_THAT(text, HasSubstr(absl::StrCat(R"(loc("block/softmax"(")", __FILE__, "\":", line)));
}

// XLA's CPU gives the same results without these, but other devices do not.
TEST(StableHlo, ProductsAskForFullPrecision) {
  const auto layers = [](const Tensor& x) {
    return conv1d(linear(x, select(x, 0, 0), sum(x, {0, 1})), x);
  };
  const std::string wide = module_of(layers, TensorType{f32, {2, 2, 2}});
  EXPECT_THAT(wide, HasSubstr("precision = [HIGHEST, HIGHEST]"));
  EXPECT_THAT(wide, HasSubstr("[#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]"));
  const std::string half = module_of(layers, TensorType{bf16, {2, 2, 2}});
  EXPECT_THAT(half, ContainsRegex("dot_general[^\n]*xbf16>\\) -> tensor<[0-9x]*f32>"));
  EXPECT_THAT(half, ContainsRegex("convolution[^\n]*xbf16>\\) -> tensor<[0-9x]*f32>"));
}

TEST(StableHlo, IndicesThatAnOpMakesForItselfAreNotChecked) {
  const TensorType image = {f32, {1, 1, 5}};
  EXPECT_THAT(module_of([](const Tensor& x) { return upsample_linear(x, {7}); }, image),
              Not(HasSubstr("index_out_of_range")));
  EXPECT_THAT(module_of([](const Tensor& x) { return take(x, 2, cast(x, i32)); }, image),
              HasSubstr("index_out_of_range"));
}

TEST(StableHlo, ACastThatWasWrittenCannotBeSkipped) {
  const TensorType matrix = {f32, {2, 2}};
  EXPECT_THAT(module_of([](const Tensor& x) { return x - cast(x, bf16); }, matrix),
              ContainsRegex("optimization_barrier[^\n]*xbf16>"));
  EXPECT_THAT(module_of(autocast([](const Tensor& x) { return matmul(x, x); }, bf16), matrix),
              Not(HasSubstr("optimization_barrier")));
}

TEST(StableHlo, KeepsRoles) {
  const Graph graph = value_of(parse_text("graph { input %w: f32[] frozen  output y = %w }"));
  EXPECT_THAT(value_of(to_stablehlo(graph)),
              HasSubstr(R"({plait.name = "w", plait.role = "frozen"})"));
}

TEST(StableHlo, NamedSizesGetTheirValues) {
  const auto scaled = [](const Tensor& x) { return x * x.dim(0); };
  const Graph sized = value_of(capture(scaled, TensorType{f32, {Dim("n")}}));
  EXPECT_EQ(value_of(to_stablehlo(sized, {{"n", 3}})), module_of(scaled, TensorType{f32, {3}}));
  EXPECT_TRUE(fails_with(to_stablehlo(sized).status(), {"no value: n."}));
  EXPECT_TRUE(fails_with(to_stablehlo(sized, {{"n", 3}, {"m", 1}}).status(), {"no size 'm'"}));
}

TEST(StableHlo, ACollectiveOpIsRefusedByName) {
  const auto total = [](const Tensor& x) { return all_reduce(x, 2); };
  EXPECT_TRUE(fails_with(to_stablehlo(value_of(capture(total, TensorType{f32, {2}}))).status(),
                         {"module_test.cc:", "all_reduce", "cannot be exported"}));
}

}  // namespace
}  // namespace plait::test
