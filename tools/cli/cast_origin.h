// Which rule put a cast into a graph.
#pragma once

#include <string>

#include "plait/graph/diff/outline.h"

namespace plait::internal::cli {

struct CastOrigin {
  // "user", "promotion", "autocast", "derivative rule", "decomposition" or "rewrite rule".
  std::string rule;
  std::string explanation;
  // For promotion and autocast, the op that the cast is for, and for autocast its default class.
  std::string reader = {};
  std::string cast_class = {};
};

CastOrigin explain_cast(const Outline& outline, ItemId cast);

}  // namespace plait::internal::cli
