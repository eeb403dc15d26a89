#include "plait/graph/io/json_document.h"

#include <algorithm>
#include <istream>
#include <streambuf>
#include <utility>
#include <vector>

namespace plait::internal {
namespace {

using Json = nlohmann::json;

// Tells how far the parser has read.
class ViewBuffer final : public std::streambuf {
 public:
  explicit ViewBuffer(std::string_view text) {
    char* begin = const_cast<char*>(text.data());
    setg(begin, begin, begin + text.size());
  }

  size_t bytes_read() const { return gptr() - eback(); }
};

class Builder final : public nlohmann::json_sax<Json> {
 public:
  Builder(Json& root, const ViewBuffer& input, size_t max_depth)
      : input_(input), max_depth_(max_depth), next_(&root) {}

  const std::optional<JsonFault>& fault() const { return fault_; }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const std::string&) override { return add(value); }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(binary_t&) override { return false; }  // JSON has none.
  bool start_object(size_t) override { return open(Json::value_t::object); }
  bool start_array(size_t) override { return open(Json::value_t::array); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(std::string& key) override {
    const auto [entry, is_new] = open_.back()->get_ref<Json::object_t&>().emplace(key, nullptr);
    next_ = &entry->second;
    return is_new || stop(JsonFault::Kind::repeated_key, input_.bytes_read(), key);
  }

  bool parse_error(size_t bytes_read, const std::string&, const Json::exception& error) override {
    if (dynamic_cast<const Json::out_of_range*>(&error) != nullptr) {
      return stop(JsonFault::Kind::large_number, bytes_read, "");
    }
    // The library's message has an id and a place before the first colon.
    const std::string_view message = error.what();
    const size_t start = std::min(message.find(": "), message.size() - 2) + 2;
    return stop(JsonFault::Kind::syntax, bytes_read, std::string(message.substr(start, 200)));
  }

 private:
  Json& next_value() {
    if (open_.empty() || open_.back()->is_object()) return *next_;
    return open_.back()->get_ref<Json::array_t&>().emplace_back();
  }
  bool add(Json value) {
    next_value() = std::move(value);
    return true;
  }
  bool open(Json::value_t kind) {
    if (open_.size() == max_depth_) return stop(JsonFault::Kind::too_deep, input_.bytes_read(), "");
    Json& value = next_value() = Json(kind);
    open_.push_back(&value);
    return true;
  }
  bool close() {
    open_.pop_back();
    return true;
  }
  bool stop(JsonFault::Kind kind, size_t bytes_read, const std::string& detail) {
    fault_ = {kind, std::max<size_t>(bytes_read, 1) - 1, detail};
    return false;
  }

  const ViewBuffer& input_;
  size_t max_depth_;
  std::vector<Json*> open_;
  Json* next_;  // the root, and then the value of the last key
  std::optional<JsonFault> fault_;
};

// The library allocates a list of a value's children to free them, unless it has none.
void empty_from_the_leaves(Json& value) {
  if (!value.is_structured()) return;
  for (Json& child : value) empty_from_the_leaves(child);
  value.clear();
}

}  // namespace

JsonDocument::~JsonDocument() { empty_from_the_leaves(root_); }

std::optional<JsonFault> JsonDocument::parse(std::string_view text, const Options& options) {
  ViewBuffer buffer(text);
  std::istream stream(&buffer);
  Builder builder(root_, buffer, options.max_depth);
  Json::sax_parse(stream, &builder, Json::input_format_t::json, /*strict=*/true,
                  options.allow_comments);
  return builder.fault();
}

}  // namespace plait::internal
