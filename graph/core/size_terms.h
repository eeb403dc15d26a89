// The form of a named size: a polynomial whose variables are names, quotients and max(x, 0). Equal
// ones have one code, for the life of the process.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "plait/graph/core/sizes.h"

namespace plait::internal {

struct SizeEntry;

using Monomial = std::vector<const SizeEntry*>;  // of variables, in the order of their texts

// By degree first, the highest first, so that the first term of a product is that of the first
// terms.
struct MonomialOrder {
  bool operator()(const Monomial& a, const Monomial& b) const;
};

using Polynomial = std::map<Monomial, int64_t, MonomialOrder>;  // with no coefficient of 0

struct SizeEntry {
  enum class Kind : uint8_t { polynomial, name, quotient, positive_part };

  Kind kind = Kind::polynomial;
  int64_t code = 0;
  std::string text;
  Polynomial terms;  // A variable is its own only term.
  DimNames names;
  long double least = 0;
  long double most = 0;
  int depth = 0;
  Dim first;   // the numerator, or the x of max(x, 0)
  Dim second;  // the divisor
};

// Null for a fixed size.
const SizeEntry* find_entry(int64_t code);
Polynomial terms_of(Dim dim);
Dim dim_of(Polynomial terms);
// Its `kind`, text, bounds and operands or name are set.
Dim variable(SizeEntry entry);

void add_term(Polynomial& sum, const Monomial& monomial, int64_t coefficient);
Polynomial operator*(const Polynomial& a, const Polynomial& b);
// With `factor` times `b` added.
Polynomial plus(Polynomial a, const Polynomial& b, int64_t factor = 1);

// By the bounds of each variable alone.
std::pair<long double, long double> interval_of(const Polynomial& terms);

}  // namespace plait::internal
