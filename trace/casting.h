// Which element type an op runs in: by promotion, and under an autocast scope.
#pragma once

#include <optional>
#include <vector>

#include "plait/graph/core/scalar.h"
#include "plait/graph/ir.h"
#include "plait/trace/scopes.h"

namespace plait::internal {

// An op's data operands.
struct DataOperands {
  std::vector<DType> tensors;
  std::vector<Scalar> numbers;
};

DType promoted_type(const OpInfo& op, const DataOperands& operands, const Attributes& attributes);

// `traced` is the type that the op ran in before, if it is being replayed.
DType autocast_type(const OpInfo& op, const DataOperands& operands, const Attributes& attributes,
                    const AutocastOptions& scope, const Provenance& place,
                    std::optional<DType> traced);

}  // namespace plait::internal
