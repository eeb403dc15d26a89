// Working memory that a thread keeps from one step to the next.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

namespace plait::internal {

inline constexpr int kCacheLine = 64;

class Scratch {
 public:
  // Aligned to a cache line, and valid until the next call.
  template <class T>
  T* reserve(size_t count) {
    const size_t lines = count * sizeof(T) / kCacheLine + 1;
    if (lines_.size() < lines) lines_.resize(lines);
    return reinterpret_cast<T*>(lines_.data());
  }

 private:
  struct alignas(kCacheLine) Line {
    std::array<std::byte, kCacheLine> bytes;
  };
  std::vector<Line> lines_;
};

}  // namespace plait::internal
