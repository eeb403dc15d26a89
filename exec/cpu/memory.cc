#include "plait/exec/cpu/memory.h"

#include <sys/mman.h>

#include <utility>

#include "plait/exec/allocation.h"

namespace plait::internal {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
// The allocator itself reuses smaller blocks.
constexpr size_t kLeastPooledBytes = size_t{64} << 10;
// A loop that feeds outputs back holds two at a time.
constexpr size_t kMostIdle = 2;

class AllocatorsBuffer final : public Buffer {
 public:
  AllocatorsBuffer(size_t size, const char* what, std::shared_ptr<Allocator> allocator)
      : allocator_(std::move(allocator)),
        size_(size),
        data_(allocate_from(*allocator_, cpu(), size)) {
    if (data_ == nullptr) fail_to_allocate(cpu(), size, what);
  }
  ~AllocatorsBuffer() override { allocator_->deallocate(cpu(), data_, size_); }

  void* data() const override { return data_; }

 private:
  std::shared_ptr<Allocator> allocator_;
  size_t size_;
  void* data_;
};

}  // namespace

std::shared_ptr<Buffer> allocate_working_buffer(size_t size, const char* what,
                                                const std::shared_ptr<Allocator>& allocator) {
  if (allocator != nullptr && size > 0) {
    return std::make_shared<AllocatorsBuffer>(size, what, allocator);
  }
  std::shared_ptr<Buffer> buffer = allocate_host_buffer(size);
#ifdef MADV_HUGEPAGE
  void* start = buffer->data();
  if (std::align(kHugePage, kHugePage, start, size) != nullptr) {
    madvise(start, size / kHugePage * kHugePage, MADV_HUGEPAGE);  // A refusal costs only speed.
  }
#endif
  return buffer;
}

class HostOutputPool::Loan final : public Buffer {
 public:
  Loan(std::shared_ptr<Buffer> memory, std::weak_ptr<HostOutputPool> lender)
      : memory_(std::move(memory)), lender_(std::move(lender)) {}
  ~Loan() override {
    const std::shared_ptr<HostOutputPool> pool = lender_.lock();
    if (pool == nullptr) return;
    const std::scoped_lock lock(pool->mutex_);
    if (pool->idle_.size() < kMostIdle) pool->idle_.push_back(std::move(memory_));
  }

  void* data() const override { return memory_->data(); }

 private:
  std::shared_ptr<Buffer> memory_;
  std::weak_ptr<HostOutputPool> lender_;
};

HostOutputPool::HostOutputPool(TensorType type, std::shared_ptr<Allocator> allocator)
    : type_(std::move(type)), allocator_(std::move(allocator)) {
  idle_.reserve(kMostIdle);  // So that the end of a loan cannot throw.
}

Array HostOutputPool::make_array() {
  const size_t size = type_.num_bytes();
  if (size < kLeastPooledBytes && allocator_ == nullptr) return allocate_host_array(type_);
  std::shared_ptr<Buffer> memory;
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    memory = std::move(idle_.back());
    idle_.pop_back();
  }
  if (memory == nullptr) memory = allocate_working_buffer(size, "an output", allocator_);
  return ArrayAccess::make(type_, std::make_shared<Loan>(std::move(memory), weak_from_this()));
}

}  // namespace plait::internal
