#include "plait/graph/io/json.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "plait/graph/core/element.h"
#include "plait/graph/core/sizes.h"
#include "plait/graph/io/scanner.h"

namespace plait::internal {
namespace {

bool is_object(const JsonValue& value) { return value.object() != nullptr; }

// Whether there is a list of objects anywhere inside.
bool holds_records(const JsonValue& value) {
  if (const JsonList* items = value.list()) {
    return std::ranges::any_of(*items, is_object) || std::ranges::any_of(*items, holds_records);
  }
  return is_object(value) && std::ranges::any_of(*value.object(), holds_records, &JsonField::value);
}

// A record of a list takes one line, which suits grep and diff, unless it holds a graph.
bool takes_one_line(const JsonValue& value, bool in_list) {
  if (!is_object(value)) return !holds_records(value);
  return std::ranges::none_of(*value.object(), [&](const JsonField& field) {
    if (in_list) return field.key == "attributes" && holds_records(field.value);
    return is_object(field.value) || field.value.list() != nullptr;
  });
}

}  // namespace

JsonValue json_of_text(std::string_view text) {
  if (is_utf8(text)) return text;
  return JsonObject{{"base64", absl::Base64Escape({text.data(), text.size()})}};
}

JsonValue json_of_real(double value) {
  if (std::isfinite(value)) return value;
  return format_scalar(value);
}

JsonValue json_of_size(int64_t size) {
  return is_named(size) ? JsonValue(JsonObject{{"size", to_string(Dim(size))}}) : JsonValue(size);
}

JsonObject json_of_type(const TensorType& type) {
  return {{"dtype", to_string(type.dtype)}, {"shape", json_list(type.shape, json_of_size)}};
}

std::string print_json(const JsonValue& value) {
  return absl::StrReplaceAll(value.indented(takes_one_line), {{"<", "\\u003c"}}) + "\n";
}

}  // namespace plait::internal
