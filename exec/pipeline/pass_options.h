// The options of one pass in a pipeline's text.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "plait/graph/io/scanner.h"

namespace plait::internal {

// A name or a number, and where it stands in the text.
struct Word {
  std::string text;
  size_t position = 0;
};

// A value is a word, a list of words, or a map from words to words. Nothing nests deeper.
class PassOptions {
 public:
  using Pairs = std::vector<std::pair<Word, Word>>;

  // Reads "(name=value, ...)" if that comes next. `known` are the options of `pass`.
  PassOptions(Scanner& scanner, Word pass, const std::vector<std::string>& known);

  // Each of these gives nothing for an option that was left out.
  std::optional<Word> word(const std::string& option) const;
  std::optional<bool> flag(const std::string& option) const;
  std::vector<Word> list(const std::string& option) const;  // a single word counts as a list
  Pairs pairs(const std::string& option) const;

  void require(const std::string& option, const char* example) const;
  int64_t integer(const Word& word) const;
  double real(const Word& word) const;
  // The position of `word` among `choices`.
  size_t choice(const Word& word, const std::vector<std::string>& choices) const;
  // `word`, after a check that it names an op.
  std::string op_name(const Word& word) const;
  // The same for a key of an autocast policy.
  std::string policy_key(const Word& word) const;

 private:
  enum class Form : uint8_t { word, list, map };
  struct Value {
    Form form = Form::word;
    size_t position = 0;
    Pairs entries;  // only a map's have a second word
  };

  Value read_value(Scanner& scanner) const;
  const Value* find(const std::string& option, Form form, const char* expected) const;

  template <class... Pieces>
  [[noreturn]] void fail_at(size_t position, const Pieces&... pieces) const {
    scanner_.fail_at(position, pass_.text, ": ", pieces...);
  }

  const Scanner& scanner_;
  Word pass_;
  std::map<std::string, Value> values_;
};

// `what` is for the error: "expected <what>".
Word read_word(Scanner& scanner, const char* what);

}  // namespace plait::internal
