// Reductions of the elements that share an index. Half types are computed in f32.
#pragma once

#include <cstdint>
#include <optional>

#include "plait/trace/tensor.h"

namespace plait {

enum class Combiner : uint8_t { sum, mean, prod, max, min };

struct ScatterReduceOptions {
  // Whether an element of `x` takes part where it gets updates. It always stays where it gets none.
  bool include_self = true;
};

// As scatter_add, with another way to combine. `indices` and `updates` broadcast to the shape of
// `x` along the other axes. Ties share the gradient of max and min, in which NaN wins. A mean of
// integers rounds down.
Tensor scatter_reduce(const TensorArg& x, int64_t axis, const Tensor& indices,
                      const Tensor& updates, Combiner combiner,
                      const ScatterReduceOptions& options = {});

struct EmbeddingBagOptions {
  Combiner combiner = Combiner::mean;  // sum, mean or max
  // One for each id, by which its row is multiplied. Only for a sum.
  std::optional<Tensor> weights = std::nullopt;
  // An id that is left out of its bag. A negative one counts from the end.
  std::optional<int64_t> padding_id = std::nullopt;
};

// table [rows, width], ids [count] and offsets [bags] give [bags, width]. A bag has the ids from
// its offset up to the next one, and gives zeros if it is empty. Offsets that do not ascend from 0
// to at most `count` are an error of the run. In a max, the first of equal elements gets the
// gradient, and a NaN wins only in a bag's first row.
Tensor embedding_bag(const TensorArg& table, const Tensor& ids, const Tensor& offsets,
                     const EmbeddingBagOptions& options = {});

}  // namespace plait
