#pragma once

#include <string>

namespace plait::internal {

// The lines that only one text has, each as "-12: ..." or "+12: ..." with its number in that text.
std::string line_diff(const std::string& before, const std::string& after);

}  // namespace plait::internal
