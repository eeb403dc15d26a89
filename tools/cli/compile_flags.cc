#include "plait/tools/cli/compile_flags.h"

#include <algorithm>
#include <map>

#include "absl/strings/numbers.h"
#include "plait/graph/core/fail.h"

namespace plait::internal::cli {
namespace {

int64_t parse_bytes(const std::string& flag, const std::string& text) {
  constexpr double kMost = 0x1p62;
  const std::map<std::string, double> units = {{"", 1},         {"B", 1},       {"kB", 1e3},
                                               {"MB", 1e6},     {"GB", 1e9},    {"KiB", 0x1p10},
                                               {"MiB", 0x1p20}, {"GiB", 0x1p30}};
  const size_t end = text.find_last_of("0123456789") + 1;
  const auto unit = units.find(text.substr(end));
  double number = 0;
  if (unit == units.end() || !absl::SimpleAtod(text.substr(0, end), &number) ||
      !(number * unit->second >= 1)) {
    fail("--", flag, " is '", text, "', but must be a size such as 1000000, 500MB or 1.5GiB.");
  }
  return static_cast<int64_t>(std::min(number * unit->second, kMost));
}

}  // namespace

Device parse_device(const std::string& flag, const std::string& name) {
  const std::string prefix = "cuda:";
  int index = 0;
  if (name.starts_with(prefix) && absl::SimpleAtoi(name.substr(prefix.size()), &index) &&
      index >= 0) {
    return cuda(index);
  }
  check_choice(flag, name, {"cpu", "cuda", "cuda:0", "reference"});
  if (name == "cuda") return cuda();
  return name == "cpu" ? cpu() : reference();
}

std::vector<Flag> with_compile_flags(std::vector<Flag> flags, const std::string& device_help) {
  flags.push_back({"device", "DEVICE", device_help});
  flags.push_back({.name = "numerics",
                   .help = "exact, the default, rounds every node's result to its type. relaxed "
                           "may keep more precision.",
                   .choices = {"exact", "relaxed"}});
  flags.push_back({"tf32", "", "Lets f32 products and convolutions use TF32 on CUDA."});
  flags.push_back({"no-fuse", "", "Gives each op a kernel of its own."});
  flags.push_back({"memory-budget", "SIZE",
                   "Recomputes values and takes a batch in chunks, so that a run's peak is at "
                   "most this, such as 2GiB."});
  return flags;
}

CompileOptions compile_options(const Arguments& arguments, std::optional<Device> fallback) {
  if (arguments.has("device")) fallback = parse_device("device", arguments.value("device"));
  return {
      .device = fallback ? *fallback : default_device(),
      .numerics = arguments.value("numerics") == "relaxed" ? Numerics::relaxed : Numerics::exact,
      .allow_tf32 = arguments.has("tf32"),
      .fuse = !arguments.has("no-fuse"),
      .memory_budget = arguments.has("memory-budget")
                           ? parse_bytes("memory-budget", arguments.value("memory-budget"))
                           : 0};
}

}  // namespace plait::internal::cli
