#include "plait/graph/io/json_value.h"

#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

namespace plait::internal {
namespace {

template <class Scalar>
std::string spelling_of(const Scalar& scalar) {
  return nlohmann::json(scalar).dump();
}

}  // namespace

JsonValue::JsonValue() : scalar_("null") {}
JsonValue::JsonValue(bool value) : scalar_(spelling_of(value)) {}
JsonValue::JsonValue(double value) : scalar_(spelling_of(value)) {}
JsonValue::JsonValue(std::string_view text) : scalar_(spelling_of(text)) {}
JsonValue::JsonValue(const std::string& text) : JsonValue(std::string_view(text)) {}
JsonValue::JsonValue(const char* text) : JsonValue(std::string_view(text)) {}
JsonValue::JsonValue(JsonList items) : kind_(Kind::list), items_(std::move(items)) {}
JsonValue::JsonValue(JsonObject fields) : kind_(Kind::object), fields_(std::move(fields)) {}

std::string JsonValue::on_one_line() const {
  std::string text;
  print(nullptr, false, "", text);
  return text;
}

std::string JsonValue::indented(Layout takes_one_line) const {
  std::string text;
  print(takes_one_line, false, "\n", text);
  return text;
}

// `line_start` is a line end and the indentation, or empty within a line.
void JsonValue::print(Layout takes_one_line, bool in_list, std::string line_start,
                      std::string& out) const {
  if (kind_ == Kind::scalar) {
    out += scalar_;
    return;
  }
  const bool is_list = kind_ == Kind::list;
  const size_t size = is_list ? items_.size() : fields_.size();
  const bool may_break = !line_start.empty() && size > 0;
  if (!may_break || (takes_one_line != nullptr && takes_one_line(*this, in_list))) {
    line_start.clear();
  }
  const std::string inner = line_start.empty() ? "" : line_start + "  ";
  out += is_list ? '[' : '{';
  for (size_t i = 0; i < size; ++i) {
    absl::StrAppend(&out, i == 0 ? "" : ",", inner);
    if (is_list) {
      items_[i].print(takes_one_line, true, inner, out);
    } else {
      const auto& [key, value] = fields_[i];
      absl::StrAppend(&out, spelling_of(key), inner.empty() ? ":" : ": ");
      value.print(takes_one_line, false, inner, out);
    }
  }
  absl::StrAppend(&out, line_start, is_list ? "]" : "}");
}

JsonObject joined(JsonObject first, JsonObject second) {
  first.insert(first.end(), std::move_iterator(second.begin()), std::move_iterator(second.end()));
  return first;
}

}  // namespace plait::internal
