// The Fourier transform. Complex values exist only between these few ops.
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "plait/graph/fft_form.h"
#include "plait/interop/stablehlo/rules.h"

namespace plait::internal::stablehlo {
namespace {

// A complex Value has the type of its parts.
std::string complex_text(const TensorType& type) {
  const std::string part = to_string(type.dtype);
  return absl::StrReplaceAll(type_text(type), {{part, "complex<" + part + ">"}});
}

Value part_of(Builder& b, const Value& x, int64_t part) {
  const int64_t rank = x.type.rank();
  const Shape shape = head(x.shape(), rank - 1);
  return b.reshape(
      b.slice(x, joined(Ints(rank - 1), {part}), joined(shape, {part + 1}), Ints(rank, 1)), shape);
}

// StableHLO leaves IRFFT open for a spectrum that no real signal has. The signal is also the real
// part of a complex transform, in which each frequency stands in for its mirror image.
Value one_sided(Builder& b, const Value& x, int64_t length) {
  const int64_t axis = x.type.rank() - 1;
  const Value frequency = b.iota({i64, x.shape()}, axis);
  const Value has_mirror = b.apply(
      "and", {b.compare("GT", frequency, 0), b.compare("LT", frequency, ceil_div(length, 2))});
  const Value weighted = b.select(has_mirror, b.apply("add", {x, x}), x);
  const Shape others = head(x.shape(), axis);
  const Values parts = {weighted,
                        b.full({x.dtype(), joined(others, {length - x.shape()[axis]})}, 0)};
  return b.typed(absl::StrCat("stablehlo.concatenate ", name_list(parts), ", dim = ", axis), parts,
                 {{x.dtype(), joined(others, {length})}})[0];
}

Value joined_parts(Builder& b, const Value& pairs, const FftForm& form) {
  Values parts;
  for (const int64_t part : {0, 1}) {
    const Value x = part_of(b, pairs, part);
    parts.push_back(form.is_real ? one_sided(b, x, form.lengths.back()) : x);
  }
  return b.emit({parts[0].type},
                absl::StrCat("stablehlo.complex ", name_list(parts), " : (",
                             type_list(types_of(parts)), ") -> ", complex_text(parts[0].type)))[0];
}

}  // namespace

Value fft(Builder& b, const Value& x, const Attributes& attributes, const TensorType& result) {
  const FftForm form = fft_form(x.shape(), attributes);
  const bool takes_reals = form.is_real && !form.inverse;
  const TensorType type = {result.dtype, head(result.shape, result.rank() - 1)};
  const Value given = takes_reals ? part_of(b, x, 0) : joined_parts(b, x, form);
  const char* kind = takes_reals ? "RFFT" : form.inverse ? "IFFT" : "FFT";
  const Value z =
      b.emit({type}, absl::StrCat("stablehlo.fft ", given.name, ", type = ", kind,
                                  ", length = ", list(form.lengths), " : (",
                                  takes_reals ? type_text(given.type) : complex_text(given.type),
                                  ") -> ", complex_text(type)))[0];
  Values parts;
  for (int64_t part = 0; part < result.shape.back(); ++part) {
    const Value y =
        b.emit({type}, absl::StrCat(part == 0 ? "stablehlo.real " : "stablehlo.imag ", z.name,
                                    " : (", complex_text(type), ") -> ", type_text(type)))[0];
    parts.push_back(b.reshape(y, joined(type.shape, {1})));
  }
  const Value y =
      b.typed(absl::StrCat("stablehlo.concatenate ", name_list(parts), ", dim = ", type.rank()),
              parts, {result})[0];
  // StableHLO's inverse divides by the number of points.
  return form.inverse ? b.apply("multiply", {y, b.like(y, product(form.lengths))}) : y;
}

}  // namespace plait::internal::stablehlo
