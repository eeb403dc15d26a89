// The type rule of the Fourier transform.
#include "plait/graph/core/fail.h"
#include "plait/graph/fft_form.h"
#include "plait/graph/type_rules/type_rules.h"

namespace plait::internal {

Types fft_type(const Types& operands, const Attributes& attributes) {
  const TensorType& input = operands[0];
  const Ints& size = attributes.ints("size");
  const int64_t core = std::ssize(size);
  if (input.dtype != f32 && input.dtype != f64) {
    fail("the operand must be f32 or f64, not ", to_string(input), ". Cast it first.");
  }
  if (core < 2 || core > kMaxFftRank + 1 || core > input.rank()) {
    fail("the size ", bracketed(size), " must be that of 2 to ", kMaxFftRank + 1, " last axes of ",
         to_string(input), ".");
  }
  const int64_t from = input.shape.back();
  const int64_t to = size.back();
  if ((from != 1 && from != 2) || (to != 1 && to != 2) || (from == 1 && to == 1)) {
    fail("cannot transform ", to_string(input), " to the size ", bracketed(size),
         ". Both must end in 2, for complex numbers, or one of them in 1.");
  }
  const FftForm form = fft_form(input.shape, attributes);
  if (from != to && form.inverse != (to == 1)) {
    fail("a transform ", to == 1 ? "to real numbers must be" : "of real numbers cannot be",
         " inverse.");
  }
  for (const int64_t length : form.lengths) {
    if (surely_less(length, 1)) fail("the lengths ", bracketed(form.lengths), " must be positive.");
  }
  if ((to == 1 ? tail(input.shape, core) : size) != joined(form.spectrum(), {2})) {
    fail("cannot transform ", to_string(input), " to the size ", bracketed(size), ". Lengths of ",
         bracketed(form.lengths), " have ", bracketed(form.spectrum()), " frequencies.");
  }
  return {{input.dtype, joined(head(input.shape, input.rank() - core), size)}};
}

}  // namespace plait::internal
