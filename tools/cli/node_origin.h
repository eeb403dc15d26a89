// Where a node came from, for `inspect --node`.
#pragma once

#include <string>

#include "plait/debug/checks/place.h"
#include "plait/graph/io/json.h"

namespace plait::internal::cli {

// Reads "7", "%7", an input's or an output's name, or "7/body/3".
Place find_place(const Graph& graph, const std::string& name);

std::string origin_as_text(const Place& place);
JsonObject origin_as_json(const Place& place);

}  // namespace plait::internal::cli
