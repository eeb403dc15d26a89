#include "plait/graph/io/shard_index.h"

#include <algorithm>

#include "plait/graph/core/fail.h"
#include "plait/graph/io/json_document.h"
#include "plait/graph/io/scanner.h"

namespace plait::internal {

bool looks_like_shard_index(std::string_view start) {
  if (start.starts_with(kByteOrderMark)) start.remove_prefix(kByteOrderMark.size());
  const size_t first = start.find_first_not_of(" \t\r\n");
  return first != std::string_view::npos && start[first] == '{';
}

std::map<std::string, std::string> read_shard_index(std::string_view text) {
  JsonDocument document;
  const auto fault = document.parse(text, {.max_depth = 64, .allow_comments = false});
  if (fault && fault->kind == JsonFault::Kind::repeated_key) {
    fail("it has ", quote(fault->detail), " twice.");
  }
  if (fault) {
    Scanner(text).fail_at(
        std::min(fault->position, text.size()), "the index of the checkpoint is not valid JSON: ",
        fault->kind == JsonFault::Kind::syntax ? fault->detail : "a value is too large or too deep",
        ".");
  }
  const nlohmann::json& root = document.root();
  if (root.contains("plait")) fail("this file holds a graph, not arrays.");
  const auto map = root.find("weight_map");
  if (map == root.end() || !map->is_object()) {
    fail("this JSON is not the index of a sharded checkpoint: it has no \"weight_map\".");
  }
  std::map<std::string, std::string> files;
  for (auto entry = map->begin(); entry != map->end(); ++entry) {
    if (!entry->is_string()) fail("it gives no file's name for ", quote(entry.key()), ".");
    files.emplace(entry.key(), entry->get<std::string>());
  }
  return files;
}

}  // namespace plait::internal
