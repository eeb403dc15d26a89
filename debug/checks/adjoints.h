// Graphs that weigh values by how much an objective depends on them.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "plait/rewrite/autodiff/derived_graph.h"

namespace plait::internal {

// Ends `trace`, and gives a graph with its inputs. `measure` makes that graph's outputs from the
// `watched` tensors and the derivatives by each of them of the scalar `objective`. One that does
// not depend on an input in `wrt` has none.
Graph adjoint_graph(Trace& trace, const Tensor& objective, const Tensors& watched,
                    const std::vector<size_t>& wrt,
                    const std::function<Tensors(const Tensors&, const SparseTensors&)>& measure);

// Gives independent random tensors with mean 0 and variance 1, from a new input for a key.
class RandomDirections {
 public:
  RandomDirections(Trace& trace, size_t count);

  Tensor next_like(const Tensor& tensor);

 private:
  Tensor keys_;
  int64_t used_ = 0;
};

// Adds inputs of these types, under names that no further input will want.
Tensors add_numbered_inputs(Trace& trace, const std::vector<NamedType>& types);

// With zeros for infinities and NaNs.
Tensor finite_part(const Tensor& tensor);

}  // namespace plait::internal
