#include "plait/exec/cuda/backend.h"
#include "plait/exec/parallel/nccl.h"
#include "plait/graph/core/fail.h"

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

std::unique_ptr<Executable> make_executable(const Graph& /*graph*/, const CompileOptions& options,
                                            SharedMemory* /*shared*/) {
  fail_without_cuda(options.device.index);
}

int count_devices() { return 0; }

void wait_for_default_stream(int device) { fail_without_cuda(device); }

std::string make_nccl_id() { fail_without_cuda(0); }

std::shared_ptr<Transport> make_nccl_transport(const NcclJoin& join) {
  fail_without_cuda(join.device);
}

}  // namespace plait::internal::cuda
