#include "plait/exec/cuda/backend.h"
#include "plait/graph/fail.h"

namespace plait::internal::cuda {
namespace {

[[noreturn]] void fail_without_cuda(int index) {
  fail_with(absl::StatusCode::kFailedPrecondition, "cannot use cuda:", index,
            ": Plait was built without CUDA. Use cpu(), or install the CUDA Toolkit and cuDNN and "
            "build without --config=cpu.");
}

}  // namespace

void open_device(int index) { fail_without_cuda(index); }

void wait_for_device(int index) { fail_without_cuda(index); }

Stream make_stream(int index, std::optional<void*> /*handle*/) { fail_without_cuda(index); }

Array copy_to_device(const Array& /*array*/, int index, const Stream& /*stream*/,
                     const std::shared_ptr<Allocator>& /*allocator*/) {
  fail_without_cuda(index);
}

Array borrow_memory(const TensorType& /*type*/, int index, void* /*data*/,
                    const std::shared_ptr<void>& /*owner*/, const Stream& /*stream*/) {
  fail_without_cuda(index);
}

void lend_memory(const Array& array, const Stream& /*stream*/) {
  fail_without_cuda(array.device().index);
}

std::unique_ptr<Executable> make_executable(const Graph& /*graph*/, const CompileOptions& options) {
  fail_without_cuda(options.device.index);
}

}  // namespace plait::internal::cuda
