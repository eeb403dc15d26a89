#include "plait/tests/parallel/shards.h"

#include <cstring>

#include "plait/graph/core/buffer.h"
#include "plait/graph/core/shape.h"

namespace plait::test {

Array shard_of(const Array& whole, int64_t axis, int rank, int ranks) {
  TensorType type = whole.type();
  type.shape[axis] /= ranks;
  Array part = internal::allocate_host_array(type);
  if (type.num_elements() == 0) return part;
  const int64_t blocks = internal::product(internal::head(type.shape, axis));
  const int64_t bytes = type.num_bytes() / blocks;
  for (int64_t i = 0; i < blocks; ++i) {
    std::memcpy(static_cast<char*>(internal::data_of(part)) + i * bytes,
                static_cast<char*>(internal::data_of(whole)) + (i * ranks + rank) * bytes, bytes);
  }
  return part;
}

Arrays shards_of(Arrays arrays, const std::vector<NamedType>& names, const Axes& axes, int rank,
                 int ranks) {
  for (size_t i = 0; i < arrays.size(); ++i) {
    const auto axis = axes.find(names[i].name);
    if (axis != axes.end()) arrays[i] = shard_of(arrays[i], axis->second, rank, ranks);
  }
  return arrays;
}

}  // namespace plait::test
