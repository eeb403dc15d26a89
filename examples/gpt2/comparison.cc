#include "plait/examples/gpt2/comparison.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "absl/strings/str_format.h"
#include "plait/examples/support.h"

namespace gpt2 {

using namespace plait;
using examples::check;

Comparison compare(const Record& record, const Arrays& weights, const Tolerance& tolerance,
                   Device device) {
  const DType precision = tolerance.precision;
  const auto loss_in_precision = [&](const Params& params, const Tensor& tokens) {
    if (precision == bf16) return autocast(loss, bf16)(params, tokens);
    return loss(tree_map([&](const Tensor& p) { return cast(p, precision); }, params), tokens);
  };
  const auto step = jit(value_and_grad(loss_in_precision), {.device = device});
  const auto [result, gradients] = check(step(weights, record.tokens));

  const double value = check(result.to_vector<double>())[0];
  const double loss_error = std::abs(value / record.loss - 1);
  const std::map<std::string, double> errors = gradient_errors(record, gradients);
  const auto& [worst, worst_error] =
      *std::ranges::max_element(errors, {}, [](const auto& entry) { return entry.second; });
  return {.passed = loss_error <= tolerance.loss && worst_error <= tolerance.gradient,
          .description = absl::StrFormat(
              "%-4s  loss %.6f, off by %.1e (at most %.0e); worst gradient off by %.1e (at most "
              "%.0e), in %s",
              to_string(precision), value, loss_error, tolerance.loss, worst_error,
              tolerance.gradient, worst)};
}

}  // namespace gpt2
