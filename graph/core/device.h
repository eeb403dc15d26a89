#pragma once

#include <cstdint>
#include <string>

namespace plait {

// Where data lives and programs run.
struct Device {
  // `reference` is the slow float64 interpreter that the others are tested against. Its data
  // lives on the CPU.
  enum class Kind : uint8_t { cpu, cuda, reference };

  Kind kind = Kind::cpu;
  int index = 0;

  bool operator==(const Device&) const = default;
};

constexpr Device cpu() { return {Device::Kind::cpu, 0}; }
constexpr Device cuda(int index = 0) { return {Device::Kind::cuda, index}; }
constexpr Device reference() { return {Device::Kind::reference, 0}; }

// "cpu", "cuda:0" or "reference".
inline std::string to_string(Device device) {
  if (device.kind == Device::Kind::cuda) return "cuda:" + std::to_string(device.index);
  return device.kind == Device::Kind::cpu ? "cpu" : "reference";
}

}  // namespace plait
