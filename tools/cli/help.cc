#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "plait/debug/values/table.h"
#include "plait/tools/cli/command.h"

namespace plait::internal::cli {
namespace {

constexpr size_t kWidth = 96;
constexpr size_t kFlagWidth = 26;

// Continues a line that is `indent` long so far.
std::string wrapped(const std::string& paragraph, size_t indent) {
  std::string text;
  size_t column = indent;
  for (const absl::string_view word : absl::StrSplit(paragraph, ' ')) {
    if (!text.empty()) {
      const bool fits = column + 1 + word.size() <= kWidth;
      text += fits ? " " : "\n" + std::string(indent, ' ');
      column = fits ? column + 1 : indent;
    }
    absl::StrAppend(&text, word);
    column += word.size();
  }
  return text + "\n";
}

std::string help_for(const Flag& flag) {
  std::string text = flag.letter != '\0' ? std::string{' ', ' ', '-', flag.letter, ',', ' '} : "  ";
  absl::StrAppend(&text, "--", flag.name, " ", flag.value, absl::StrJoin(flag.choices, "|"));
  text += text.size() + 2 <= kFlagWidth ? std::string(kFlagWidth - text.size(), ' ')
                                        : "\n" + std::string(kFlagWidth, ' ');
  return text + wrapped(flag.help, kFlagWidth);
}

}  // namespace

std::string help_for(const Command& command) {
  std::string text =
      absl::StrCat("Usage: plait ", command.name, " ", absl::StrJoin(command.operands, " "),
                   command.flags.empty() ? "" : " [FLAGS]", "\n\n", command.summary, "\n\n",
                   command.details, "\n");
  if (!command.flags.empty()) text += "\nFlags:\n";
  for (const Flag& flag : command.flags) text += help_for(flag);
  return absl::StrCat(text, "\nExamples:\n  ", absl::StrJoin(command.examples, "\n  "), "\n");
}

std::string help_for(const std::vector<Command>& commands) {
  Rows rows;
  for (const Command& command : commands) rows.push_back({command.name, command.summary});
  return absl::StrCat(R"(Usage: plait COMMAND GRAPH [FLAGS]

Looks into, rewrites and runs the graphs that plait::save writes.

Commands:
)",
                      format_table(rows, "ll"), R"(
A graph may be binary, text, JSON or pbtxt. A file named - is standard input or output.
The exit status is 0 if all is well, 1 if a comparison or a check found something, and 2 on an
error. 'plait COMMAND --help' gives a command's flags, and 'plait --version' what was built in.

Examples:
  plait inspect model.pb
  plait rewrite model.pb --passes 'autocast(dtype=f16)' | plait diff model.pb -
)");
}

}  // namespace plait::internal::cli
