// Records split nodes for some examples of a batch.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>

#include "plait/rewrite/chunking/batch_flow.h"
#include "plait/trace/trace.h"

namespace plait::internal {

// Chunk number `index` of `count` chunks of `size` examples, which start at example `first`.
struct Chunk {
  int64_t first = 0;
  int64_t size = 0;
  int64_t count = 1;
  std::optional<Tensor> index = std::nullopt;  // an i64 scalar, if there are several
};

// With the cut axis as three: what lies outside the examples, the `examples`, and what lies inside.
Shape with_examples_apart(Shape shape, Cut cut, int64_t examples);

class ChunkRecorder {
 public:
  // `whole` gives the values that exist in full.
  ChunkRecorder(const FlowLinks& links, const BatchFlow& flow, Chunk chunk,
                std::function<Tensor(ValueId)> whole);

  // After the split nodes whose results it takes as they are made.
  void record_node(NodeId id);

  // What the chunk has of a recorded node's result. A term is of a type that is fit for sums.
  Tensor& operator[](ValueId value) { return own_[value]; }

 private:
  Shape local_shape(Shape shape, Cut cut) const;
  Tensor whole(ValueId value, int depth = 0) const;
  Tensor part(ValueId value, Cut cut) const;
  Tensor take(const Tensor& x, Cut cut) const;
  Tensors append(const Node& node, const Split& split, const Tensors& operands) const;
  Tensors record_split_scan(NodeId id, const Tensors& operands) const;

  const FlowLinks& links_;
  const GraphData& graph_;
  const BatchFlow& flow_;
  Chunk chunk_;
  std::function<Tensor(ValueId)> whole_;
  bool stores_terms_;  // in the body of the loop over chunks
  std::map<ValueId, Tensor> own_;
};

}  // namespace plait::internal
