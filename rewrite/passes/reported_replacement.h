// What users' node passes and patterns tell of their work.
#pragma once

#include <string>

#include "plait/rewrite/passes/node_replacement.h"

namespace plait::internal {

// `replace_nodes`, which adds its matches and warnings to the report of the running pass.
Graph replace_and_report(const Graph& graph, const std::string& pass,
                         const std::function<NodeReplacer(const Graph&)>& replacer_for);

}  // namespace plait::internal
