// One rank's part of whole arrays.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "plait/graph/graph.h"
#include "plait/tests/support/arrays.h"

namespace plait::test {

using Axes = std::map<std::string, int64_t>;  // by exact name

Array shard_of(const Array& whole, int64_t axis, int rank, int ranks);
// `arrays` have the `names`. Those without an axis stay whole.
Arrays shards_of(Arrays arrays, const std::vector<NamedType>& names, const Axes& axes, int rank,
                 int ranks);

}  // namespace plait::test
