// Outputs that take the place of inputs.
#pragma once

#include <map>
#include <string>

#include "plait/exec/plan/ir/plan.h"

namespace plait::internal {

// `CompileOptions::donate` by position: for each output, the input that it replaces.
std::map<size_t, size_t> find_donors(const Graph& graph,
                                     const std::map<std::string, std::string>& donate);

// Makes the steps write these outputs to their donors: directly where nothing reads the old value
// afterwards, and otherwise by a copy at the end. No donor changes before every index is checked,
// and the kernels that change one halt on an error, which may also be that of an earlier run.
void write_into_donors(Routine& routine, const std::map<size_t, size_t>& donors,
                       bool inputs_may_have_failed);

}  // namespace plait::internal
