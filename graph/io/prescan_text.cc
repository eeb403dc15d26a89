#include <algorithm>

#include "absl/strings/ascii.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/io/limits.h"
#include "plait/graph/io/prescan.h"

namespace plait::internal {
namespace {

constexpr size_t kSmallTextBytes = size_t{1} << 20;

// The position of the closing quote, or else of the end of the line or the text.
size_t end_of_string(std::string_view text, size_t start) {
  size_t at = start + 1;
  while (at < text.size() && text[at] != text[start] && text[at] != '\n') {
    at += text[at] == '\\' ? 2 : 1;
  }
  return std::min(at, text.size());
}

// The last position of the comment at `start`, or `start` if there is none.
size_t end_of_comment(std::string_view text, size_t start, Form form) {
  const std::string_view rest = text.substr(start);
  if (rest.starts_with('#') || rest.starts_with("//")) {
    return std::min(text.find_first_of("\r\n", start), text.size());
  }
  if (form != Form::json || !rest.starts_with("/*")) return start;
  return std::min(text.find("*/", start + 2), text.size()) + 1;
}

// Whether `before` ends with a mark that each node has once, and nothing else has.
bool ends_with_node(std::string_view before, int64_t depth, Form form) {
  // The braces of graphs and of attributes alternate.
  if (form == Form::text) return before.back() == '(' && depth % 2 == 1;
  return before.ends_with(form == Form::json ? "\"op\":" : "op:");
}

// With a writer's last line it is not truncated, and the parser can say where a brace is missing.
bool has_last_line(std::string_view text) {
  while (!text.empty() && absl::ascii_isspace(text.back())) text.remove_suffix(1);
  return text.ends_with("\n}");
}

}  // namespace

void prescan_text(std::string_view text, Form form) {
  if (text.size() < kSmallTextBytes) return;
  int64_t depth = 0;
  int64_t nodes = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    switch (text[at]) {
      case '"':
      case '\'':
        at = end_of_string(text, at);
        if (at < text.size() && text[at] == '\n') return;  // The parser stops here, and says why.
        break;
      case '#':
      case '/':
        at = end_of_comment(text, at, form);
        break;
      case '{':
        ++depth;
        break;
      case '}':
        --depth;
        break;
      case '(':
      case ':':
        if (ends_with_node(text.substr(0, at + 1), depth, form)) check_node_count(++nodes);
        break;
      default:
        break;
    }
  }
  if (depth > 0 && !has_last_line(text)) {
    fail("the text ends inside braces. It is truncated, or a '}' is missing.");
  }
}

}  // namespace plait::internal
