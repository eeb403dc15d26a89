// The ways to turn down a model that may be valid.
#pragma once

#include <cstdint>

#include "plait/graph/core/fail.h"

namespace plait::internal::onnx {

// Plait lacks something.
template <class... Pieces>
[[noreturn]] void refuse(const Pieces&... pieces) {
  fail_with(absl::StatusCode::kUnimplemented, pieces...);
}

template <class... Pieces>
[[noreturn]] void fail_beyond_limit(const Pieces&... pieces) {
  fail_with(absl::StatusCode::kResourceExhausted, pieces...);
}

// Bounds an import's time and memory, which functions, loops and sizes can make far larger than
// the file. A unit is about the work of recording one node.
class Budget {
 public:
  explicit Budget(int64_t nodes_in_file) : left_(kBase + kForEachNode * nodes_in_file) {}

  void spend(int64_t units) {
    if (units > left_) {
      fail_beyond_limit("the model's functions, loops or tables unfold into too large a graph.");
    }
    left_ -= units;
  }

 private:
  static constexpr int64_t kBase = 500'000;
  static constexpr int64_t kForEachNode = 100;

  int64_t left_;
};

}  // namespace plait::internal::onnx
