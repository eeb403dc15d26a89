#include "plait/graph/io/scanner.h"

#include <algorithm>
#include <bit>
#include <charconv>

#include "absl/strings/ascii.h"

namespace plait::internal {
namespace {

// The letter after a backslash, and the byte that it stands for.
constexpr std::string_view kEscapeLetters = "\"\\nrt";
constexpr std::string_view kEscapedBytes = "\"\\\n\r\t";

bool is_ascii(char byte) { return static_cast<uint8_t>(byte) < 0x80; }
bool is_continuation(char byte) { return (static_cast<uint8_t>(byte) & 0xc0) == 0x80; }

// The bytes in the first character if it is valid UTF-8, or else 0.
size_t character_length(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (is_ascii(text[0])) return 1;
  const size_t length = std::countl_one(lead);
  if (length < 2 || length > 4 || length > text.size()) return 0;
  uint32_t code = lead & (0x7fU >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if (!is_continuation(byte)) return 0;
    code = (code << 6) | (byte & 0x3f);
  }
  const uint32_t least = length == 2 ? 0x80 : length == 3 ? 0x800 : 0x10000;
  const bool is_surrogate = code >= 0xd800 && code < 0xe000;
  return code >= least && code <= 0x10ffff && !is_surrogate ? length : 0;
}

// The same, but 0 for a control character too.
size_t printable_length(std::string_view text) {
  const size_t length = character_length(text);
  const bool is_control =
      length == 1 ? !absl::ascii_isprint(text[0]) : length == 2 && text.substr(0, 2) < "\xc2\xa0";
  return is_control ? 0 : length;
}

bool starts_comment(std::string_view text) {
  return text.starts_with('#') || text.starts_with("//");
}

std::string_view first_word(std::string_view text) {
  const auto in_word = [](char byte) {
    return absl::ascii_isalnum(byte) || !is_ascii(byte) ||
           std::string_view("_./+-").find(byte) != std::string_view::npos;
  };
  size_t length = 0;
  while (length < text.size() && in_word(text[length]) && !starts_comment(text.substr(length))) {
    ++length;
  }
  return text.substr(0, length);
}

template <class Number, class... Base>
std::optional<Number> parse_whole(std::string_view word, Base... base) {
  Number number{};
  const char* begin = word.data();
  const char* end = begin + word.size();
  const auto result = std::from_chars(begin, end, number, base...);
  return result.ec == std::errc() && result.ptr == end ? std::optional(number) : std::nullopt;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const size_t length = printable_length(text);
    if (const size_t escape = kEscapedBytes.find(text[0]); escape != std::string_view::npos) {
      out += {'\\', kEscapeLetters[escape]};
    } else if (length == 0) {
      absl::StrAppend(&out, "\\x", absl::Hex(static_cast<uint8_t>(text[0]), absl::kZeroPad2));
    } else {
      out += text.substr(0, length);
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return out;
}

std::string quote(std::string_view text) { return '"' + printable(text) + '"'; }

std::string quote_if_needed(std::string_view name) {
  const bool is_plain =
      first_word(name) == name && std::ranges::all_of(name, is_ascii) && !is_all_digits(name);
  return is_plain ? std::string(name) : quote(name);
}

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const size_t length = character_length(text);
    if (length == 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

bool is_all_digits(std::string_view word) { return std::ranges::all_of(word, absl::ascii_isdigit); }

std::optional<Scalar> parse_scalar(std::string_view word) {
  if (word == "true" || word == "false") return word == "true";
  if (word.starts_with('+') && !word.starts_with("+-")) word.remove_prefix(1);
  // An integer that is too large must not turn into a float.
  if (is_all_digits(word.substr(word.starts_with('-') ? 1 : 0))) return parse_whole<int64_t>(word);
  return parse_whole<double>(word);
}

Scanner::Scanner(std::string_view text) : text_(text) {
  if (text_.starts_with("\xff\xfe") || text_.starts_with("\xfe\xff")) {
    fail_at(0, "the text is UTF-16. Save it as UTF-8.");
  }
  if (text_.starts_with(kByteOrderMark)) text_.remove_prefix(kByteOrderMark.size());
  advance(0);
}

void Scanner::advance(size_t count) {
  position_ += count;
  while (!at_end()) {
    if (absl::ascii_isspace(text_[position_])) {
      ++position_;
    } else if (starts_comment(text_.substr(position_))) {
      position_ = std::min(text_.find_first_of("\r\n", position_), text_.size());
    } else {
      break;
    }
  }
}

std::string_view Scanner::peek_word() const { return first_word(text_.substr(position_)); }

bool Scanner::accept(char punctuation) {
  if (!at(punctuation)) return false;
  advance(1);
  return true;
}

bool Scanner::accept(std::string_view keyword) {
  if (peek_word() != keyword) return false;
  advance(keyword.size());
  return true;
}

void Scanner::expect(char punctuation) {
  if (!accept(punctuation)) fail_expected({'\'', punctuation, '\''});
}

std::string_view Scanner::word(const char* what) {
  const std::string_view result = peek_word();
  if (result.empty()) fail_expected(what);
  advance(result.size());
  return result;
}

std::string Scanner::quoted(const char* what) {
  if (!at('"')) fail_expected(absl::StrCat(what, " in double quotes"));
  std::string result;
  for (size_t i = position_ + 1; i < text_.size() && text_[i] != '\n'; ++i) {
    if (text_[i] == '"') {
      advance(i + 1 - position_);
      return result;
    }
    if (text_[i] != '\\') {
      result += text_[i];
      continue;
    }
    const std::string_view escape = text_.substr(i + 1, 3);
    if (escape.empty()) break;
    if (const size_t letter = kEscapeLetters.find(escape[0]); letter != std::string_view::npos) {
      result += kEscapedBytes[letter];
      ++i;
      continue;
    }
    const std::optional<uint8_t> byte = parse_whole<uint8_t>(escape.substr(1), 16);
    if (escape[0] != 'x' || escape.size() < 3 || !byte) {
      fail_at(i, R"(unknown escape. The escapes are \" \\ \n \r \t and \xHH.)");
    }
    result += static_cast<char>(*byte);
    i += 3;
  }
  fail_at(position_, "this string does not end on its line.");
}

std::string Scanner::word_or_quoted(const char* what) {
  return at('"') ? quoted(what) : std::string(word(what));
}

Scalar Scanner::scalar(const char* what) {
  const std::optional<Scalar> value = parse_scalar(peek_word());
  if (!value) fail_expected(what);
  word(what);
  return *value;
}

int64_t Scanner::size(const char* what) {
  if (names_.empty()) return integer(what);
  std::string_view rest = text_.substr(position_);
  const Dim size = located(position_, [&] { return parse_dim(rest, names_); });
  advance(text_.size() - position_ - rest.size());
  return size;
}

int64_t Scanner::integer(const char* what) {
  const std::optional<int64_t> value = parse_whole<int64_t>(peek_word());
  if (!value) fail_expected(what);
  word(what);
  return *value;
}

void Scanner::fail_expected(const std::string& what) const {
  if (at_end()) fail_at(position_, "expected ", what, ", but the text ends.");
  if (text_.substr(position_).starts_with("\xc2\xa0")) {
    fail_at(position_, "expected ", what, ", not a no-break space, as web pages have.");
  }
  const size_t shown = std::clamp<size_t>(peek_word().size(), 1, 40);
  fail_at(position_, "expected ", what, ", not ", quote(text_.substr(position_, shown)), ".");
}

std::string Scanner::location(size_t position) const {
  int64_t line = 1;
  int64_t column = 1;
  for (size_t i = 0; i < position; ++i) {
    if (text_[i] == '\n' || (text_[i] == '\r' && text_.substr(i, 2) != "\r\n")) {
      ++line;
      column = 1;
    } else if (!is_continuation(text_[i])) {
      ++column;
    }
  }
  return absl::StrCat(line, ":", column, ": ");
}

}  // namespace plait::internal
