// Adds up the cotangents of one value.
#pragma once

#include <map>
#include <vector>

#include "plait/graph/ir.h"
#include "plait/rewrite/autodiff/rules/vjp_rules.h"

namespace plait::internal {

// The cotangent that comes from a slice or a gather is mostly zeros. A loop may read a value in
// thousands of those, so they are written out together, once they hold as much as the value does.
class CotangentSum {
 public:
  void add(const Tensor& term);
  // In place of the rule of a slice or a gather whose first operand is the value.
  void add_sparse(const VjpSite& site);

  const Cotangent& total();

  // By axis.
  struct Range {
    int64_t start = 0;
    int64_t count = 0;
    int64_t step = 1;

    auto operator<=>(const Range&) const = default;
  };
  using Box = std::vector<Range>;

 private:
  struct Gathered {
    Tensors indices;
    Tensors updates;
    const Node* node = nullptr;
    NodeId id = kNoNode;
  };

  void write_out();

  Cotangent total_;
  Tensor primal_;
  int64_t pending_elements_ = 0;
  std::map<Box, Tensor> slices_;
  const Node* last_slice_ = nullptr;
  NodeId last_slice_id_ = kNoNode;
  std::map<Ints, Gathered> gathers_;  // by what those of one scatter_add must have in common
};

}  // namespace plait::internal
