// A JSON parser lets the last of two equal keys win, which would hide a slip.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace plait::internal {

struct RepeatedKey {
  std::string key;
  size_t position;  // of its closing quote
};

// The first key that its object has already. `json` must be valid, and may have comments.
std::optional<RepeatedKey> find_repeated_key(std::string_view json);

}  // namespace plait::internal
