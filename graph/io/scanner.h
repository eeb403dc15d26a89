// The tokens of the text form: punctuation, words and quoted strings.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "plait/graph/core/fail.h"
#include "plait/graph/core/scalar.h"
#include "plait/graph/core/sizes.h"

namespace plait::internal {

inline constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

// Any bytes as a string token, which is printable UTF-8 on one line.
std::string quote(std::string_view text);
// The same without the quotes, to show a name from a graph.
std::string printable(std::string_view text);
// The name itself if it is an ASCII word and not all digits, or else the name quoted.
std::string quote_if_needed(std::string_view name);

bool is_utf8(std::string_view text);
bool is_all_digits(std::string_view word);
// Reads what format_scalar writes.
std::optional<Scalar> parse_scalar(std::string_view word);

// Always rests at the start of a token, past any space and comments.
class Scanner {
 public:
  explicit Scanner(std::string_view text);

  size_t position() const { return position_; }
  bool at_end() const { return position_ == text_.size(); }
  bool at(char punctuation) const { return !at_end() && text_[position_] == punctuation; }
  // Names, keywords and numbers are all words. Empty if something else is next.
  std::string_view peek_word() const;

  bool accept(char punctuation);
  bool accept(std::string_view keyword);
  void expect(char punctuation);

  // `what` is for the error: "expected <what>".
  std::string_view word(const char* what);
  std::string quoted(const char* what);
  std::string word_or_quoted(const char* what);
  Scalar scalar(const char* what);
  int64_t integer(const char* what);
  // An integer, or an expression in `names()`.
  int64_t size(const char* what);
  DimNames& names() { return names_; }

  [[noreturn]] void fail_expected(const std::string& what) const;

  template <class... Pieces>
  [[noreturn]] void fail_at(size_t position, const Pieces&... pieces) const {
    fail(location(position), pieces...);
  }

  // Runs `body`, which knows nothing of the text, and gives its failure a place.
  template <class Body>
  auto located(size_t position, const Body& body) const {
    try {
      return body();
    } catch (const Error& error) {
      fail_with(error.code(), location(position), error.what());
    }
  }

 private:
  std::string location(size_t position) const;  // "line:column: "
  void advance(size_t count);

  std::string_view text_;
  size_t position_ = 0;
  DimNames names_;
};

}  // namespace plait::internal
