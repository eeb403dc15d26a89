// JSON from a file that may be damaged. The library's own parser lets the last of two equal keys
// win, nests without limit, and ends the process if memory runs out while it frees a value.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "nlohmann/json.hpp"

namespace plait::internal {

struct JsonFault {
  enum class Kind : uint8_t { syntax, large_number, repeated_key, too_deep };

  Kind kind;
  size_t position;     // of the last byte that was read
  std::string detail;  // what is wrong with the syntax, or the key
};

class JsonDocument {
 public:
  struct Options {
    size_t max_depth;
    bool allow_comments;
  };

  JsonDocument() = default;
  JsonDocument(const JsonDocument&) = delete;
  JsonDocument& operator=(const JsonDocument&) = delete;
  ~JsonDocument();

  // Call it once.
  std::optional<JsonFault> parse(std::string_view text, const Options& options);
  const nlohmann::json& root() const { return root_; }

 private:
  nlohmann::json root_;
};

}  // namespace plait::internal
