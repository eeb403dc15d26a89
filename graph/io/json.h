// JSON values that stay strictly valid whatever they are made from.
#pragma once

#include <string>
#include <string_view>

#include "plait/graph/core/type.h"
#include "plait/graph/io/json_value.h"

namespace plait::internal {

// A string, or {"base64": "..."} for bytes that are not UTF-8.
JsonValue json_of_text(std::string_view text);
// A number, or one of the strings "inf", "-inf" and "nan".
JsonValue json_of_real(double value);
// 3, or {"size": "2*n"}
JsonValue json_of_size(int64_t size);
// {"dtype": "f32", "shape": [2, 3]}
JsonObject json_of_type(const TensorType& type);

// Indented and with a line end. `<` is escaped, so the text may go into a web page as it is.
std::string print_json(const JsonValue& value);

}  // namespace plait::internal
