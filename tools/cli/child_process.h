#pragma once

#include <string>
#include <vector>

namespace plait::internal::cli {

// Runs a program from the PATH, with no input and with its output on standard error or nowhere.
// Returns its exit status as a shell would.
int run_child(std::vector<std::string> words, bool is_quiet);

}  // namespace plait::internal::cli
