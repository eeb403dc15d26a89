// The axis that the options of `vmap` or `data_parallel` give to each input and output.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "plait/graph/ir.h"

namespace plait::internal {

using Axis = std::optional<int64_t>;
// A key names one value, or a tree of them.
using AxesByKey = std::map<std::string, Axis>;

// Fails on a key that names nothing. `kind` is "input" or "output".
void check_keys(const char* transform, const std::vector<NamedValue>& values, const AxesByKey& axes,
                const char* kind);

// Each value gets the axis of the longest key that covers it.
std::vector<Axis> axes_by_name(const std::vector<NamedValue>& values, const AxesByKey& axes,
                               Axis otherwise);

// `axis` counted from the start, in the batch of which `example` is one element.
int64_t batch_axis(int64_t axis, const std::string& name, const TensorType& example);

// Axis 0 for every input whose role is `data`.
AxesByKey data_axes(const GraphData& graph);

// One entry for each of `count` arguments.
std::vector<Axis> argument_axes(const std::vector<Axis>& in_axes, size_t count, Axis otherwise);

// `elements` is how many the result has, if `out_axes` may give each its own axis.
AxesByKey result_axes(const std::vector<Axis>& out_axes, std::optional<size_t> elements,
                      Axis otherwise);

}  // namespace plait::internal
