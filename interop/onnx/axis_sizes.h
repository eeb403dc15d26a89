// From the labels of a model's symbolic axes to sizes. A label is a `dim_param`, which may be any
// text, or "input:axis" where there is none.
#pragma once

#include <map>
#include <set>
#include <string>

#include "plait/interop/onnx/import.h"

namespace plait::internal::onnx {

// `of_constants` has the values that fixed inputs give, by label.
std::map<std::string, Dim> axis_sizes(const std::set<std::string>& labels,
                                      const ImportOptions& options, const DimValues& of_constants);

// The words of `text` that may be names.
std::set<std::string> names_in_text(const std::string& text);

}  // namespace plait::internal::onnx
