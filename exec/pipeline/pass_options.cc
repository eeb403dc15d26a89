#include "plait/exec/pipeline/pass_options.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "plait/graph/core/nearest_name.h"
#include "plait/graph/op_names.h"
#include "plait/graph/policy_keys.h"

namespace plait::internal {
namespace {

// Reads items with commas between them, and perhaps after them, up to and including `close`.
template <class ReadItem>
void read_items(Scanner& scanner, char close, const ReadItem& read_item) {
  while (!scanner.accept(close)) {
    read_item();
    if (!scanner.accept(',') && !scanner.at(close)) {
      scanner.fail_expected(std::string("',' or '") + close + "'");
    }
  }
}

}  // namespace

Word read_word(Scanner& scanner, const char* what) {
  const size_t position = scanner.position();
  return {scanner.word_or_quoted(what), position};
}

PassOptions::PassOptions(Scanner& scanner, Word pass, const std::vector<std::string>& known)
    : scanner_(scanner), pass_(std::move(pass)) {
  if (!scanner.accept('(')) return;
  read_items(scanner, ')', [&] {
    const Word name = read_word(scanner, "an option or ')'");
    if (known.empty()) fail_at(name.position, "this pass has no options.");
    if (std::ranges::count(known, name.text) == 0) {
      fail_at(name.position, "there is no option '", name.text, "'.",
              did_you_mean(name.text, known),
              "\nWrite name=value, with one of: ", absl::StrJoin(known, ", "), ".");
    }
    scanner.expect('=');
    if (!values_.emplace(name.text, read_value(scanner)).second) {
      fail_at(name.position, "the option '", name.text, "' is given twice.");
    }
  });
}

PassOptions::Value PassOptions::read_value(Scanner& scanner) const {
  Value value = {.position = scanner.position()};
  if (!scanner.at('[') && !scanner.at('{')) {
    value.entries.emplace_back(read_word(scanner, "a value"), Word());
    return value;
  }
  const bool is_map = scanner.at('{');
  value.form = is_map ? Form::map : Form::list;
  scanner.expect(is_map ? '{' : '[');
  std::set<std::string> seen;
  read_items(scanner, is_map ? '}' : ']', [&] {
    auto& [name, mapped] = value.entries.emplace_back(read_word(scanner, "a name"), Word());
    if (!seen.insert(name.text).second) fail_at(name.position, "'", name.text, "' is given twice.");
    if (!is_map) return;
    scanner.expect(':');
    mapped = read_word(scanner, "a value");
  });
  return value;
}

const PassOptions::Value* PassOptions::find(const std::string& option, Form form,
                                            const char* expected) const {
  const auto found = values_.find(option);
  if (found == values_.end()) return nullptr;
  const Value& value = found->second;
  if (value.form != form && !(form == Form::list && value.form == Form::word)) {
    fail_at(value.position, option, " must be ", expected, ".");
  }
  return &value;
}

std::optional<Word> PassOptions::word(const std::string& option) const {
  const Value* value = find(option, Form::word, "a single value");
  return value == nullptr ? std::nullopt : std::optional(value->entries[0].first);
}

std::optional<bool> PassOptions::flag(const std::string& option) const {
  const std::optional<Word> given = word(option);
  return given ? std::optional(choice(*given, {"true", "false"}) == 0) : std::nullopt;
}

std::vector<Word> PassOptions::list(const std::string& option) const {
  const Value* value = find(option, Form::list, "a list, such as [a, b]");
  if (value == nullptr) return {};
  // To a transform an empty list means the default, which is not what [] says.
  if (value->entries.empty()) {
    fail_at(value->position, option, " is empty. Leave it out to get the default.");
  }
  std::vector<Word> words;
  for (const auto& entry : value->entries) words.push_back(entry.first);
  return words;
}

PassOptions::Pairs PassOptions::pairs(const std::string& option) const {
  const Value* value = find(option, Form::map, "a map, such as {name: value}");
  return value == nullptr ? Pairs() : value->entries;
}

void PassOptions::require(const std::string& option, const char* example) const {
  if (values_.contains(option)) return;
  fail_at(pass_.position, "the option '", option, "' is missing, as in ", example, ".");
}

int64_t PassOptions::integer(const Word& word) const {
  const std::optional<Scalar> number = parse_scalar(word.text);
  if (!number || number->is_float() || number->is_bool()) {
    fail_at(word.position, "expected an integer, not '", word.text, "'.");
  }
  return std::get<int64_t>(number->value());
}

double PassOptions::real(const Word& word) const {
  const std::optional<Scalar> number = parse_scalar(word.text);
  if (!number || number->is_bool())
    fail_at(word.position, "expected a number, not '", word.text, "'.");
  return number->to_double();
}

size_t PassOptions::choice(const Word& word, const std::vector<std::string>& choices) const {
  const auto found = std::ranges::find(choices, word.text);
  if (found == choices.end()) {
    fail_at(word.position, "expected one of ", absl::StrJoin(choices, ", "), ", not '", word.text,
            "'.", did_you_mean(word.text, choices));
  }
  return found - choices.begin();
}

std::string PassOptions::op_name(const Word& word) const {
  try {
    return info(op_named(word.text)).name;
  } catch (const Error& error) {
    fail_at(word.position, error.what());
  }
}

std::string PassOptions::policy_key(const Word& word) const {
  try {
    return PolicyKey::parse(word.text).text();
  } catch (const Error& error) {
    fail_at(word.position, error.what());
  }
}

}  // namespace plait::internal
