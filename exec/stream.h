#pragma once

#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "plait/graph/core/device.h"

namespace plait {
namespace internal {
class StreamState;
struct StreamAccess;
}  // namespace internal

// A queue of work on a device. Runs on different streams may overlap, and each stream reports only
// its own errors. An Array may be used on any of them: Plait makes one wait for another as needed.
// Copies are the same stream. On the CPU, where a run is over when it returns, it does nothing.
class Stream {
 public:
  // No stream in particular: a call that is given this uses its default.
  Stream() = default;

  static absl::StatusOr<Stream> create(Device device);

  // `handle` is a cudaStream_t of the device's primary context, or null for the legacy default
  // stream. It must stay valid until the last copy of the result is gone.
  static absl::StatusOr<Stream> wrap(Device device, void* handle);

  explicit operator bool() const { return state_ != nullptr; }
  Device device() const;
  // The cudaStream_t. Null on the CPU.
  void* handle() const;

 private:
  friend struct internal::StreamAccess;
  explicit Stream(std::shared_ptr<internal::StreamState> state) : state_(std::move(state)) {}

  std::shared_ptr<internal::StreamState> state_;
};

// Waits for the work on `stream`, and reports the errors of its runs.
absl::Status synchronize(const Stream& stream);

}  // namespace plait
