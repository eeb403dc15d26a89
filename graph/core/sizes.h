// What the library asks of a size that may have a name. An answer holds for all values of the
// names.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "plait/graph/core/dim.h"

namespace plait::internal {

using DimNames = std::map<std::string, DimBounds>;

inline bool is_named(int64_t size) { return size >= int64_t{1} << 62 && Dim(size).is_named(); }
bool any_named(std::span<const int64_t> sizes);

// False where that cannot be shown.
bool surely_at_most(Dim a, Dim b);
inline bool surely_less(Dim a, Dim b) {
  return is_named(a) || is_named(b) ? surely_at_most(a, b - 1) : a.code() < b.code();
}
inline bool may_be_zero(Dim size) { return !surely_less(0, size); }
// Nothing if the bounds leave it open.
std::optional<bool> is_at_most(Dim a, Dim b);
std::optional<bool> is_equal(Dim a, Dim b);
// "whether `question` depends on ...", with the names of both sides.
std::string undecided(Dim a, std::string_view comparison, Dim b);

// Nothing unless `b` is a factor of `a` as they are written.
std::optional<Dim> exact_quotient(Dim a, Dim b);
inline Dim divided_up(Dim a, Dim b) { return (a + b - 1) / b; }

// Whether it never shrinks as a name grows.
bool is_increasing(Dim size);

// `size`, or a failure that says that `what` must be fixed.
int64_t fixed_size(Dim size, std::string_view what);

// Fails if a name would have two sets of bounds.
void add_names(DimNames& all, const DimNames& more);
// Fails if `names` has it already, or if no Dim could be so.
void declare_size(DimNames& names, const std::string& name, DimBounds bounds);

// Reads an expression from the start of `text`, and leaves the rest.
Dim parse_dim(std::string_view& text, const DimNames& names);
Dim parse_whole_dim(std::string_view text, const DimNames& names);

}  // namespace plait::internal
