// A node that cannot be imported for all values of its named sizes often can for fewer: BERT cuts
// a table of 512 positions to the length, so the length is at most 512.
#pragma once

#include <functional>

#include "plait/interop/onnx/import.h"
#include "plait/interop/onnx/model.pb.h"

namespace plait::internal::onnx {

using ImportOnce = std::function<ImportedModel(const ImportOptions&)>;

// Narrows the default bounds where that helps, with a warning, but none that the user gave. An
// error about a named size gets advice.
ImportedModel import_within_bounds(const file::Graph& graph, const ImportOptions& options,
                                   const ImportOnce& import_once);

}  // namespace plait::internal::onnx
