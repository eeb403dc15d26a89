// A parsed graph takes many times the memory of its file. A prescan is one pass over the bytes that
// builds nothing, and fails on a file that is truncated or has too many nodes.
#pragma once

#include <string_view>

#include "plait/graph/io/graph_files.h"

namespace plait::internal {

// Whether a GraphFile message has its field `complete`.
bool says_it_is_complete(std::string_view bytes);

// Also checks the nesting, and what the names in provenance come to.
void prescan_binary_form(std::string_view bytes);

// For the text form, JSON and pbtxt. It leaves a small file to the parser, which says more.
void prescan_text(std::string_view text, Form form);

}  // namespace plait::internal
