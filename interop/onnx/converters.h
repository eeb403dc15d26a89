// The table of the standard ops that can be imported.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "plait/interop/onnx/operation.h"

namespace plait::internal::onnx {

// The converters know each change to their ops up to this one.
inline constexpr int64_t kNewestOpset = 29;

struct Converter {
  std::string_view op;
  int64_t first_opset;
  Results (*convert)(Operation&);
};

using Converters = std::vector<Converter>;

// One for each file in ops/.
Converters activation_converters();
Converters arithmetic_converters();
Converters attention_converters();
Converters control_converters();
Converters creation_converters();
Converters fourier_converters();
Converters indexing_converters();
Converters normalization_converters();
Converters product_converters();
Converters recurrent_converters();
Converters reduction_converters();
Converters resize_converters();
Converters sampling_converters();
Converters sequence_converters();
Converters shape_converters();
Converters window_converters();

// Sorted by op.
const Converters& all_converters();
// Null if there is none.
const Converter* find_converter(std::string_view op);

}  // namespace plait::internal::onnx
