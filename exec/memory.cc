#include "plait/exec/memory.h"

#include <cstdint>
#include <utility>

#include "plait/exec/cuda/backend.h"
#include "plait/graph/core/buffer.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/core/shape.h"

namespace plait {
namespace {

using internal::fail;

class BorrowedHostBuffer final : public internal::Buffer {
 public:
  BorrowedHostBuffer(void* data, std::shared_ptr<void> owner)
      : data_(data), owner_(std::move(owner)) {}

  void* data() const override { return data_; }

 private:
  void* data_;
  std::shared_ptr<void> owner_;
};

// Plait does not order the host after a GPU's stream, so host memory must not be said to follow
// one.
void check_stream(const char* call, const Stream& stream, Device device) {
  if (!stream || stream.device() == (device == reference() ? cpu() : device)) return;
  fail(call, ": the memory is on ", to_string(device), ", but the stream is on ",
       to_string(stream.device()), ".");
}

}  // namespace

absl::StatusOr<Array> wrap_memory(const TensorType& type, Device device, void* data,
                                  std::shared_ptr<void> owner, const Stream& stream) {
  return internal::guarded([&] {
    internal::check_shape(type.shape);
    check_stream("wrap_memory", stream, device);
    if (data == nullptr && type.num_bytes() > 0) fail("wrap_memory: the data pointer is null.");
    if (reinterpret_cast<uintptr_t>(data) % size_of(type.dtype) != 0) {
      fail("wrap_memory: the address of ", to_string(type), " must be a multiple of ",
           size_of(type.dtype), ".");
    }
    if (device.kind == Device::Kind::cuda) {
      return internal::cuda::borrow_memory(type, device.index, data, owner, stream);
    }
    return internal::ArrayAccess::make(
        type, std::make_shared<BorrowedHostBuffer>(data, std::move(owner)));
  });
}

absl::StatusOr<void*> data_pointer(const Array& array, const Stream& stream) {
  return internal::guarded([&] {
    void* data = internal::data_of(array);
    check_stream("data_pointer", stream, array.device());
    if (array.device().kind == Device::Kind::cuda) internal::cuda::lend_memory(array, stream);
    return data;
  });
}

}  // namespace plait
