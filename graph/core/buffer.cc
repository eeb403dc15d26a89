#include "plait/graph/core/buffer.h"

#include <cstring>
#include <new>

#include "plait/graph/core/fail.h"
#include "plait/graph/core/shape.h"

namespace plait::internal {
namespace {

class HeapBuffer final : public Buffer {
 public:
  explicit HeapBuffer(size_t size) : data_(::operator new(size, kAlignment, std::nothrow)) {
    if (data_ == nullptr) {
      fail_with(absl::StatusCode::kResourceExhausted, "out of host memory: cannot allocate ", size,
                " bytes.");
    }
  }
  ~HeapBuffer() override { ::operator delete(data_, kAlignment); }

  void* data() const override { return data_; }

 private:
  static constexpr std::align_val_t kAlignment{64};
  void* data_;
};

class InheritedBuffer final : public Buffer {
 public:
  // It holds the first owner, so that a training loop builds no chain.
  explicit InheritedBuffer(const std::shared_ptr<Buffer>& from) {
    const auto* heir = dynamic_cast<const InheritedBuffer*>(from.get());
    owner_ = heir == nullptr ? from : heir->owner_;
  }

  void* data() const override { return owner_->data(); }
  Device device() const override { return owner_->device(); }
  void read(void* host, size_t size) const override { owner_->read(host, size); }
  void write(const void* host, size_t size) override { owner_->write(host, size); }
  Buffer& origin() override { return *owner_; }

 private:
  std::shared_ptr<Buffer> owner_;
};

}  // namespace

void Buffer::read(void* host, size_t size) const {
  if (size > 0) std::memmove(host, data(), size);
}

void Buffer::write(const void* host, size_t size) {
  if (size > 0) std::memmove(data(), host, size);
}

Buffer& ArrayAccess::buffer(const Array& array) {
  if (array.buffer_ == nullptr) fail("an Array is used after it was moved from.");
  if (is_spent(array)) {
    fail("an Array is used after it was donated to a run. Use the output that took its place.");
  }
  return *array.buffer_;
}

Array ArrayAccess::successor(const Array& array) {
  return {array.type(), std::make_shared<InheritedBuffer>(array.buffer_)};
}

std::shared_ptr<Buffer> allocate_host_buffer(size_t size) {
  return std::make_shared<HeapBuffer>(size);
}

Array allocate_host_array(const TensorType& type) {
  check_shape(type.shape);
  return ArrayAccess::make(type, allocate_host_buffer(type.num_bytes()));
}

Array copy_to_host(const Array& array) {
  Array copy = allocate_host_array(array.type());
  ArrayAccess::buffer(array).read(data_of(copy), array.type().num_bytes());
  return copy;
}

Array on_host(const Array& array) { return array.device() == cpu() ? array : copy_to_host(array); }

bool same_bits(const Array& a, const Array& b) {
  if (a.type() != b.type()) return false;
  const size_t size = a.type().num_bytes();
  return size == 0 || data_of(a) == data_of(b) || std::memcmp(data_of(a), data_of(b), size) == 0;
}

}  // namespace plait::internal
