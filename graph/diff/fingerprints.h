// Hashes that suggest which items of two graphs belong together. None depends on names, provenance
// or the order of nodes. They only guide the matching, so a collision cannot hide a difference.
#pragma once

#include <cstddef>
#include <vector>

#include "plait/graph/diff/outline.h"

namespace plait::internal {

using Hashes = std::vector<size_t>;  // by item

struct Fingerprints {
  Hashes label;       // of the item alone: its op, types, attributes and pin
  Hashes nearby;      // of it and its operands, a few steps up
  Hashes upstream;    // of all that it is computed from
  Hashes downstream;  // of all that is computed from it
  Hashes context;     // of both, and of its neighbours' contexts
  Hashes dead_end;    // of its op alone if nothing reads it, and otherwise as `context`
};

// `identities` tell the inputs and outputs apart. An item's counterpart must have the same one.
Fingerprints fingerprints_of(const Outline& outline, const Hashes& identities);

}  // namespace plait::internal
