// A tensor with room for larger sizes, and where its real elements lie.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "plait/graph/core/sizes.h"
#include "plait/trace/trace.h"

namespace plait::internal {

// The sizes whose product an axis is, outermost first. Each has room for its own largest value, so
// an element is real if it is among the first of each. A fixed one comes only first.
using Factors = Ints;
using AxisFactors = std::vector<Factors>;

// Each axis by itself.
AxisFactors plain_factors(const Shape& shape);
// The same elements in the same places, as axes of `shape`. Nothing if they would have to move.
std::optional<AxisFactors> regrouped(const AxisFactors& factors, const Shape& shape);

struct PaddedTensor {
  Tensor tensor;
  AxisFactors factors;
  bool has_zeros = false;  // in all its padding, which otherwise may hold anything
};

// Records, in the current trace, what depends on the real sizes.
class Padding {
 public:
  // `real` is an i64 for each of `largest`, in the order of the names.
  Padding(DimValues largest, const Tensor& real);

  const DimValues& largest() const { return largest_; }
  int64_t room_for(Dim size) const { return size.with(largest_); }
  Shape room_for(Shape shape) const;
  // An i64 scalar.
  Tensor real(Dim size);

  // Whether each element is real along these axes. It broadcasts, and is nothing if all are.
  std::optional<Tensor> is_real(const AxisFactors& factors, const Ints& axes);
  // With `filler` in the padding of these axes.
  PaddedTensor filled(PaddedTensor x, const Ints& axes, Scalar filler);
  PaddedTensor with_factors(PaddedTensor x, int64_t axis, const Factors& factors);
  PaddedTensor reshaped(const PaddedTensor& x, const Shape& shape);

 private:
  Tensors positions(const Factors& factors);

  DimValues largest_;
  std::map<int64_t, Tensor> real_;  // by code
  std::map<std::string, Tensor> by_name_;
};

// `values`, a vector, along `axis` of a tensor of that rank.
Tensor along(const Tensor& values, int64_t axis, int64_t rank);

}  // namespace plait::internal
