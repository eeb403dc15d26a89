// The body of a CUDA kernel, for each kind of schedule.
#pragma once

#include <array>
#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "plait/exec/codegen/matmul_schedule.h"
#include "plait/exec/codegen/schedule.h"

namespace plait::internal {

// How Hopper's copy engine sees a tensor of halves, from the axis along which they are adjacent. It
// fetches a box at a time, with the swizzle for 128 bytes.
struct TensorMapShape {
  std::array<uint64_t, 3> extents;
  std::array<uint64_t, 2> byte_strides;  // of the last two axes
  std::array<uint32_t, 3> box;
};

struct KernelBody {
  std::string text;
  int64_t blocks = 1;
  int64_t threads = 1;
  int64_t shared_bytes = 0;
  // How many blocks a multiprocessor should have registers for, or 0 to leave that to the compiler.
  int64_t resident_blocks = 0;
  int64_t cluster_blocks = 1;
  std::vector<TensorMapShape> tensor_maps = {};  // in place of its first pointers
};

KernelBody write_row_kernel(const Kernel& kernel, const RowSchedule& schedule);
KernelBody write_transpose_kernel(const Kernel& kernel, const TransposeSchedule& schedule);
KernelBody write_matmul_kernel(const Kernel& kernel, const MatmulSchedule& schedule);

// Indented lines of source.
class Lines {
 public:
  template <class... Pieces>
  void add(const Pieces&... pieces) {
    absl::StrAppend(&text_, std::string(2 * depth_, ' '), pieces..., "\n");
  }
  template <class... Pieces>
  void open(const Pieces&... pieces) {
    add(pieces..., " {");
    ++depth_;
  }
  void close(const char* end = "") {
    --depth_;
    add("}", end);
  }
  // A struct for a template to take its sizes from.
  void add_constants(const char* type,
                     std::initializer_list<std::pair<const char*, int64_t>> constants) {
    open("struct ", type);
    for (const auto& [name, value] : constants) add("enum { ", name, " = ", value, " };");
    close(";");
  }
  const std::string& text() const { return text_; }

 private:
  std::string text_;
  size_t depth_ = 1;
};

}  // namespace plait::internal
