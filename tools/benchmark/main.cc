// Times the workloads in Plait, and prints a line of JSON for each. compare.py runs this beside the
// peers.
#include <iostream>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "plait/exec/report.h"
#include "plait/graph/core/fail.h"
#include "plait/tools/benchmark/measure.h"
#include "plait/tools/benchmark/serve.h"

ABSL_FLAG(std::string, device, "",
          "cpu or cuda; by default cuda where there is a GPU, and always with --plan");
ABSL_FLAG(bool, small, false, "use batches of 2 and one block of GPT-2");
ABSL_FLAG(bool, relaxed, false, "compile with Numerics::relaxed");
ABSL_FLAG(std::vector<std::string>, disable, {}, "optimisations to turn off, such as branches");
ABSL_FLAG(bool, autocast, true, "use the workload's half type; with --noautocast all is f32");
ABSL_FLAG(double, batch_seconds, 0.15, "how long each of the seven timed batches should take");
ABSL_FLAG(bool, profile, false, "also print the time of each step to stderr");
ABSL_FLAG(bool, plan, false, "print the plan and run nothing; needs no GPU");
ABSL_FLAG(bool, source, false, "for --plan: also print the kernels");
ABSL_FLAG(bool, serve, false, "answer compare.py's requests on stdin");
ABSL_FLAG(std::string, data, "", "for --serve: the folder of the inputs; by default random data");
ABSL_FLAG(int, shared_file, -1, "for --serve: the descriptor of a file to put outputs in");

namespace plait::benchmark {
namespace {

Device chosen_device() {
  const std::string name = absl::GetFlag(FLAGS_device);
  if (name.empty()) return absl::GetFlag(FLAGS_plan) ? cuda(0) : default_device();
  if (name != "cpu" && name != "cuda") internal::fail("--device is ", name, ", not cpu or cuda.");
  return name == "cpu" ? cpu() : cuda(0);
}

Trial settings_from_flags() {
  const std::vector<std::string> disabled = absl::GetFlag(FLAGS_disable);
  return {
      .variant = {absl::GetFlag(FLAGS_small), absl::GetFlag(FLAGS_autocast)},
      .options = {.device = chosen_device(),
                  .numerics = absl::GetFlag(FLAGS_relaxed) ? Numerics::relaxed : Numerics::exact,
                  .disable = {disabled.begin(), disabled.end()}},
      .batch_seconds = absl::GetFlag(FLAGS_batch_seconds)};
}

void report(const Trial& trial) {
  if (absl::GetFlag(FLAGS_plan)) {
    std::cout << internal::plan_report(trial.capture(), trial.options,
                                       {.source = absl::GetFlag(FLAGS_source)});
    return;
  }
  std::cout << time_calls(trial) << '\n' << std::flush;
  if (absl::GetFlag(FLAGS_profile)) std::cerr << profile(trial);
}

// Goes on after a workload that fails, and returns whether none did.
bool run(const std::vector<std::string>& names) {
  Trial trial = settings_from_flags();
  if (absl::GetFlag(FLAGS_serve)) {
    trial.data = absl::GetFlag(FLAGS_data);
    serve(trial, absl::GetFlag(FLAGS_shared_file));
    return true;
  }
  std::vector<Workload> chosen = names.empty() ? workloads() : std::vector<Workload>();
  for (const std::string& name : names) chosen.push_back(find_workload(name));
  bool all_ran = true;
  for (const Workload& workload : chosen) {
    trial.workload = workload;
    const absl::Status status = internal::guarded([&] { report(trial); });
    if (!status.ok()) std::cerr << workload.name << ": " << status.message() << '\n';
    all_ran = all_ran && status.ok();
  }
  return all_ran;
}

}  // namespace
}  // namespace plait::benchmark

int main(int argc, char** argv) {
  absl::SetProgramUsageMessage("[FLAGS] [WORKLOAD...]: times the workloads, by default all.");
  const std::vector<char*> arguments = absl::ParseCommandLine(argc, argv);
  const absl::StatusOr<bool> all_ran = plait::internal::guarded(
      [&] { return plait::benchmark::run({arguments.begin() + 1, arguments.end()}); });
  if (!all_ran.ok()) std::cerr << "benchmark: " << all_ran.status().message() << '\n';
  return all_ran.value_or(false) ? 0 : 1;
}
