// The optimisations that `CompileOptions::disable` names.
#pragma once

#include <set>
#include <string>

namespace plait::internal {

struct Optimizations {
  bool per_sample_norms = true;
  bool per_sample_sums = true;
  bool aligned_products = true;
  bool direct_products = true;
  bool product_bias = true;
  bool tiled_products = true;
  bool fewer_stores = true;
  bool sparse_sums = true;
  bool recompute = true;
  bool in_place = true;
  bool outputs_as_scratch = true;
  bool branches = true;
};

// Fails on a name that is none of the above.
Optimizations all_optimizations_but(const std::set<std::string>& disabled);

}  // namespace plait::internal
