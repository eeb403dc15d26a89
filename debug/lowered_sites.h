// The nodes that autocast lowers, in the groups that a policy can tell apart.
#pragma once

#include <vector>

#include "plait/graph/policy_keys.h"

namespace plait::internal {

struct LoweredSite {
  PolicyKey key;
  Op op;
  Provenance provenance;  // of one of its nodes
};

struct LoweredSites {
  std::vector<LoweredSite> sites;
  // The graph, in which a node's line is one more than the site that makes it a half, or else 0.
  // Rewrites hand lines on, so a backward node is traced to its site in the same way.
  Graph marked;
};

// `lowered` is a result of autocast under the default policy.
LoweredSites find_lowered_sites(const Graph& lowered);

// A short policy that gives each site its class.
AutocastPolicy policy_for(const std::vector<LoweredSite>& sites,
                          const std::vector<CastClass>& classes);

}  // namespace plait::internal
