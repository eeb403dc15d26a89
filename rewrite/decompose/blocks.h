// For decompositions that work along the last axis, block by block.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "plait/graph/core/shape.h"
#include "plait/trace/ops/shape.h"

namespace plait::internal::decompositions {

inline Tensor padded_along_last(const Tensor& x, int64_t before, int64_t after, Scalar filler) {
  if (before == 0 && after == 0) return x;
  std::vector<std::pair<int64_t, int64_t>> widths(x.rank());
  widths.back() = {before, after};
  return pad(x, widths, filler);
}

// [..., size] to [..., blocks, block], with `filler` at the end of the last block.
inline Tensor in_blocks(const Tensor& x, int64_t block, Scalar filler) {
  const int64_t blocks = ceil_div(x.size(-1), block);
  return reshape(padded_along_last(x, 0, blocks * block - x.size(-1), filler),
                 joined(head(x.shape(), x.rank() - 1), {blocks, block}));
}

}  // namespace plait::internal::decompositions
