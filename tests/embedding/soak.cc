// Runs a training step many times, and prints the memory in use along the way.
//
//   soak cpu|cuda [STEPS] [run] [deterministic] [large]
//
// `run` takes the steps with Program::run instead of run_into.
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <exception>
#include <fstream>
#include <optional>
#include <set>
#include <string>

#include "absl/strings/numbers.h"
#include "plait/tests/embedding/training.h"
#include "plait/tests/support/status.h"

#ifdef PLAIT_TEST_HAS_CUDA
#include <cuda_runtime_api.h>
#endif

namespace plait::test {
namespace {

constexpr int kWarmUpSteps = 10;
constexpr int kSamples = 5;
constexpr Model kLargeModel = {
    .batch = 16, .tokens = 512, .words = 32768, .width = 512, .mixes_tokens = true};

struct Settings {
  Device device;
  int steps = 100'000;
  bool uses_run = false;
  bool deterministic = false;
  Model model;
};

int64_t resident_bytes() {
  int64_t all = 0;
  int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> all >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

size_t heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

// Of all processes on the GPU.
size_t device_bytes([[maybe_unused]] Device device) {
  size_t free = 0;
  size_t total = 0;
#ifdef PLAIT_TEST_HAS_CUDA
  if (device.kind == Device::Kind::cuda) cudaMemGetInfo(&free, &total);
#endif
  return total - free;
}

void soak(const Settings& settings) {
  const Program program = value_of(compile(
      training_step(settings.model),
      donating_state({.device = settings.device, .deterministic = settings.deterministic})));
  StepBuffers buffers(settings.device, settings.model);
  const auto take_step = [&] {
    if (!settings.uses_run) return require_ok(program.run_into(buffers.inputs, buffers.outputs));
    buffers.outputs = value_of(program.run(buffers.inputs));
    std::copy(buffers.outputs.begin(), buffers.outputs.end() - 1, buffers.inputs.begin());
  };
  std::printf("%8s %14s %14s %14s %10s %10s\n", "steps", "resident", "heap", "device", "us/step",
              "loss");
  for (int sample = 0; sample <= kSamples; ++sample) {
    const int steps = sample == 0 ? kWarmUpSteps : settings.steps / kSamples;
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < steps; ++i) take_step();
    const double loss = values_of(buffers.outputs.back())[0];
    const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    std::printf("%8d %14ld %14zu %14zu %10.1f %10.3g\n", sample * steps, resident_bytes(),
                heap_bytes(), device_bytes(settings.device), time.count() / steps, loss);
  }
}

std::optional<Settings> parse(std::set<std::string> words) {
  Settings settings = {.device = words.contains("cuda") ? cuda() : cpu(),
                       .uses_run = words.erase("run") > 0,
                       .deterministic = words.erase("deterministic") > 0,
                       .model = words.erase("large") > 0 ? kLargeModel : Model()};
  if (words.erase("cuda") + words.erase("cpu") != 1 || words.size() > 1) return std::nullopt;
  if (!words.empty() && !absl::SimpleAtoi(*words.begin(), &settings.steps)) return std::nullopt;
  return settings.steps >= kSamples ? std::optional(settings) : std::nullopt;
}

}  // namespace
}  // namespace plait::test

int main(int argc, char** argv) {
  const auto settings = plait::test::parse({argv + 1, argv + argc});
  if (!settings) {
    std::fputs("Usage: soak cpu|cuda [STEPS] [run] [deterministic] [large]\n", stderr);
    return 2;
  }
  try {
    plait::test::soak(*settings);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "soak: %s\n", error.what());
    return 1;
  }
}
