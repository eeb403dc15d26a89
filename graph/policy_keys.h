// Which of a policy's overrides holds for a node.
#pragma once

#include <string>

#include "plait/graph/autocast_policy.h"
#include "plait/graph/ir.h"

namespace plait::internal {

struct PolicyKey {
  std::string place;  // empty for the whole graph
  std::string op;     // or "*"

  // Fails on an unknown op.
  static PolicyKey parse(const std::string& key);
  std::string text() const { return place.empty() ? op : place + ":" + op; }
};

// "model.cc:42", without folders, so that a policy holds in another checkout. Empty if unknown.
std::string line_place(const Provenance& provenance);

CastClass cast_class_under(const AutocastPolicy& policy, const OpInfo& op,
                           const Provenance& provenance);

}  // namespace plait::internal
