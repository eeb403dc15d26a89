#include "plait/exec/overlaps.h"

#include <algorithm>

#include "plait/graph/core/buffer.h"

namespace plait::internal {

void Overlaps::clear() {
  ranges_.clear();
  partners_.clear();
}

void Overlaps::add(const Array& array) {
  // The host and all GPUs share one address space.
  const auto begin = reinterpret_cast<uintptr_t>(data_of(array));
  const auto size = static_cast<uintptr_t>(array.type().num_bytes());
  if (size > 0) ranges_.push_back({begin, begin + size, partners_.size()});
  skip();
}

void Overlaps::find() {
  std::ranges::sort(ranges_, {}, &Range::begin);
  const Range* furthest = nullptr;
  for (const Range& range : ranges_) {
    if (furthest != nullptr && range.begin < furthest->end) {
      partners_[range.number] = furthest->number;
      partners_[furthest->number] = range.number;
    }
    if (furthest == nullptr || range.end > furthest->end) furthest = &range;
  }
}

}  // namespace plait::internal
