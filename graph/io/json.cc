#include "plait/graph/io/json.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "plait/graph/element.h"
#include "plait/graph/io/scanner.h"

namespace plait::internal {
namespace {

// Whether there is a list of objects anywhere inside.
bool holds_records(const OrderedJson& value) {
  if (!value.is_structured()) return false;
  return std::ranges::any_of(value, [&](const OrderedJson& item) {
    return (value.is_array() && item.is_object()) || holds_records(item);
  });
}

// A record of a list takes one line, which suits grep and diff, unless it holds a graph.
bool takes_one_line(const OrderedJson& value, bool in_list) {
  if (!value.is_structured() || value.empty()) return true;
  if (value.is_array()) return !holds_records(value);
  if (!in_list) return std::ranges::none_of(value, &OrderedJson::is_structured);
  return !value.contains("attributes") || !holds_records(value["attributes"]);
}

void print(const OrderedJson& value, bool in_list, const std::string& indent, std::string& out) {
  if (takes_one_line(value, in_list)) {
    out += value.dump();
    return;
  }
  const std::string inner = indent + "  ";
  out += value.is_array() ? '[' : '{';
  for (auto item = value.begin(); item != value.end(); ++item) {
    absl::StrAppend(&out, item == value.begin() ? "\n" : ",\n", inner);
    if (value.is_object()) absl::StrAppend(&out, OrderedJson(item.key()).dump(), ": ");
    print(*item, value.is_array(), inner, out);
  }
  absl::StrAppend(&out, "\n", indent, value.is_array() ? "]" : "}");
}

}  // namespace

OrderedJson json_of_text(std::string_view text) {
  if (is_utf8(text)) return text;
  return {{"base64", absl::Base64Escape({text.data(), text.size()})}};
}

OrderedJson json_of_real(double value) {
  if (std::isfinite(value)) return value;
  return format_scalar(value);
}

OrderedJson json_of_type(const TensorType& type) {
  return {{"dtype", to_string(type.dtype)}, {"shape", type.shape}};
}

std::string print_json(const OrderedJson& value) {
  std::string text;
  print(value, false, "", text);
  return absl::StrReplaceAll(text, {{"<", "\\u003c"}}) + "\n";
}

}  // namespace plait::internal
