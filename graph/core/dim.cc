// Arithmetic on named sizes. Each result is brought into one form, so that most equal ones are
// alike.
#include "plait/graph/core/dim.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <ostream>

#include "absl/strings/ascii.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/core/shape.h"
#include "plait/graph/core/size_terms.h"

namespace plait {
namespace internal {
namespace {

using Kind = SizeEntry::Kind;

// The text form reads these as something else.
constexpr auto kReserved = std::to_array<std::string_view>(
    {"max",  "min",   "f64", "f32", "f16",   "bf16",  "i64",    "i32",      "u32", "u8", "bool",
     "true", "false", "inf", "nan", "graph", "array", "base64", "external", "i16", "i8"});

bool are_fixed(Dim a, Dim b) { return !is_named(a) && !is_named(b); }

int64_t rounded_down(int64_t a, int64_t b) {
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

std::string as_operand(Dim dim) {
  const SizeEntry* entry = find_entry(dim);
  const bool is_bare =
      entry == nullptr || entry->kind == Kind::name || entry->kind == Kind::positive_part;
  return is_bare ? to_string(dim) : absl::StrCat("(", entry->text, ")");
}

Dim quotient(Dim a, Dim b, long double least, long double most) {
  return variable({.kind = Kind::quotient,
                   .text = absl::StrCat(as_operand(a), "/", as_operand(b)),
                   .least = least,
                   .most = most,
                   .first = a,
                   .second = b});
}

// Whole multiples of the divisor come out, and a quotient within it merges with it.
Dim divided_by_number(const Polynomial& terms, int64_t divisor) {
  Polynomial whole;
  Polynomial rest;
  int64_t common = divisor;
  for (const auto& [monomial, coefficient] : terms) {
    const int64_t times = rounded_down(coefficient, divisor);
    add_term(whole, monomial, times);
    add_term(rest, monomial, coefficient - times * divisor);
    if (!monomial.empty()) common = std::gcd(common, coefficient - times * divisor);
  }
  Polynomial reduced;
  for (const auto& [monomial, coefficient] : rest)
    add_term(reduced, monomial, coefficient / common);
  divisor /= common;
  const auto [low, high] = interval_of(reduced);
  const long double least = std::floor(low / static_cast<long double>(divisor));
  const long double most = std::floor(high / static_cast<long double>(divisor));
  if (least == most) return dim_of(whole) + static_cast<int64_t>(least);
  for (const auto& [monomial, coefficient] : reduced) {
    if (monomial.size() != 1 || coefficient != 1 || monomial[0]->kind != Kind::quotient) continue;
    const SizeEntry& inner = *monomial[0];
    if (is_named(inner.second) || inner.second.code() > kMaxElements / divisor) continue;
    const Dim others = dim_of(reduced) - inner.code;
    return dim_of(whole) + (inner.first + others * inner.second) / (inner.second * divisor);
  }
  return dim_of(whole) + quotient(dim_of(reduced), divisor, least, most);
}

// max(x, 0), with the sign chosen so that max(-x, 0) is made of the same variable.
Dim positive_part(Dim x) {
  if (surely_at_most(0, x)) return x;
  if (surely_at_most(x, 0)) return 0;
  const SizeEntry& entry = *find_entry(x);
  if (entry.terms.begin()->second < 0) return positive_part(-x) + x;
  return variable({.kind = Kind::positive_part,
                   .text = absl::StrCat("max(", entry.text, ",0)"),
                   .most = entry.most,
                   .first = x});
}

// Fixed sizes wrap around, and `check_shape` finds that.
Dim added(Dim a, Dim b) {
  if (are_fixed(a, b))
    return static_cast<int64_t>(static_cast<uint64_t>(a.code()) + static_cast<uint64_t>(b.code()));
  return dim_of(plus(terms_of(a), terms_of(b)));
}

Dim subtracted(Dim a, Dim b) {
  if (are_fixed(a, b))
    return static_cast<int64_t>(static_cast<uint64_t>(a.code()) - static_cast<uint64_t>(b.code()));
  return dim_of(plus(terms_of(a), terms_of(b), -1));
}

Dim multiplied(Dim a, Dim b) {
  if (are_fixed(a, b))
    return static_cast<int64_t>(static_cast<uint64_t>(a.code()) * static_cast<uint64_t>(b.code()));
  return dim_of(terms_of(a) * terms_of(b));
}

Dim divided(Dim a, Dim b) {
  if (b.code() == 0) fail("the size ", to_string(a), " is divided by 0.");
  if (b.code() == -1) return -a;
  if (are_fixed(a, b)) return rounded_down(a, b);
  if (b.code() < 0 && b.code() >= -kMaxElements) return -a / -b;
  if (const std::optional<Dim> exact = exact_quotient(a, b)) return *exact;
  if (!surely_at_most(0, b))
    fail("the size ", to_string(a), " is divided by ", to_string(b), ", which may be negative.");
  if (!b.is_named()) return divided_by_number(terms_of(a), b);
  const auto divisor = static_cast<long double>(std::max<int64_t>(b.bounds().min, 1));
  const auto [low, high] = interval_of(terms_of(a));
  return quotient(a, b, std::min(std::floor(low / divisor), 0.0L),
                  std::max(std::floor(high / divisor), 0.0L));
}

std::source_location origin_of(Dim a, Dim b) {
  return a.origin().line() != 0 ? a.origin() : b.origin();
}

}  // namespace

Dim arithmetic(Dim a, char operation, Dim b) {
  const auto apply = operation == '+'   ? added
                     : operation == '-' ? subtracted
                     : operation == '*' ? multiplied
                                        : divided;
  return {apply(a, b).code(), origin_of(a, b)};
}

bool comparison(Dim a, std::string_view relation, Dim b) {
  const std::optional<bool> answer = relation == "=="   ? is_equal(a, b)
                                     : relation == "<=" ? is_at_most(a, b)
                                                        : is_at_most(b, a);
  if (answer) return *answer != (relation == "<");
  const std::source_location origin = origin_of(a, b);
  fail(origin.line() == 0 ? "" : absl::StrCat(origin.file_name(), ":", origin.line(), ": "),
       undecided(a, relation, b));
}

}  // namespace internal

using internal::dim_of;
using internal::find_entry;
using internal::SizeEntry;
using internal::terms_of;

Dim::Dim(const std::string& name, DimBounds bounds, std::source_location origin)
    : code_(0), origin_(origin) {
  const auto is_in_word = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  if (name.empty() || absl::ascii_isdigit(name[0]) || !std::ranges::all_of(name, is_in_word))
    internal::fail(
        "the name of a size has letters, digits and underscores, and starts with no digit.");
  if (std::ranges::count(internal::kReserved, name) > 0)
    internal::fail("a size cannot be called '", name,
                   "', which means something else in a graph's text.");
  if (bounds.min < 0 || bounds.min > bounds.max || bounds.max > internal::kMaxElements) {
    internal::fail("the size '", name, "' is from ", bounds.min, " to ", bounds.max,
                   ", but needs 0 <= min <= max <= 2^56.");
  }
  code_ = internal::variable({.kind = SizeEntry::Kind::name,
                              .text = name,
                              .names = {{name, bounds}},
                              .least = static_cast<long double>(bounds.min),
                              .most = static_cast<long double>(bounds.max)});
}

bool Dim::is_named() const { return find_entry(code_) != nullptr; }

DimBounds Dim::bounds() const {
  const SizeEntry* entry = find_entry(code_);
  if (entry == nullptr) return {code_, code_};
  const auto limited = [](long double x) {
    return static_cast<int64_t>(std::clamp<long double>(x, -0x1p61L, 0x1p61L));
  };
  return {limited(entry->least), limited(entry->most)};
}

std::map<std::string, DimBounds> Dim::names() const {
  const SizeEntry* entry = find_entry(code_);
  return entry == nullptr ? internal::DimNames() : entry->names;
}

Dim Dim::with(const DimValues& values) const {
  const SizeEntry* entry = find_entry(code_);
  if (entry == nullptr) return *this;
  switch (entry->kind) {
    case SizeEntry::Kind::name:
      return values.contains(entry->text) ? Dim(values.at(entry->text)) : *this;
    case SizeEntry::Kind::positive_part:
      return max(entry->first.with(values), 0);
    case SizeEntry::Kind::quotient: {
      // A divisor of 0 belongs to an empty tensor.
      const Dim divisor = entry->second.with(values);
      return divisor.code() == 0 ? Dim() : entry->first.with(values) / divisor;
    }
    default: {
      // As polynomials, which notice an overflow.
      internal::Polynomial sum;
      for (const auto& [monomial, coefficient] : entry->terms) {
        internal::Polynomial term = terms_of(1);
        for (const SizeEntry* factor : monomial)
          term = internal::operator*(term, terms_of(Dim(factor->code).with(values)));
        sum = internal::plus(std::move(sum), term, coefficient);
      }
      const Dim result = dim_of(sum);
      if (result.code() > internal::kMaxElements && sum.begin()->first.empty())
        internal::fail("the size ", entry->text, " is too large.");
      return result;
    }
  }
}

Dims::Dims(const Shape& shape, std::source_location origin) {
  for (const int64_t size : shape) emplace_back(size, origin);
}

Dims::operator Shape() const {
  Shape shape;
  for (const Dim dim : *this) shape.push_back(dim.code());
  return shape;
}

Dim max(Dim a, Dim b) {
  if (internal::surely_at_most(a, b)) return b;
  return internal::surely_at_most(b, a) ? a : b + internal::positive_part(a - b);
}

Dim min(Dim a, Dim b) {
  if (internal::surely_at_most(a, b)) return a;
  return internal::surely_at_most(b, a) ? b : a - internal::positive_part(a - b);
}

std::string to_string(Dim dim) {
  const SizeEntry* entry = find_entry(dim.code());
  return entry == nullptr ? absl::StrCat(dim.code()) : entry->text;
}

std::ostream& operator<<(std::ostream& out, Dim dim) { return out << to_string(dim); }

}  // namespace plait
