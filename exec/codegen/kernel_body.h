// The body of a CUDA kernel, for each kind of schedule.
#pragma once

#include <string>

#include "absl/strings/str_cat.h"
#include "plait/exec/codegen/matmul_schedule.h"
#include "plait/exec/codegen/schedule.h"

namespace plait::internal {

struct KernelBody {
  std::string text;
  int64_t blocks = 1;
  int64_t threads = 1;
  int64_t shared_bytes = 0;
  // How many blocks a multiprocessor should have registers for, or 0 to leave that to the compiler.
  int64_t resident_blocks = 0;
  int64_t cluster_blocks = 1;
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
  const std::string& text() const { return text_; }

 private:
  std::string text_;
  size_t depth_ = 1;
};

}  // namespace plait::internal
