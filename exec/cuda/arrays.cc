#include "plait/exec/cuda/arrays.h"

#include <utility>

#include "plait/graph/core/buffer.h"
#include "plait/graph/core/fail.h"

namespace plait::internal::cuda {
namespace {

class DeviceBuffer : public Buffer {
 public:
  DeviceBuffer(Context& context, void* data) : context_(context), data_(data) {}

  virtual Usage& usage() const = 0;

  void* data() const final { return data_; }
  Device device() const final { return plait::cuda(context_.index()); }

  void read(void* host, size_t size) const final {
    const std::shared_ptr<Queue> queue = home();
    if (!usage().contents().is_good()) {
      queue->wait();
      context_.outcomes().report(usage().contents());
    }
    queue->download(host, data_, size);
  }

  void write(const void* host, size_t size) final {
    const std::shared_ptr<Queue> queue = home();
    usage().before_write(*queue);
    queue->upload(data_, host, size);
    usage().contents() = {};
  }

 private:
  std::shared_ptr<Queue> home() const {
    std::shared_ptr<Queue> writer = usage().writer();
    return writer != nullptr ? writer : context_.queue_of({}).shared_from_this();
  }

  Context& context_;
  void* data_;
};

class OwnedBuffer final : public DeviceBuffer {
 public:
  OwnedBuffer(Context& context, DeviceMemory memory, std::weak_ptr<OutputPool> pool)
      : DeviceBuffer(context, memory.get()), memory_(std::move(memory)), pool_(std::move(pool)) {}
  ~OwnedBuffer() override {
    if (const std::shared_ptr<OutputPool> pool = pool_.lock()) pool->take_back(std::move(memory_));
  }

  Usage& usage() const override { return memory_.usage(); }

 private:
  DeviceMemory memory_;
  std::weak_ptr<OutputPool> pool_;
};

class BorrowedBuffer final : public DeviceBuffer {
 public:
  BorrowedBuffer(Context& context, void* data, std::shared_ptr<void> owner, const Stream& stream)
      : DeviceBuffer(context, data), owner_(std::move(owner)) {
    if (!stream) return;
    owners_queue_ = context.queue_of(stream).shared_from_this();
    usage_.before_write(*owners_queue_);
  }
  ~BorrowedBuffer() override {
    if (process_is_exiting()) return;
    if (!hand_back_in_order() && owner_.use_count() > 0) usage_.finish();
  }

  Usage& usage() const override { return usage_; }

 private:
  bool hand_back_in_order() {
    if (owners_queue_ == nullptr) return false;
    // Asked afterwards, since a retired queue is no longer the owner's stream.
    return guarded([&] { usage_.before_write(*owners_queue_); }).ok() &&
           !owners_queue_->is_retired();
  }

  std::shared_ptr<void> owner_;
  std::shared_ptr<Queue> owners_queue_;
  mutable Usage usage_;
};

// A kernel that touched any other address would break the context for the whole process.
void check_is_on_device(const void* address, int index) {
  cudaPointerAttributes attributes = {};
  check(cudaPointerGetAttributes(&attributes, address), "wrap_memory: examining the address");
  if (attributes.type == cudaMemoryTypeManaged) return;
  if (attributes.type != cudaMemoryTypeDevice) {
    fail("wrap_memory: the elements are not in the memory of a GPU. For host memory, give cpu().");
  }
  if (attributes.device != index) {
    fail("wrap_memory: the memory is on cuda:", attributes.device, ", not cuda:", index, ".");
  }
}

}  // namespace

Array make_array(Context& context, const TensorType& type, DeviceMemory memory,
                 std::weak_ptr<OutputPool> pool) {
  return ArrayAccess::make(
      type, std::make_shared<OwnedBuffer>(context, std::move(memory), std::move(pool)));
}

Array borrow_array(Context& context, const TensorType& type, void* data,
                   std::shared_ptr<void> owner, const Stream& stream) {
  if (type.num_bytes() > 0) {
    const DeviceScope scope(context.index());
    check_is_on_device(data, context.index());
    check_is_on_device(static_cast<char*>(data) + type.num_bytes() - 1, context.index());
  }
  return ArrayAccess::make(
      type, std::make_shared<BorrowedBuffer>(context, data, std::move(owner), stream));
}

Usage& usage_of(const Array& array) {
  return static_cast<DeviceBuffer&>(ArrayAccess::buffer(array).origin()).usage();
}

void wait_for(const Array& array) {
  usage_of(array).finish();
  ArrayAccess::buffer(array).read(nullptr, 0);
}

}  // namespace plait::internal::cuda
