#include "plait/rewrite/padding/padded_tensor.h"

#include <algorithm>
#include <ranges>

#include "plait/graph/core/size_terms.h"
#include "plait/trace/ops.h"

namespace plait::internal {
namespace {

// A fixed size joins the one before it, since the first of those are the first of their product.
Factors flattened(const AxisFactors& factors) {
  Factors all;
  for (const Factors& own : factors) {
    for (const int64_t factor : own) {
      if (!all.empty() && !is_named(factor)) {
        all.back() = Dim(all.back()) * factor;
      } else if (factor != 1) {
        all.push_back(factor);
      }
    }
  }
  return all;
}

}  // namespace

Tensor along(const Tensor& values, int64_t axis, int64_t rank) {
  Shape shape(rank, 1);
  shape[axis] = values.size(0);
  return reshape(values, shape);
}

AxisFactors plain_factors(const Shape& shape) {
  AxisFactors factors;
  for (const int64_t size : shape) factors.push_back(size == 1 ? Factors() : Factors{size});
  return factors;
}

std::optional<AxisFactors> regrouped(const AxisFactors& factors, const Shape& shape) {
  Factors left = flattened(factors);
  std::ranges::reverse(left);
  AxisFactors result;
  for (Dim wanted : shape) {
    Factors own;
    while (wanted.code() != 1) {
      if (left.empty()) return std::nullopt;
      if (const std::optional<Dim> rest = exact_quotient(wanted, left.back())) {
        own.push_back(left.back());
        left.pop_back();
        wanted = *rest;
        continue;
      }
      const std::optional<Dim> inner = exact_quotient(left.back(), wanted);
      if (!inner || inner->is_named()) return std::nullopt;
      own.push_back(std::exchange(wanted, 1));
      left.back() = *inner;
    }
    result.push_back(flattened({own}));
  }
  return result;
}

Padding::Padding(DimValues largest, const Tensor& real) : largest_(std::move(largest)) {
  int64_t position = 0;
  for (const auto& entry : largest_) by_name_[entry.first] = select(real, 0, position++);
}

Shape Padding::room_for(Shape shape) const {
  for (int64_t& size : shape) size = room_for(size);
  return shape;
}

Tensor Padding::real(Dim size) {
  if (const auto known = real_.find(size); known != real_.end()) return known->second;
  const SizeEntry* entry = find_entry(size);
  Tensor value;
  if (entry == nullptr) {
    value = full({}, size.code(), i64);
  } else if (entry->kind == SizeEntry::Kind::name) {
    value = by_name_.at(entry->text);
  } else if (entry->kind == SizeEntry::Kind::positive_part) {
    value = maximum(real(entry->first), 0);
  } else if (entry->kind == SizeEntry::Kind::quotient) {
    const Tensor numerator = real(entry->first);
    value = floor_divide(numerator, maximum(real(entry->second), 1));
  } else {
    value = real(0);
    for (const auto& [monomial, coefficient] : entry->terms) {
      Tensor term = real(coefficient);
      for (const SizeEntry* factor : monomial) term *= real(factor->code);
      value += term;
    }
  }
  return real_[size] = value;
}

// For each element of an axis, its place within each factor.
Tensors Padding::positions(const Factors& factors) {
  const Shape room = room_for(factors);
  Tensors digits;
  for (int64_t i = 0; i < std::ssize(room); ++i)
    digits.push_back(flatten(broadcast_to(along(iota(room[i]), i, std::ssize(room)), room)));
  return digits;
}

std::optional<Tensor> Padding::is_real(const AxisFactors& factors, const Ints& axes) {
  std::optional<Tensor> all;
  for (const int64_t axis : axes) {
    if (!any_named(factors[axis])) continue;
    const Tensors digits = positions(factors[axis]);
    for (size_t i = 0; i < digits.size(); ++i) {
      if (!is_named(factors[axis][i])) continue;
      const Tensor own = along(digits[i] < real(factors[axis][i]), axis, std::ssize(factors));
      all = all ? logical_and(*all, own) : own;
    }
  }
  return all;
}

PaddedTensor Padding::filled(PaddedTensor x, const Ints& axes, Scalar filler) {
  const bool is_zero = filler.to_double() == 0;
  if (is_zero && x.has_zeros) return x;
  const std::optional<Tensor> keeps = is_real(x.factors, axes);
  if (!keeps) return x;
  const Tensor other = full({}, filler, x.tensor.dtype());
  x.tensor = where(*keeps, x.tensor, other);
  const bool is_whole =
      std::ranges::none_of(without(range(x.tensor.rank()), axes),
                           [&](int64_t axis) { return any_named(x.factors[axis]); });
  x.has_zeros = is_zero && is_whole;
  return x;
}

PaddedTensor Padding::with_factors(PaddedTensor x, int64_t axis, const Factors& factors) {
  const Factors& own = x.factors[axis];
  if (own == factors || own.empty() || factors.empty()) return x;
  // Each place's number among the real elements, and then where `x` has that one.
  const Tensors digits = positions(factors);
  Tensor number = digits[0];
  for (size_t i = 1; i < factors.size(); ++i) number = number * real(factors[i]) + digits[i];
  Tensor place = real(0);
  int64_t stride = 1;
  for (const int64_t factor : own | std::views::drop(1) | std::views::reverse) {
    const Tensor size = maximum(real(factor), 1);
    place += remainder(number, size) * stride;
    number = floor_divide(number, size);
    stride *= room_for(factor);
  }
  place += minimum(number, room_for(own[0]) - 1) * stride;
  x.tensor = take(x.tensor, axis, place);
  x.factors[axis] = factors;
  x.has_zeros = false;
  return x;
}

PaddedTensor Padding::reshaped(const PaddedTensor& x, const Shape& shape) {
  if (const std::optional<AxisFactors> factors = regrouped(x.factors, shape))
    return {reshape(x.tensor, room_for(shape)), *factors, x.has_zeros};
  // The elements move, but only within the axes after those that stay.
  int64_t kept = 0;
  while (kept + 1 < std::min(std::ssize(shape), x.tensor.rank()) &&
         product(x.factors[kept]) == shape[kept])
    ++kept;
  AxisFactors outer(x.factors.begin(), x.factors.begin() + kept);
  const AxisFactors inner = plain_factors(tail(shape, std::ssize(shape) - kept));
  PaddedTensor rows = {flatten(x.tensor, kept), outer};
  rows.factors.push_back(flattened({x.factors.begin() + kept, x.factors.end()}));
  rows = with_factors(rows, kept, flattened(inner));
  outer.insert(outer.end(), inner.begin(), inner.end());
  return {reshape(rows.tensor, room_for(shape)), outer};
}

}  // namespace plait::internal
