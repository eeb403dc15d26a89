// Times the workloads in Plait, and prints a line of JSON for each. compare.py runs this beside
// PyTorch.
#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <random>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "plait/exec/cuda/backend.h"
#include "plait/exec/plan/plan.h"
#include "plait/exec/program.h"
#include "plait/graph/fail.h"
#include "plait/tools/benchmark/workloads.h"

ABSL_FLAG(std::string, device, "", "cpu or cuda; by default cuda where there is a GPU");
ABSL_FLAG(bool, small, false, "use batches of 2");
ABSL_FLAG(bool, relaxed, false, "compile with Numerics::relaxed");
ABSL_FLAG(std::string, data, "", "a folder with each input's raw bytes; by default random data");
ABSL_FLAG(bool, write_outputs, false, "write the outputs, with autocast and without, to stdout");
ABSL_FLAG(bool, profile, false, "print the time of each CUDA step to stderr");
ABSL_FLAG(bool, plan, false, "print the CUDA plan and run nothing; needs no GPU");

namespace plait::benchmark {
namespace {

using internal::fail;
using internal::throw_if_error;
using internal::value_or_throw;
using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

Device chosen_device() {
  const std::string name = absl::GetFlag(FLAGS_device);
  if (name.empty()) return default_device();
  if (name != "cpu" && name != "cuda") fail("--device is ", name, ", not cpu or cuda.");
  return name == "cpu" ? cpu() : cuda(0);
}

Array read_array(const std::filesystem::path& path, const TensorType& type) {
  std::vector<char> bytes(type.num_bytes());
  std::ifstream file(path, std::ios::binary);
  if (!file.read(bytes.data(), std::ssize(bytes)) || file.peek() != EOF) {
    fail(path.string(), " must hold the ", bytes.size(), " bytes of ", to_string(type), ".");
  }
  return value_or_throw(Array::from_bytes(type, bytes.data(), bytes.size()));
}

// Labels below 10, or floats that are scaled as a weight would be.
Array random_array(const TensorType& type, std::mt19937& random) {
  std::vector<float> values(type.num_elements());
  const int64_t fan_in = type.num_elements() / type.shape[0];
  std::normal_distribution<float> normal(0, 1 / std::sqrt(static_cast<float>(fan_in)));
  for (float& value : values) {
    value = is_float(type.dtype) ? normal(random) : static_cast<float>(random() % 10);
  }
  return value_or_throw(Array::from_values(type, values));
}

std::vector<Array> make_inputs(const Graph& graph, Device device) {
  const std::filesystem::path folder = absl::GetFlag(FLAGS_data);
  std::mt19937 random;
  std::vector<Array> inputs;
  for (const auto& [name, type] : graph.inputs()) {
    const Array host =
        folder.empty() ? random_array(type, random) : read_array(folder / name, type);
    inputs.push_back(value_or_throw(to_device(host, device)));
  }
  return inputs;
}

// Each result is dropped before the next call.
double seconds_per_call(const Program& program, const std::vector<Array>& inputs, int calls) {
  const Clock::time_point start = Clock::now();
  for (int i = 0; i < calls; ++i) throw_if_error(program.run(inputs).status());
  throw_if_error(synchronize(program.device()));
  return seconds_since(start) / calls;
}

// The median of seven batches of back-to-back calls, as in compare.py.
double steady_seconds(const Program& program, const std::vector<Array>& inputs) {
  seconds_per_call(program, inputs, 3);
  const int calls =
      static_cast<int>(std::clamp(0.15 / seconds_per_call(program, inputs, 3), 1.0, 2000.0));
  std::array<double, 7> batches = {};
  for (double& seconds : batches) seconds = seconds_per_call(program, inputs, calls);
  std::ranges::sort(batches);
  return batches[batches.size() / 2];
}

// For each output, a line with its name and sizes and then its bytes. An empty line ends them.
void write_outputs(const Program& program, const std::vector<Array>& inputs) {
  const std::vector<Array> outputs = value_or_throw(program.run(inputs));
  std::vector<char> bytes;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto& [name, type] = program.outputs()[i];
    if (type.dtype != f32) fail("the output ", name, " is ", to_string(type), ", not f32.");
    const int64_t size = type.num_bytes();
    if (size > std::ssize(bytes)) bytes = std::vector<char>(size);
    throw_if_error(outputs[i].copy_to_bytes(bytes.data(), size));
    std::cout << name << ' ' << absl::StrJoin(type.shape, " ") << '\n';
    std::cout.write(bytes.data(), size);
  }
  if (!(std::cout << '\n' << std::flush)) fail("cannot write the outputs.");
}

void print_profile(const Graph& graph, const CompileOptions& options,
                   const std::vector<Array>& inputs) {
  double total = 0;
  for (const auto& [label, microseconds] : internal::cuda::profile_steps(graph, options, inputs)) {
    absl::FPrintF(stderr, "%9.1f us  %s\n", microseconds, label);
    total += microseconds;
  }
  absl::FPrintF(stderr, "%9.1f us  in all\n", total);
}

void measure(const Workload& workload, const CompileOptions& options) {
  const bool small = absl::GetFlag(FLAGS_small);
  const Graph graph = value_or_throw(workload.capture({.small = small}));
  if (absl::GetFlag(FLAGS_plan)) {
    std::cout << to_string(internal::make_plan(
        graph, {.for_cuda = true, .relaxed = options.numerics == Numerics::relaxed}));
    return;
  }
  const std::vector<Array> inputs = make_inputs(graph, options.device);
  {
    const Clock::time_point start = Clock::now();
    const Program program = value_or_throw(compile(graph, options));
    seconds_per_call(program, inputs, 1);
    const double first_seconds = seconds_since(start);
    std::cout << absl::StrFormat(R"({"workload": "%s", "ms": %.5f, "first_s": %.2f})",
                                 workload.name, 1e3 * steady_seconds(program, inputs),
                                 first_seconds)
              << '\n'
              << std::flush;
    if (absl::GetFlag(FLAGS_write_outputs)) write_outputs(program, inputs);
  }
  if (absl::GetFlag(FLAGS_profile)) print_profile(graph, options, inputs);
  if (absl::GetFlag(FLAGS_write_outputs)) {
    const Graph in_f32 = value_or_throw(workload.capture({.small = small, .autocast = false}));
    write_outputs(value_or_throw(compile(in_f32, options)), inputs);
  }
}

void measure_all(const std::vector<std::string>& names) {
  const CompileOptions options = {
      .device = chosen_device(),
      .numerics = absl::GetFlag(FLAGS_relaxed) ? Numerics::relaxed : Numerics::exact};
  if (absl::GetFlag(FLAGS_profile) && options.device == cpu()) fail("--profile needs CUDA.");

  const std::vector<Workload> all = workloads();
  std::vector<Workload> chosen;
  for (const std::string& name : names) {
    const auto found = std::ranges::find(all, name, &Workload::name);
    if (found == all.end()) {
      const auto append_name = [](std::string* out, const Workload& known) { *out += known.name; };
      fail("there is no workload ", name, ". Choose from ", absl::StrJoin(all, ", ", append_name),
           ".");
    }
    chosen.push_back(*found);
  }
  for (const Workload& workload : names.empty() ? all : chosen) measure(workload, options);
}

}  // namespace
}  // namespace plait::benchmark

int main(int argc, char** argv) {
  absl::SetProgramUsageMessage("[FLAGS] [WORKLOAD...]: times the workloads, by default all.");
  const std::vector<char*> arguments = absl::ParseCommandLine(argc, argv);
  const absl::Status status = plait::internal::guarded(
      [&] { plait::benchmark::measure_all({arguments.begin() + 1, arguments.end()}); });
  if (!status.ok()) std::cerr << "benchmark: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
