#include "plait/exec/plan/ir/index.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"

namespace plait::internal {
namespace {

std::strong_ordering compare_bases(const Digit& a, const Digit& b) {
  const auto order = std::tie(a.base, a.id, a.base_max) <=> std::tie(b.base, b.id, b.base_max);
  return std::is_neq(order) || a.inner == b.inner ? order : *a.inner <=> *b.inner;
}

std::strong_ordering compare_digits(const Digit& a, const Digit& b) {
  const auto order = compare_bases(a, b);
  return std::is_neq(order) ? order
                            : std::tie(a.divisor, a.extent) <=> std::tie(b.divisor, b.extent);
}

int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

Digit with_place(Digit digit, int64_t divisor, int64_t extent) {
  digit.divisor = divisor;
  digit.extent = extent;
  return digit;
}

struct Division {
  Index quotient;
  Index remainder;
};

// Takes the multiples of `divisor` out of each term. What is left over may still reach it.
Division split_terms(const Index& index, int64_t divisor) {
  Division result{0, index.constant()};
  for (const auto& [digit, coefficient] : index.terms()) {
    const int64_t cut = divisor / std::abs(coefficient);
    if (coefficient % divisor == 0) {
      result.quotient = result.quotient + Index::of(digit) * (coefficient / divisor);
    } else if (divisor % coefficient == 0 && cut < digit.extent &&
               (digit.extent % cut == 0 || !digit.wraps())) {
      const Digit high = with_place(digit, digit.divisor * cut, ceil_div(digit.extent, cut));
      result.quotient = result.quotient + Index::of(high) * (coefficient < 0 ? -1 : 1);
      result.remainder =
          result.remainder + Index::of(with_place(digit, digit.divisor, cut)) * coefficient;
    } else {
      result.remainder = result.remainder + Index::of(digit) * coefficient;
    }
  }
  return result;
}

// Divides term by term, which is right only if what is left over cannot carry.
std::optional<Division> divide_terms(const Index& index, int64_t divisor) {
  const Division result = split_terms(index, divisor);
  const int64_t carry = floor_div(result.remainder.min(), divisor);
  if (floor_div(result.remainder.max(), divisor) != carry) return std::nullopt;
  return Division{result.quotient + carry, result.remainder - carry * divisor};
}

Division divide(const Index& index, int64_t divisor) {
  if (divisor == 1) return {index, 0};
  if (std::optional<Division> exact = divide_terms(index, divisor)) return *std::move(exact);
  // A factor of the divisor may still go term by term. That keeps a vector's lane out of the
  // nested digit.
  for (const Term& term : index.terms()) {
    const int64_t factor = std::gcd(divisor, term.coefficient);
    if (factor == 1 || factor == divisor) continue;
    if (const std::optional<Division> first = divide_terms(index, factor)) {
      const Division second = divide(first->quotient, divisor / factor);
      return {second.quotient, second.remainder * factor + first->remainder};
    }
  }
  // As in a strided window over padding, only a phase may be left to divide.
  Division parts = split_terms(index, divisor);
  const int64_t carry = floor_div(parts.remainder.min(), divisor);
  parts = {parts.quotient + carry, parts.remainder - carry * divisor};
  if (parts.quotient.terms().empty() || parts.remainder.max() >= 2 * divisor) parts = {0, index};
  const Digit whole{.base = Digit::Base::nested,
                    .inner = std::make_shared<const Index>(parts.remainder),
                    .base_max = std::max<int64_t>(parts.remainder.max(), 0)};
  return {parts.quotient + Index::of(with_place(whole, divisor, whole.base_max / divisor + 1)),
          Index::of(with_place(whole, 1, divisor))};
}

}  // namespace

Index Index::variable(int id, int64_t extent) {
  return of({.id = id, .base_max = std::max<int64_t>(extent - 1, 0), .extent = extent});
}

Index Index::computed(int instruction, int64_t extent) {
  return of(
      {.base = Digit::Base::computed, .id = instruction, .base_max = extent - 1, .extent = extent});
}

Index Index::of(const Digit& digit) {
  const int64_t extent = std::min(digit.extent, digit.base_max / digit.divisor + 1);
  Index result;
  if (extent > 1) result.terms_.push_back({with_place(digit, digit.divisor, extent), 1});
  return result;
}

// Sorts the terms, adds up equal digits, and joins neighbouring digits of one base.
void Index::normalize() {
  std::ranges::sort(terms_, [](const Term& a, const Term& b) {
    return std::is_lt(compare_digits(a.digit, b.digit));
  });
  std::vector<Term> merged;
  for (Term& term : terms_) {
    if (!merged.empty() && std::is_eq(compare_digits(merged.back().digit, term.digit))) {
      merged.back().coefficient += term.coefficient;
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  terms_ = std::move(merged);

  for (size_t i = 0; i < terms_.size(); ++i) {
    for (size_t j = i + 1; j < terms_.size(); ++j) {
      const Term low = terms_[i];
      const Term& high = terms_[j];
      if (high.digit.divisor != low.digit.divisor * low.digit.extent ||
          high.coefficient != low.coefficient * low.digit.extent ||
          std::is_neq(compare_bases(low.digit, high.digit))) {
        continue;
      }
      const Digit both =
          with_place(low.digit, low.digit.divisor, low.digit.extent * high.digit.extent);
      terms_.erase(terms_.begin() + j);
      terms_.erase(terms_.begin() + i);
      const bool is_whole_base = both.inner != nullptr && both.divisor == 1 && !both.wraps();
      *this = *this + (is_whole_base ? *both.inner : of(both)) * low.coefficient;
      return;
    }
  }
}

int64_t Index::min() const {
  int64_t result = constant_;
  for (const auto& [digit, coefficient] : terms_) {
    result += std::min<int64_t>(0, coefficient * (digit.extent - 1));
  }
  return result;
}

int64_t Index::max() const {
  int64_t result = constant_;
  for (const auto& [digit, coefficient] : terms_) {
    result += std::max<int64_t>(0, coefficient * (digit.extent - 1));
  }
  return result;
}

int64_t Index::alignment() const {
  int64_t result = std::abs(constant_);
  for (const Term& term : terms_) result = std::gcd(result, term.coefficient);
  return result;
}

void Index::for_each_leaf(const std::function<void(const Digit&)>& visit) const {
  for (const Term& term : terms_) {
    if (term.digit.inner == nullptr) {
      visit(term.digit);
    } else {
      term.digit.inner->for_each_leaf(visit);
    }
  }
}

bool Index::uses_variable(int id) const {
  bool found = false;
  for_each_leaf(
      [&](const Digit& leaf) { found |= leaf.base == Digit::Base::variable && leaf.id == id; });
  return found;
}

bool Index::uses_computed() const {
  bool found = false;
  for_each_leaf([&](const Digit& leaf) { found |= leaf.base == Digit::Base::computed; });
  return found;
}

Index Index::substitute(const std::function<Index(const Digit&)>& replace) const {
  Index result = constant_;
  for (const auto& [digit, coefficient] : terms_) {
    const Index base = digit.inner == nullptr ? replace(digit) : digit.inner->substitute(replace);
    const Index quotient = base / digit.divisor;
    result = result + (digit.wraps() ? quotient % digit.extent : quotient) * coefficient;
  }
  return result;
}

Index Index::substitute(const Indices& variables) const {
  return substitute([&](const Digit& leaf) {
    return leaf.base == Digit::Base::variable ? variables.at(leaf.id)
                                              : computed(leaf.id, leaf.base_max + 1);
  });
}

int64_t Index::evaluate(const std::function<int64_t(const Digit&)>& base_value) const {
  int64_t result = constant_;
  for (const auto& [digit, coefficient] : terms_) {
    const int64_t base =
        digit.inner == nullptr ? base_value(digit) : digit.inner->evaluate(base_value);
    result += coefficient * (base / digit.divisor % digit.extent);
  }
  return result;
}

Index operator+(const Index& a, const Index& b) {
  Index result = a;
  result.constant_ += b.constant_;
  result.terms_.insert(result.terms_.end(), b.terms_.begin(), b.terms_.end());
  if (!b.terms_.empty()) result.normalize();
  return result;
}

Index operator*(Index a, int64_t factor) {
  if (factor == 0) return 0;
  a.constant_ *= factor;
  for (Term& term : a.terms_) term.coefficient *= factor;
  return a;
}

Index operator/(const Index& a, int64_t divisor) { return divide(a, divisor).quotient; }

Index operator%(const Index& a, int64_t divisor) { return divide(a, divisor).remainder; }

std::strong_ordering operator<=>(const Index& a, const Index& b) {
  if (a.constant_ != b.constant_) return a.constant_ <=> b.constant_;
  return std::lexicographical_compare_three_way(a.terms_.begin(), a.terms_.end(), b.terms_.begin(),
                                                b.terms_.end(), [](const Term& x, const Term& y) {
                                                  return x.coefficient != y.coefficient
                                                             ? x.coefficient <=> y.coefficient
                                                             : compare_digits(x.digit, y.digit);
                                                });
}

Indices axis_variables(const Shape& shape) {
  Indices variables;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    variables.push_back(Index::variable(axis, shape[axis]));
  }
  return variables;
}

Index flatten_index(const Indices& indices, const Shape& shape) {
  Index position;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    position = position * shape[axis] + indices[axis];
  return position;
}

Indices unflatten_index(const Index& position, const Shape& shape) {
  Indices indices(shape.size());
  Index rest = position;
  int64_t outer_elements = product(shape);
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    outer_elements /= shape[axis];
    Division division = outer_elements == 1 ? Division{0, rest} : divide(rest, shape[axis]);
    indices[axis] = std::move(division.remainder);
    rest = std::move(division.quotient);
  }
  return indices;
}

std::string to_string(const Index& index) {
  std::string text;
  for (const auto& [digit, coefficient] : index.terms()) {
    absl::StrAppend(&text, text.empty() ? "" : " + ",
                    digit.inner != nullptr
                        ? absl::StrCat("(", to_string(*digit.inner), ")")
                        : absl::StrCat(digit.base == Digit::Base::variable ? "i" : "v", digit.id));
    if (digit.divisor != 1) absl::StrAppend(&text, " / ", digit.divisor);
    if (digit.wraps()) absl::StrAppend(&text, " % ", digit.extent);
    if (coefficient != 1) absl::StrAppend(&text, " * ", coefficient);
  }
  if (text.empty() || index.constant() != 0) {
    absl::StrAppend(&text, text.empty() ? "" : " + ", index.constant());
  }
  return text;
}

}  // namespace plait::internal
