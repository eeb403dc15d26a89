#include "plait/graph/io/repeated_key.h"

#include <set>
#include <sstream>
#include <vector>

#include "nlohmann/json.hpp"

namespace plait::internal {
namespace {

using Json = nlohmann::json;

// Stops the parser at a repeated key. Parsing with a callback instead takes quadratic time.
class KeyChecker final : public nlohmann::json_sax<Json> {
 public:
  const std::optional<std::string>& repeated() const { return repeated_; }

  bool start_object(size_t) override {
    open_objects_.emplace_back();
    return true;
  }
  bool key(std::string& key) override {
    if (!open_objects_.back().insert(key).second) repeated_ = key;
    return !repeated_;
  }
  bool end_object() override {
    open_objects_.pop_back();
    return true;
  }

  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(number_integer_t) override { return true; }
  bool number_unsigned(number_unsigned_t) override { return true; }
  bool number_float(number_float_t, const std::string&) override { return true; }
  bool string(std::string&) override { return true; }
  bool binary(binary_t&) override { return true; }
  bool start_array(size_t) override { return true; }
  bool end_array() override { return true; }
  bool parse_error(size_t, const std::string&, const Json::exception&) override { return false; }

 private:
  std::vector<std::set<std::string>> open_objects_;
  std::optional<std::string> repeated_;
};

}  // namespace

std::optional<RepeatedKey> find_repeated_key(std::string_view json) {
  std::istringstream stream{std::string(json)};  // It tells where the parser stopped.
  KeyChecker checker;
  Json::sax_parse(stream, &checker, Json::input_format_t::json, /*strict=*/true,
                  /*ignore_comments=*/true);
  const std::optional<std::string>& key = checker.repeated();
  if (!key) return std::nullopt;
  return RepeatedKey{*key, static_cast<size_t>(stream.tellg()) - 1};
}

}  // namespace plait::internal
