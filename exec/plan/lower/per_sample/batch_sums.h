// Finds the sums over a tensor that holds one contraction for each example of a batch, as
// per-sample gradients do.
#pragma once

#include <cstdint>
#include <vector>

#include "plait/exec/plan/ir/def_use.h"
#include "plait/exec/plan/lower/matmul.h"
#include "plait/graph/ir.h"

namespace plait::internal {

// One number for each example, or one for all.
struct ExampleWeight {
  ValueId value = 0;
  Op op = Op::multiply;  // or `divide`, or `where` for a bool that keeps the example or gives zeros

  bool operator==(const ExampleWeight&) const = default;
};

// A part of the tensor: a dot_general, or a scatter_add of whole rows into zeros.
struct BatchTerm {
  const Node* source = nullptr;
  int64_t axis = 0;  // of the batch, in the source's result
  ViewPath path;     // from there to the tensor
  std::vector<ExampleWeight> weights;
  // A product that is read in full, while the scatters beside it are factored.
  bool is_made = false;
};

inline bool is_scatter(const BatchTerm& term) { return term.source->op == Op::scatter_add; }

struct BatchSum {
  enum class Kind : uint8_t {
    squares,  // of each example's elements
    total,    // over the examples
  };

  Kind kind = Kind::total;
  NodeId node = kNoNode;  // that gives the sum
  int64_t size = 0;       // of the batch; at least 2
  std::vector<BatchTerm> terms;
};

std::vector<BatchSum> find_batch_sums(const GraphData& graph);

// The axis of `to` that counts through the same elements as `axis` of `from` does, or -1.
int64_t same_axis(const Shape& from, int64_t axis, const Shape& to);

// As the gradient of an embedding does.
bool scatters_rows_into_zeros(const DefUse& links, const Node& scatter, int64_t batch_axis);

// Under relaxed numerics a rounding may go, unless the user asked for it. So that a sum in f64 is
// not done in f32, a cast from or to f64 stays.
bool is_dispensable_cast(const GraphData& graph, const Node& node);

// The axis that `axis` of its operand becomes in the result of a node of a term's path.
int64_t axis_after(const GraphData& graph, const Node& view, int64_t axis);

}  // namespace plait::internal
