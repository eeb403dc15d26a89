// The host's memory may run out at any allocation. The call then says so, and the next one works.
#include <gtest/gtest.h>

#include <filesystem>
#include <map>
#include <string>

#include "plait/plait.h"
#include "plait/tests/embedding/host_allocations.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"

namespace plait::test {
namespace {

bool has_run_out(const absl::Status& status) { return absl::IsResourceExhausted(status); }

template <class Value>
bool has_run_out(const absl::StatusOr<Value>& result) {
  return has_run_out(result.status());
}

// A printer has no status, and says it in its text.
bool has_run_out(const std::string& text) { return text.find("cannot print") != std::string::npos; }

// Refuses the first allocation of `call`, then only its second, and so on until it makes no more.
// `describe` turns a result into a text to compare.
template <class Call, class Describe>
void refuse_each_allocation(const Call& call, const Describe& describe) {
  const std::string expected = describe(call());
  int failures = 0;
  for (int64_t allowed = 0;; ++allowed) {
    refuse_host_allocation_after(allowed);
    const auto result = call();
    const bool was_refused = stop_refusing_host_allocations();
    if (was_refused && has_run_out(result)) {
      ++failures;
    } else {
      ASSERT_EQ(describe(result), expected) << "with allocation " << allowed << " refused";
    }
    if (!was_refused) break;
  }
  EXPECT_GT(failures, 0);
}

std::string text_of(const absl::StatusOr<Graph>& graph) {
  return graph.ok() ? to_text(*graph) : graph.status().ToString();
}

class HostMemory : public ::testing::Test {
 protected:
  void SetUp() override { std::filesystem::create_directories(folder_); }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  // With a constant, a subgraph and several kinds of attribute.
  absl::StatusOr<Graph> capture_model() const {
    const auto model = [this](const Tensor& x) {
      const auto step = [](const Tensor& carry) { return std::pair(tanh(carry), sum(carry)); };
      return sum(scan(step, matmul(x, constant(weight_)), {.length = 2}).first * 0.5);
    };
    return capture(model, weight_);
  }

  const std::string folder_ = ::testing::TempDir() + "/host_memory";
  const Array weight_ = random_array({f32, {3, 3}}, 1);
  const Graph graph_ = value_of(capture_model());
};

TEST_F(HostMemory, Capture) {
  refuse_each_allocation([&] { return capture_model(); }, text_of);
}

TEST_F(HostMemory, Rewrites) {
  const GraphVmapOptions mapped = {.size = 2, .axes = {{"arg0", 0}}};
  refuse_each_allocation([&] { return grad(graph_); }, text_of);
  refuse_each_allocation([&] { return vmap(graph_, mapped); }, text_of);
  refuse_each_allocation([&] { return autocast(graph_, bf16); }, text_of);
  refuse_each_allocation([&] { return simplify(graph_); }, text_of);
  const auto half = [](const Tensor& x) { return x * 0.5; };
  const auto divided = [](const Tensor& x) { return x / 2; };
  refuse_each_allocation([&] { return replace_pattern(graph_, half, divided, weight_); }, text_of);
}

TEST_F(HostMemory, Diff) {
  const Graph other = value_of(autocast(graph_, bf16));
  const GraphDiff difference = value_of(diff(graph_, other));
  refuse_each_allocation([&] { return diff(graph_, other); },
                         [](const auto& result) { return to_text(value_of(result)); });
  refuse_each_allocation([&] { return to_json(difference); }, std::identity());
  refuse_each_allocation([&] { return to_text(difference); }, std::identity());
}

TEST_F(HostMemory, CompileAndRun) {
  const Arrays inputs = {weight_};
  const auto numbers = [](const absl::StatusOr<Arrays>& outputs) {
    return ::testing::PrintToString(values_of(value_of(outputs)[0]));
  };
  const CompileOptions options = {.device = cpu()};
  refuse_each_allocation(
      [&] { return compile(graph_, options); },
      [&](const auto& program) { return numbers(value_of(program).run(inputs)); });
  const Program program = value_of(compile(graph_, options));
  refuse_each_allocation([&] { return program.run(inputs); }, numbers);
}

TEST_F(HostMemory, Jit) {
  const auto square = [](const Tensor& x) { return x * x; };
  const auto numbers = [](const absl::StatusOr<Array>& result) {
    return ::testing::PrintToString(values_of(value_of(result)));
  };
  // Only the calls are refused memory. `jit` itself has no status to return.
  auto jitted = jit(square, {.device = cpu()});
  refuse_each_allocation([&] { return jitted(weight_); }, numbers);
  refuse_each_allocation([&] { return jitted(weight_); },
                         [&](const auto& result) {
                           jitted = jit(square, {.device = cpu()});
                           return numbers(result);
                         });
}

class HostMemoryInFiles : public HostMemory, public ::testing::WithParamInterface<const char*> {
 protected:
  const std::string path_ = folder_ + "/model." + GetParam();
};
INSTANTIATE_TEST_SUITE_P(Of, HostMemoryInFiles, ::testing::Values("pb", "txt", "json", "pbtxt"),
                         [](const auto& form) { return form.param; });

TEST_P(HostMemoryInFiles, Save) {
  refuse_each_allocation(
      [&] { return save(graph_, path_, {.inline_limit_bytes = 8}); },
      [&](const auto& status) { return status.ToString() + text_of(load(path_)); });
}

TEST_P(HostMemoryInFiles, Load) {
  require_ok(save(graph_, path_, {.inline_limit_bytes = 8}));
  refuse_each_allocation([&] { return load(path_); }, text_of);
}

TEST_F(HostMemory, ArraysInFiles) {
  const std::map<std::string, Array> arrays = {{"weight", weight_}};
  const auto numbers = [](const absl::StatusOr<std::map<std::string, Array>>& loaded) {
    return ::testing::PrintToString(values_of(value_of(loaded).begin()->second));
  };
  for (const char* name : {"/a.safetensors", "/a.npz", "/a.npy"}) {
    const std::string path = folder_ + name;
    refuse_each_allocation(
        [&] { return save_arrays(arrays, path); },
        [&](const auto& status) { return status.ToString() + numbers(load_arrays(path)); });
    refuse_each_allocation([&] { return load_arrays(path); }, numbers);
  }
}

}  // namespace
}  // namespace plait::test
