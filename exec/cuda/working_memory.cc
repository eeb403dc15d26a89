#include "plait/exec/cuda/working_memory.h"

namespace plait::internal::cuda {

void WorkingMemory::make_room(size_t arena_bytes, size_t workspace_bytes) {
  if (arena_bytes <= arena_.size && workspace_bytes <= workspace_.size) return;
  ++moves_;
  grow(arena_, arena_bytes, "a program's intermediate values");
  grow(workspace_, workspace_bytes, "a library's workspace");
}

const std::shared_ptr<OutputPool>& WorkingMemory::pool(size_t output, size_t size) {
  if (output >= pools_.size()) pools_.resize(output + 1);
  std::shared_ptr<OutputPool>& pool = pools_[output];
  if (pool == nullptr || pool->size() < size)
    pool = std::make_shared<OutputPool>(context_, size, allocator_);
  return pool;
}

void WorkingMemory::grow(Part& part, size_t size, const char* what) {
  if (size <= part.size) return;
  if (part.size > 0) usage_.finish();
  part = {};  // The old and the new need not fit together.
  part = {allocate(context_, size, what, allocator_), size};
}

void* WorkingMemory::copy_in(Part& part, size_t size) {
  grow(part, size, "a copy of an input or output");
  return part.memory.get();
}

}  // namespace plait::internal::cuda
