// JSON to be written. The JSON library's own values allocate while they are freed, and so end the
// process if memory runs out; here it only spells the scalars.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace plait::internal {

class JsonValue;
struct JsonField;
using JsonList = std::vector<JsonValue>;
using JsonObject = std::vector<JsonField>;  // written in this order

// NOLINTBEGIN(google-explicit-constructor): a value is written as what it holds.
class JsonValue {
 public:
  // Says whether a list or an object that is not empty takes one line.
  using Layout = bool (*)(const JsonValue& value, bool in_list);

  JsonValue();  // null
  JsonValue(bool value);
  template <std::integral Integer>
  JsonValue(Integer value) : scalar_(std::to_string(value)) {}
  JsonValue(double value);
  // The text must be UTF-8.
  JsonValue(std::string_view text);
  JsonValue(const std::string& text);
  JsonValue(const char* text);
  JsonValue(JsonList items);
  JsonValue(JsonObject fields);

  // Null if it is something else.
  const JsonList* list() const { return kind_ == Kind::list ? &items_ : nullptr; }
  const JsonObject* object() const { return kind_ == Kind::object ? &fields_ : nullptr; }

  std::string on_one_line() const;
  // By two spaces. Without a layout, each item and field has its own line.
  std::string indented(Layout takes_one_line = nullptr) const;

 private:
  enum class Kind : uint8_t { scalar, list, object };

  void print(Layout takes_one_line, bool in_list, std::string line_start, std::string& out) const;

  // Not a std::variant: with GCC 12, one of these three frees memory twice if its copy throws.
  Kind kind_ = Kind::scalar;
  std::string scalar_;  // as it is written
  JsonList items_;
  JsonObject fields_;
};
// NOLINTEND(google-explicit-constructor)

struct JsonField {
  std::string key;
  JsonValue value;
};

template <class Items, class Convert = std::identity>
JsonList json_list(const Items& items, const Convert& convert = {}) {
  JsonList list;
  list.reserve(std::size(items));
  for (const auto& item : items) list.emplace_back(convert(item));
  return list;
}

JsonObject joined(JsonObject first, JsonObject second);

}  // namespace plait::internal
