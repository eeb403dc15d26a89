#include "plait/exec/stream.h"

#include <optional>

#include "plait/exec/cuda/backend.h"
#include "plait/exec/executable.h"
#include "plait/graph/core/fail.h"

namespace plait {
namespace {

absl::StatusOr<Stream> make_stream(Device device, std::optional<void*> handle) {
  return internal::guarded([&] {
    if (device.kind == Device::Kind::cuda) return internal::cuda::make_stream(device.index, handle);
    if (handle.value_or(nullptr) != nullptr) {
      internal::fail("Stream::wrap: ", to_string(device), " has no streams. Give cuda(i).");
    }
    return internal::StreamAccess::make(std::make_shared<internal::StreamState>(cpu()));
  });
}

}  // namespace

absl::StatusOr<Stream> Stream::create(Device device) { return make_stream(device, std::nullopt); }

absl::StatusOr<Stream> Stream::wrap(Device device, void* handle) {
  return make_stream(device, handle);
}

Device Stream::device() const { return state_ == nullptr ? cpu() : state_->device(); }

void* Stream::handle() const { return state_ == nullptr ? nullptr : state_->handle(); }

absl::Status synchronize(const Stream& stream) {
  return internal::guarded([&] {
    if (!stream) internal::fail("synchronize: the Stream is empty. Give a stream or a device.");
    internal::StreamAccess::state(stream)->wait();
  });
}

}  // namespace plait
