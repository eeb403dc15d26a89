// Proofs about named sizes from their bounds, and their text.
#include "plait/graph/core/sizes.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/core/shape.h"
#include "plait/graph/core/size_terms.h"

namespace plait::internal {
namespace {

using Kind = SizeEntry::Kind;

// A polynomial as slope * variable + rest, unless it has the variable's square.
struct Line {
  Polynomial slope;
  Polynomial rest;
};

std::optional<Line> line_in(const Polynomial& terms, const SizeEntry* variable) {
  Line line;
  for (const auto& [monomial, coefficient] : terms) {
    Monomial others = monomial;
    const size_t power = std::erase(others, variable);
    if (power > 1) return std::nullopt;
    add_term(power == 1 ? line.slope : line.rest, others, coefficient);
  }
  return line;
}

// Puts, in the place of one variable after another, what it is at least or at most.
class Prover {
 public:
  bool is_nonnegative(const Polynomial& terms) {
    const auto [least, most] = interval_of(terms);
    if (least >= 0) return true;
    if (most < 0 || --steps_ < 0) return false;
    Monomial variables;
    for (const auto& term : terms) std::ranges::copy(term.first, std::back_inserter(variables));
    // The deepest first, since they are made of the others.
    std::ranges::stable_sort(variables, std::greater<>(), &SizeEntry::depth);
    for (const SizeEntry* variable : variables) {
      if (const std::optional<Line> line = line_in(terms, variable))
        return holds_along(*line, *variable);
    }
    return false;
  }

 private:
  bool holds_along(const Line& line, const SizeEntry& variable) {
    const auto holds_at = [&](const Polynomial& value) {
      return is_nonnegative(plus(line.rest, line.slope * value));
    };
    const auto [least, most] = Dim(variable.code).bounds();
    if (variable.kind == Kind::name || is_named(variable.second))
      return holds_at(terms_of(least)) && holds_at(terms_of(most));
    const Polynomial x = terms_of(variable.first);
    const bool rises = is_nonnegative(line.slope);
    if (variable.kind == Kind::positive_part)
      return rises ? holds_at({}) || holds_at(x) : holds_at({}) && holds_at(x);
    // divisor * (x / divisor) is from x - divisor + 1 to x, and the whole is an integer.
    const int64_t divisor = variable.second;
    const auto holds_for = [&](const Polynomial& multiple) {
      return is_nonnegative(
          plus(plus(line.slope * multiple, line.rest, divisor), terms_of(divisor - 1)));
    };
    return (rises && holds_at(terms_of(least))) ||
           (holds_for(plus(x, terms_of(1 - divisor))) && (rises || holds_for(x)));
  }

  int steps_ = 200;
};

// With `value` in place of the variable, wherever that is a factor of a term.
Dim replaced(const Polynomial& terms, const SizeEntry* variable, const Polynomial& value) {
  Polynomial result;
  for (const auto& [monomial, coefficient] : terms) {
    Polynomial term = terms_of(coefficient);
    for (const SizeEntry* factor : monomial)
      term = term * (factor == variable ? value : factor->terms);
    result = plus(std::move(result), term);
  }
  return dim_of(std::move(result));
}

bool rises(Dim size, int splits) {
  const SizeEntry* entry = find_entry(size);
  if (entry == nullptr || entry->kind == Kind::name) return true;
  if (entry->kind != Kind::polynomial)
    return rises(entry->first, splits) && !is_named(entry->second);
  for (const auto& [monomial, coefficient] : entry->terms) {
    const auto factor_rises = [&, alone = monomial.size() == 1](const SizeEntry* factor) {
      return rises(factor->code, splits) && (alone || factor->least >= 0);
    };
    if (monomial.empty() || (coefficient > 0 && std::ranges::all_of(monomial, factor_rises)))
      continue;
    // A minimum is a - max(a - b, 0). Its two pieces meet, so it rises if both do.
    const auto kink = std::ranges::find(monomial, Kind::positive_part, &SizeEntry::kind);
    return kink != monomial.end() && splits > 0 &&
           rises(replaced(entry->terms, *kink, {}), splits - 1) &&
           rises(replaced(entry->terms, *kink, terms_of((*kink)->first)), splits - 1);
  }
  return true;
}

class Parser {
 public:
  Parser(std::string_view& text, const DimNames& names) : text_(text), names_(names) {}

  Dim sum() {
    constexpr int kMaxDepth = 128;
    if (++depth_ > kMaxDepth) fail("an expression of named sizes is too long.");
    Dim total = accept('-') ? -product() : product();
    while (true) {
      if (accept('+')) {
        total = checked(total + product());
      } else if (accept('-')) {
        total = checked(total - product());
      } else {
        --depth_;
        return total;
      }
    }
  }

  bool accept(char c) {
    const size_t next = text_.find_first_not_of(' ');
    if (next == std::string_view::npos || text_[next] != c) return false;
    text_.remove_prefix(next + 1);
    return true;
  }

 private:
  // A larger number could pass for a code.
  static Dim checked(Dim size) {
    if (!size.is_named() && (size.code() > kMaxElements || size.code() < -kMaxElements))
      fail("a number in a size is too large.");
    return size;
  }

  Dim product() {
    Dim total = factor();
    while (true) {
      if (accept('*')) {
        const Dim other = factor();
        if (!total.is_named() && !other.is_named())
          check_shape({std::abs(total.code()), std::abs(other.code())});
        total = total * other;
      } else if (accept('/')) {
        total = total / factor();
      } else {
        return total;
      }
    }
  }

  Dim closed_by(char c) {
    const Dim inner = sum();
    if (!accept(c)) fail("expected '", std::string(1, c), "' in a size.");
    return inner;
  }

  Dim factor() {
    if (accept('(')) return closed_by(')');
    text_.remove_prefix(std::min(text_.find_first_not_of(' '), text_.size()));
    const auto end =
        std::ranges::find_if(text_, [](char c) { return !absl::ascii_isalnum(c) && c != '_'; });
    const std::string word(text_.begin(), end);
    text_.remove_prefix(word.size());
    if ((word == "max" || word == "min") && accept('(')) {
      const Dim first = closed_by(',');
      return word == "max" ? max(first, closed_by(')')) : min(first, closed_by(')'));
    }
    if (const auto name = names_.find(word); name != names_.end()) return Dim(word, name->second);
    int64_t number = 0;
    const auto [last, error] = std::from_chars(word.data(), word.data() + word.size(), number);
    if (word.empty()) fail("expected a size.");
    if (error != std::errc() || last != word.data() + word.size() || number > kMaxElements)
      fail("'", word.substr(0, 40),
           "' is neither a named size of the graph nor a number in range.");
    return number;
  }

  std::string_view& text_;
  const DimNames& names_;
  int depth_ = 0;
};

}  // namespace

bool any_named(std::span<const int64_t> sizes) { return std::ranges::any_of(sizes, is_named); }

bool surely_at_most(Dim a, Dim b) {
  if (!is_named(a) && !is_named(b)) return a.code() <= b.code();
  if (a.bounds().max <= b.bounds().min) return true;
  if (a.bounds().min > b.bounds().max) return false;
  try {
    return Prover().is_nonnegative(plus(terms_of(b), terms_of(a), -1));
  } catch (const Error&) {
    return false;  // The proof grew too long.
  }
}

std::optional<bool> is_at_most(Dim a, Dim b) {
  if (surely_at_most(a, b)) return true;
  if (!is_named(a) && !is_named(b)) return false;
  return surely_less(b, a) ? std::optional(false) : std::nullopt;
}

std::optional<bool> is_equal(Dim a, Dim b) {
  const std::optional<bool> below = is_at_most(a, b);
  const std::optional<bool> above = is_at_most(b, a);
  if (below == false || above == false) return false;
  return below && above ? std::optional(true) : std::nullopt;
}

std::string undecided(Dim a, std::string_view comparison, Dim b) {
  DimNames names = a.names();
  names.merge(b.names());
  const auto format = [](std::string* out, const auto& name) {
    absl::StrAppend(out, name.first, " is from ", name.second.min, " to ", name.second.max);
  };
  return absl::StrCat("whether ", to_string(a), " ", std::string(comparison), " ", to_string(b),
                      " is not known, since ", absl::StrJoin(names, " and ", format),
                      ".\nNarrow the bounds, or compute both ways and choose with where.");
}

std::optional<Dim> exact_quotient(Dim a, Dim b) {
  const Polynomial divisor = terms_of(b);
  if (divisor.empty()) return std::nullopt;
  const auto& [leading, factor] = *divisor.begin();
  Polynomial result;
  for (Polynomial rest = terms_of(a); !rest.empty();) {
    auto [monomial, coefficient] = std::pair<Monomial, int64_t>(*rest.begin());
    for (const SizeEntry* variable : leading) {
      const auto place = std::ranges::find(monomial, variable);
      if (place == monomial.end()) return std::nullopt;
      monomial.erase(place);
    }
    if (factor != -1 && coefficient % factor != 0) return std::nullopt;
    const Polynomial term = factor == -1 ? plus({}, {{monomial, coefficient}}, -1)
                                         : Polynomial{{monomial, coefficient / factor}};
    result = plus(std::move(result), term);
    rest = plus(std::move(rest), term * divisor, -1);
  }
  return dim_of(result);
}

bool is_increasing(Dim size) {
  constexpr int kMaxSplits = 6;
  try {
    return rises(size, kMaxSplits);
  } catch (const Error&) {
    return false;  // A piece grew too long.
  }
}

int64_t fixed_size(Dim size, std::string_view what) {
  if (size.is_named()) fail(std::string(what), " must be fixed, but is ", to_string(size), ".");
  return size;
}

void declare_size(DimNames& names, const std::string& name, DimBounds bounds) {
  constexpr size_t kMaxNames = 1024;
  if (names.size() == kMaxNames) fail("a graph has at most ", kMaxNames, " named sizes.");
  if (!names.emplace(name, Dim(name, bounds).bounds()).second)
    fail("two sizes are called '", name, "'.");
}

Dim parse_dim(std::string_view& text, const DimNames& names) { return Parser(text, names).sum(); }

Dim parse_whole_dim(std::string_view text, const DimNames& names) {
  const Dim dim = parse_dim(text, names);
  if (text.find_first_not_of(' ') != std::string_view::npos) fail("expected the end of the size.");
  return dim;
}

}  // namespace plait::internal
