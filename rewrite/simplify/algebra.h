// Identities that hold for every value, and that no later transform can notice.
#pragma once

#include <vector>

#include "plait/rewrite/simplify/simplifier.h"

namespace plait::internal {

std::vector<Simplifier::Rule> algebra_rules();

}  // namespace plait::internal
