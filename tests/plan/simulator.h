// Runs a plan for CUDA without a GPU. The reference stands in for cuDNN and for a product's bias.
#pragma once

#include <cstdint>
#include <optional>

#include "plait/exec/plan/ir/routine.h"
#include "plait/tests/support/arrays.h"

namespace plait::test {

// With `order_seed`, the steps run in a random order that respects `find_dependencies`. Memory
// starts as NaN. Leaves `inputs` whole, and throws if a step writes to one that is not donated.
Arrays simulate(const internal::Plan& plan, const Arrays& inputs,
                std::optional<uint64_t> order_seed = std::nullopt);

// The same in the plan's order, but the kernels run from their CUDA source.
Arrays emulate(const internal::Plan& plan, const Arrays& inputs);

}  // namespace plait::test
