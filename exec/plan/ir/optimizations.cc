#include "plait/exec/plan/ir/optimizations.h"

#include <map>

#include "absl/strings/str_join.h"
#include "plait/graph/core/fail.h"

namespace plait::internal {

Optimizations all_optimizations_but(const std::set<std::string>& disabled) {
  Optimizations on;
  const std::map<std::string, bool*> switches = {{"per_sample_norms", &on.per_sample_norms},
                                                 {"per_sample_sums", &on.per_sample_sums},
                                                 {"aligned_products", &on.aligned_products},
                                                 {"direct_products", &on.direct_products},
                                                 {"product_bias", &on.product_bias},
                                                 {"tiled_products", &on.tiled_products},
                                                 {"fewer_stores", &on.fewer_stores},
                                                 {"sparse_sums", &on.sparse_sums},
                                                 {"in_place", &on.in_place},
                                                 {"outputs_as_scratch", &on.outputs_as_scratch},
                                                 {"recompute", &on.recompute},
                                                 {"branches", &on.branches}};
  for (const std::string& name : disabled) {
    if (!switches.contains(name)) {
      const auto key = [](std::string* out, const auto& entry) { *out += entry.first; };
      fail("compile: disable: there is no optimisation '", name, "'. There are ",
           absl::StrJoin(switches, ", ", key), ".");
    }
    *switches.at(name) = false;
  }
  return on;
}

}  // namespace plait::internal
