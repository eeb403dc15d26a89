#include "plait/tests/budget/helpers.h"

#include <algorithm>
#include <cmath>
#include <string_view>

#include "plait/exec/report.h"
#include "plait/graph/core/fail.h"

namespace plait::test {

Arrays square_weights(int count, int64_t width) {
  const double limit = std::sqrt(3.0 / static_cast<double>(width));
  Arrays weights;
  for (int i = 0; i < count; ++i)
    weights.push_back(random_array({f32, {width, width}}, 100 + i, -limit, limit));
  return weights;
}

Tensor tanh_layers(const std::vector<Tensor>& weights, Tensor x) {
  for (const Tensor& w : weights) x = tanh(matmul(x, w));
  return x;
}

int64_t peak_of(const Graph& graph, const CompileOptions& options) {
  return internal::planned_memory(graph, options).peak();
}

std::string report_of(const Graph& graph, const CompileOptions& options) {
  return internal::plan_report(graph, options);
}

int64_t least_budget(const Graph& graph, CompileOptions options) {
  constexpr std::string_view kLead = "needs at least ";
  options.memory_budget = 1;
  const absl::Status status = internal::guarded([&] { return peak_of(graph, options); }).status();
  EXPECT_EQ(status.code(), absl::StatusCode::kResourceExhausted) << status;
  const std::string message(status.message());
  return std::stoll(message.substr(message.find(kLead) + kLead.size()));
}

CompileOptions with_share(double share, const Graph& graph, CompileOptions options) {
  const internal::PlannedMemory usual = internal::planned_memory(graph, options);
  options.memory_budget =
      usual.peak() - static_cast<int64_t>((1 - share) * static_cast<double>(usual.arena));
  return options;
}

void BudgetTest::expect_same_within_budget(const Case& given, const CompileOptions& options,
                                           const Closeness& closeness) {
  CompileOptions unlimited = options;
  unlimited.memory_budget = 0;
  EXPECT_LE(peak_of(given.graph, options), options.memory_budget);
  EXPECT_TRUE(is_close(test::run_graph(given.graph, given.inputs, options),
                       test::run_graph(given.graph, given.inputs, unlimited), closeness))
      << "with a budget of " << options.memory_budget;
}

void BudgetTest::expect_same_in_chunks(const Case& given, const Closeness& closeness) {
  CompileOptions options = with_share(0.5, given.graph, only_chunking());
  const int64_t most = options.memory_budget;
  const int64_t least = least_budget(given.graph, options);
  ASSERT_LE(least, most);
  for (const int64_t budget : {most, least + (most - least) / 4, least}) {
    options.memory_budget = budget;
    EXPECT_THAT(report_of(given.graph, options), testing::HasSubstr("with chunks of"));
    expect_same_within_budget(given, options, closeness);
  }
}

}  // namespace plait::test
