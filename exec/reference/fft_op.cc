// The Fourier transform, in double precision.
#include "plait/exec/fft/host_fft.h"
#include "plait/exec/reference/evaluation.h"

namespace plait::internal {

Array evaluate_fft(const Evaluation& e) {
  const int64_t count = e.result.num_elements();
  Reals result(count);
  host_fft(fft_form(e.shape(0), e.attributes), count / product(e.attributes.ints("size")),
           widened<double>(e.operands[0]).data(), result.data(),
           [](int64_t lines, double /*cost*/, auto body) { body(0, lines); });
  return rounded(result, e.result);
}

}  // namespace plait::internal
