#pragma once

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "plait/graph/cast_class.h"

namespace plait {

// The cast class of each op, as changes to the default. docs/autocast.md lists the default.
struct AutocastPolicy {
  // By op name, as the text form shows it: {{"tanh", CastClass::float32}}. A key may start with a
  // place, which is a scope or a source line, and may then have * for all ops: "block3:linear",
  // "model.cc:42:*". A line wins over a scope, and an inner scope over an outer one.
  std::map<std::string, CastClass> overrides;

  // Also lowers the backward convolutions, which by default keep their traced types.
  static AutocastPolicy lower_backward();

  absl::StatusOr<CastClass> cast_class(const std::string& op) const;

  bool operator==(const AutocastPolicy&) const = default;
};

}  // namespace plait
