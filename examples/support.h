// What the examples' main functions share. They report an error by throwing it.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <utility>

#include "plait/plait.h"

namespace examples {

inline void check(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
}

template <class T>
T check(absl::StatusOr<T> result) {
  check(result.status());
  return *std::move(result);
}

// `bazel run` starts programs in a folder of its own.
inline std::filesystem::path from_users_folder(const std::string& path) {
  const char* folder = std::getenv("BUILD_WORKING_DIRECTORY");
  return std::filesystem::path(folder == nullptr ? "" : folder) / path;
}

// The device that the flag --device names, if it can be used.
inline plait::Device chosen_device(const std::string& name) {
  if (name.empty()) return plait::default_device();
  if (name == "cpu") return plait::cpu();
  if (name != "cuda") throw std::runtime_error("--device is " + name + ", not cpu or cuda.");
  check(plait::check_device(plait::cuda(0)));
  return plait::cuda(0);
}

}  // namespace examples
