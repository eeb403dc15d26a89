#include "plait/exec/plan/target.h"

#include <array>

namespace plait::internal {
namespace {

constexpr Target kT4 = {"t4", 75, 40, 64 << 10, 4 << 20, 320e9, 65e12, 8.1e12};
constexpr Target kA100 = {"a100", 80, 108, 163 << 10, 40 << 20, 2039e9, 312e12, 19.5e12};
constexpr Target kL4 = {"l4", 89, 58, 99 << 10, 48 << 20, 300e9, 121e12, 30.3e12};
constexpr Target kB200 = {"b200", 100, 148, 227 << 10, 126 << 20, 8000e9, 2250e12, 75e12};
constexpr std::array kGpus = {kT4, kA100, kL4, kH100, kB200};

}  // namespace

std::span<const Target> named_gpus() { return kGpus; }

Target gpu_most_like(int architecture) {
  if (architecture < 80) return kT4;
  if (architecture == 80) return kA100;
  if (architecture / 10 == 9) return kH100;
  return architecture / 10 == 10 ? kB200 : kL4;  // The others have no stacked memory.
}

}  // namespace plait::internal
