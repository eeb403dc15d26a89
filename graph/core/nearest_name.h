// Suggestions for a mistyped name.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace plait::internal {

// The name that `given` is most likely a slip for, unless all of them are far from it.
std::optional<std::string> nearest_name(std::string_view given,
                                        const std::vector<std::string>& names);

// " Did you mean 'name'?", to follow a sentence. Empty if no name is near.
std::string did_you_mean(std::string_view given, const std::vector<std::string>& names);

// `names` and the trees that hold them: "params.conv.w" adds "params" and "params.conv".
std::vector<std::string> with_tree_names(const std::vector<std::string>& names);

}  // namespace plait::internal
