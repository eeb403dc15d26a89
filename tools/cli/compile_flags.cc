#include "plait/tools/cli/compile_flags.h"

#include "absl/strings/numbers.h"

namespace plait::internal::cli {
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
  return flags;
}

CompileOptions compile_options(const Arguments& arguments, std::optional<Device> fallback) {
  if (arguments.has("device")) fallback = parse_device("device", arguments.value("device"));
  return {
      .device = fallback ? *fallback : default_device(),
      .numerics = arguments.value("numerics") == "relaxed" ? Numerics::relaxed : Numerics::exact,
      .allow_tf32 = arguments.has("tf32"),
      .fuse = !arguments.has("no-fuse")};
}

}  // namespace plait::internal::cli
