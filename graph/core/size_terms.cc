#include "plait/graph/core/size_terms.h"

#include <algorithm>
#include <array>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <unordered_map>

#include "plait/graph/core/fail.h"

namespace plait::internal {
namespace {

// So that a file cannot make expressions grow without end.
constexpr size_t kMaxTerms = 64;
constexpr size_t kMaxDegree = 10;
constexpr size_t kMaxText = 1 << 12;
constexpr size_t kMaxEntries = 1 << 18;

struct Table {
  std::shared_mutex mutex;
  std::unordered_map<int64_t, std::unique_ptr<SizeEntry>> entries;
};

Table& table() {
  static auto* const all = new Table;  // Another thread may still be tracing at exit.
  return *all;
}

[[noreturn]] void fail_too_long() { fail("an expression of named sizes is too long."); }

// FNV-1a, since a code must be the same in every process.
int64_t code_for(const SizeEntry& entry) {
  std::string key = entry.text;
  for (const auto& [name, bounds] : entry.names)
    absl::StrAppend(&key, " ", bounds.min, " ", bounds.max);
  uint64_t hash = 0xcbf29ce484222325;
  for (const char c : key) hash = (hash ^ static_cast<uint8_t>(c)) * 0x100000001b3;
  return static_cast<int64_t>((hash ^ hash >> 29) >> 3 | uint64_t{1} << 62);
}

Dim interned(SizeEntry entry) {
  if (entry.text.size() > kMaxText) fail_too_long();
  entry.code = code_for(entry);
  const std::lock_guard lock(table().mutex);
  auto& entries = table().entries;
  if (const auto known = entries.find(entry.code); known != entries.end()) {
    if (known->second->text != entry.text) fail_internal("two sizes have one code: ", entry.text);
    return entry.code;
  }
  if (entries.size() == kMaxEntries) {
    fail_with(absl::StatusCode::kResourceExhausted, "the process has met ", kMaxEntries,
              " expressions of named sizes, which is the limit.");
  }
  auto kept = std::make_unique<SizeEntry>(std::move(entry));
  if (kept->kind != SizeEntry::Kind::polynomial) kept->terms = {{{kept.get()}, 1}};
  const int64_t code = kept->code;
  entries.emplace(code, std::move(kept));
  return code;
}

std::string text_of(const Polynomial& terms) {
  std::string text;
  for (const auto& [monomial, coefficient] : terms) {
    const bool shows_number = monomial.empty() || (coefficient != 1 && coefficient != -1);
    const std::string number = absl::StrCat(coefficient);
    text += coefficient < 0 ? "-" : text.empty() ? "" : "+";
    if (shows_number) text += number.substr(coefficient < 0 ? 1 : 0);
    const bool is_product = monomial.size() + (shows_number ? 1 : 0) > 1;
    for (size_t i = 0; i < monomial.size(); ++i) {
      const bool needs_brackets = is_product && monomial[i]->kind == SizeEntry::Kind::quotient;
      absl::StrAppend(&text, i > 0 || shows_number ? "*" : "", needs_brackets ? "(" : "",
                      monomial[i]->text, needs_brackets ? ")" : "");
    }
  }
  return text;
}

bool comes_first(const SizeEntry* a, const SizeEntry* b) {
  return std::tie(a->text, a->code) < std::tie(b->text, b->code);
}

int64_t times(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) fail_too_long();
  return result;
}

}  // namespace

bool MonomialOrder::operator()(const Monomial& a, const Monomial& b) const {
  if (a.size() != b.size()) return a.size() > b.size();
  return std::ranges::lexicographical_compare(a, b, comes_first);
}

void add_names(DimNames& all, const DimNames& more) {
  for (const auto& [name, bounds] : more) {
    if (all.try_emplace(name, bounds).first->second != bounds)
      fail("two sizes are called '", name, "', and their bounds differ.");
  }
}

const SizeEntry* find_entry(int64_t code) {
  if (code < int64_t{1} << 62) return nullptr;
  const std::shared_lock lock(table().mutex);
  const auto known = table().entries.find(code);
  return known == table().entries.end() ? nullptr : known->second.get();
}

Polynomial terms_of(Dim dim) {
  if (const SizeEntry* entry = find_entry(dim.code())) return entry->terms;
  return dim.code() == 0 ? Polynomial() : Polynomial{{{}, dim.code()}};
}

Dim dim_of(Polynomial terms) {
  if (terms.empty()) return {};
  const auto& [first, coefficient] = *terms.begin();
  if (first.empty()) return coefficient;
  if (terms.size() == 1 && first.size() == 1 && coefficient == 1) return first[0]->code;
  SizeEntry entry = {.text = text_of(terms)};
  std::tie(entry.least, entry.most) = interval_of(terms);
  for (const auto& term : terms) {
    for (const SizeEntry* factor : term.first) {
      add_names(entry.names, factor->names);
      entry.depth = std::max(entry.depth, factor->depth);
    }
  }
  entry.terms = std::move(terms);
  return interned(std::move(entry));
}

Dim variable(SizeEntry entry) {
  constexpr int kMaxDepth = 48;
  for (const Dim operand : {entry.first, entry.second}) {
    const SizeEntry* inner = find_entry(operand.code());
    if (inner == nullptr) continue;
    add_names(entry.names, inner->names);
    entry.depth = std::max(entry.depth, inner->depth + 1);
  }
  if (entry.depth > kMaxDepth) fail_too_long();
  return interned(std::move(entry));
}

void add_term(Polynomial& sum, const Monomial& monomial, int64_t coefficient) {
  int64_t& total = sum[monomial];
  if (__builtin_add_overflow(total, coefficient, &total) || sum.size() > kMaxTerms ||
      monomial.size() > kMaxDegree) {
    fail_too_long();
  }
  if (total == 0) sum.erase(monomial);
}

Polynomial operator*(const Polynomial& a, const Polynomial& b) {
  Polynomial result;
  for (const auto& [left, x] : a) {
    for (const auto& [right, y] : b) {
      Monomial both;
      std::ranges::merge(left, right, std::back_inserter(both), comes_first);
      add_term(result, both, times(x, y));
    }
  }
  return result;
}

Polynomial plus(Polynomial a, const Polynomial& b, int64_t factor) {
  for (const auto& [monomial, coefficient] : b) add_term(a, monomial, times(coefficient, factor));
  return a;
}

std::pair<long double, long double> interval_of(const Polynomial& terms) {
  long double least = 0;
  long double most = 0;
  for (const auto& [monomial, coefficient] : terms) {
    auto low = static_cast<long double>(coefficient);
    long double high = low;
    for (const SizeEntry* factor : monomial) {
      const std::array corners = {low * factor->least, low * factor->most, high * factor->least,
                                  high * factor->most};
      low = std::ranges::min(corners);
      high = std::ranges::max(corners);
    }
    least += low;
    most += high;
  }
  return {least, most};
}

}  // namespace plait::internal
