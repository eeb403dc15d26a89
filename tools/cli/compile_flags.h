// The flags that stand for CompileOptions.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "plait/exec/options.h"
#include "plait/tools/cli/command.h"

namespace plait::internal::cli {

inline constexpr const char* kDeviceToRunOn =
    "cpu, cuda, cuda:N or reference. By default cuda if there is a GPU.";

Device parse_device(const std::string& flag, const std::string& name);

// `flags`, and then --device with the help `device_help`, and the other options.
std::vector<Flag> with_compile_flags(std::vector<Flag> flags, const std::string& device_help);

// Without --device or a `fallback`, the device is default_device().
CompileOptions compile_options(const Arguments& arguments, std::optional<Device> fallback);

}  // namespace plait::internal::cli
