// Checks of arguments that the optimisers and the loss scaler share.
#pragma once

#include <algorithm>
#include <map>
#include <source_location>
#include <string>

#include "plait/rewrite/training/optimizers.h"
#include "plait/trace/trace.h"

namespace plait::internal {

using StateTypes = std::map<std::string, TensorType>;

// Names the user's call in errors. Unlike a Call, it also works outside a trace.
struct Caller {
  const char* name;
  std::source_location location;

  template <class... Pieces>
  [[noreturn]] void fail(const Pieces&... pieces) const {
    const Provenance provenance = {.file = location.file_name(),
                                   .line = static_cast<int32_t>(location.line())};
    internal::fail(location_prefix(provenance), name, ": ", pieces...);
  }

  void require(bool holds, const char* option, double value, const char* expected) const {
    if (!holds) fail(option, " is ", value, ", but must be ", expected, ".");
  }
};

// Half types lack the range and the precision for updates.
inline DType working_type(DType dtype) { return promote_types(dtype, f32); }

inline void check_state(const Call& call, const TrainingState& state, const StateTypes& expected) {
  constexpr const char* kHint = "\nStart from what initial_state returns.";
  for (const auto& [key, type] : expected) {
    const auto found = state.find(key);
    if (found == state.end()) call.fail("the state lacks \"", key, "\".", kHint);
    if (call.type_of(found->second) != type) {
      call.fail("the state's \"", key, "\" is ", to_string(found->second.type()), ", but must be ",
                to_string(type), ".", kHint);
    }
  }
  for (const auto& [key, tensor] : state) {
    if (!expected.contains(key)) call.fail("the state has an unknown \"", key, "\".", kHint);
  }
}

inline void check_same_paths(const Call& call, const char* first_name, const Leaves<Tensor>& first,
                             const char* second_name, const Leaves<Tensor>& second) {
  const auto [a, b] = std::ranges::mismatch(first.paths, second.paths);
  if (a == first.paths.end() && b == second.paths.end()) return;
  call.fail("the trees differ: ", a == first.paths.end() ? "nothing" : first_name + *a,
            " is paired with ", b == second.paths.end() ? "nothing" : second_name + *b, ".");
}

}  // namespace plait::internal
