// What the planner knows of a device. A named one needs no such device, so CI plans for many.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace plait::internal {

// The default is the CPU.
struct Target {
  std::string_view name = "cpu";  // of the card, or of the named one that is most like it
  int architecture = 0;           // 90 for an H100
  int64_t multiprocessors = 0;
  int64_t shared_bytes = 0;  // the most that a block can ask for
  int64_t l2_bytes = 0;
  // For each second, from the data sheet.
  double memory_bytes = 0;
  double half_flops = 0;  // on tensor cores, dense
  double float_flops = 0;

  bool is_gpu() const { return architecture > 0; }
  // Ampere brought bf16, and the tensor cores that generated matmuls and cuDNN's attention use.
  bool is_ampere_or_later() const { return architecture >= 80; }
  // Whether tensor cores multiply doubles at `float_flops`.
  bool has_fast_double_matmuls() const { return architecture == 90; }
};

inline constexpr Target kH100 = {"h100", 90, 132, 227 << 10, 50 << 20, 3350e9, 989e12, 67e12};

std::span<const Target> named_gpus();

// The named card whose balance of arithmetic and memory is most like that of this architecture.
Target gpu_most_like(int architecture);

}  // namespace plait::internal
