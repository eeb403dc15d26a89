#include <algorithm>
#include <cstdint>

#include "plait/exec/philox.h"
#include "plait/exec/reference/evaluation.h"

namespace plait::internal {

Array evaluate_random_bits(const Evaluation& e) {
  const Ints keys = widened<int64_t>(e.operands[0]);
  const int64_t size = e.attributes.integer("size");
  const auto offset = static_cast<uint64_t>(e.attributes.integer("offset"));
  const auto stream = static_cast<uint64_t>(e.attributes.integer("stream"));
  Ints words;
  words.reserve(e.result.num_elements());
  for (size_t key = 0; key < keys.size(); key += 2) {
    for (int64_t first = 0; first < size; first += 4) {
      const auto block = philox(offset + first / 4, stream, static_cast<uint32_t>(keys[key]),
                                static_cast<uint32_t>(keys[key + 1]));
      words.insert(words.end(), block.begin(), block.begin() + std::min<int64_t>(4, size - first));
    }
  }
  return rounded(words, e.result);
}

}  // namespace plait::internal
