#include "plait/trace/ops/ctc.h"

#include <limits>
#include <tuple>
#include <utility>

#include "plait/trace/control_flow.h"
#include "plait/trace/ops/arguments.h"
#include "plait/trace/ops/checked.h"
#include "plait/trace/ops/create.h"
#include "plait/trace/ops/cumulative.h"
#include "plait/trace/ops/elementwise.h"
#include "plait/trace/ops/index.h"
#include "plait/trace/ops/shape.h"
#include "plait/trace/trace.h"

namespace plait {
namespace {

using internal::Call;
using internal::log_add_exp;

constexpr double kImpossible = -std::numeric_limits<double>::infinity();

// Each state gets the value of the one `count` before it.
Tensor shifted(const Tensor& x, int64_t count, Scalar filler) {
  return slice(pad(x, {{0, 0}, {count, 0}}, filler), 1, 0, x.size(1));
}

Tensor length_column(const Call& call, const Tensor& lengths, Dim examples, Dim most) {
  if (!is_integer(call.type_of(lengths).dtype) || lengths.type().shape != Shape{examples}) {
    call.fail("the lengths must be integers [", to_string(examples), "], not ",
              to_string(lengths.type()), ".");
  }
  const Tensor column = unsqueeze(cast(lengths, i64), 1);
  return checked(column, clamp(column, 0, most) == column, "a length of ctc_loss is out of range");
}

// The states' classes: the labels, with blanks around and between them and after the last.
Tensor state_classes(const Tensor& targets, const Tensor& counts, int64_t blank) {
  const Tensor is_label = iota(targets.size(1)) < counts;
  const Tensor labels = where(is_label, cast(targets, i64), blank);
  const Tensor pairs = flatten(stack({full(labels.shape(), blank, i64), labels}, 2), 1);
  return pad(pairs, {{0, 0}, {0, 1}}, blank);
}

}  // namespace

Tensor ctc_loss(const TensorArg& log_probabilities, const Tensor& targets,
                const Tensor& input_lengths, const Tensor& target_lengths,
                const CtcOptions& options) {
  const Call call("ctc_loss", log_probabilities);
  const TensorType& type = log_probabilities.type();
  if (type.rank() != 3 || !is_float(type.dtype)) {
    call.fail("the log-probabilities are ", to_string(type),
              ", but must be floats [time, N, classes].");
  }
  const Dim time = type.shape[0];
  const Dim examples = type.shape[1];
  if (!is_integer(call.type_of(targets).dtype) || targets.rank() != 2 ||
      targets.type().shape[0] != examples.code()) {
    call.fail("the targets are ", to_string(targets.type()), ", but must be integers [",
              to_string(examples), ", length].");
  }
  if (options.blank < 0 || internal::surely_at_most(type.shape[2], options.blank)) {
    call.fail("blank ", options.blank, " is no class of ", to_string(type), ".");
  }
  const Tensor durations = length_column(call, input_lengths, examples, time);
  const Tensor counts = length_column(call, target_lengths, examples, targets.size(1));
  const Tensor classes = state_classes(targets, counts, options.blank);
  const Tensor may_skip = classes != shifted(classes, 2, options.blank);
  const Tensor is_read = reshape(iota(time), {time, 1, 1}) < durations;
  const Tensor scores = internal::at_least_f32(log_probabilities);
  const Tensor emitted = where(is_read, gather(scores, 2, unsqueeze(classes, 0)), 0);

  const Tensor certain = zeros(classes.shape(), scores.dtype());
  const Tensor start = where(iota(classes.size(1)) == 0, certain, kImpossible);
  const auto step = [&](const Tensor& alpha, const std::pair<Tensor, Tensor>& now) {
    const Tensor skipping = where(may_skip, shifted(alpha, 2, kImpossible), kImpossible);
    const Tensor arriving =
        log_add_exp(log_add_exp(alpha, shifted(alpha, 1, kImpossible)), skipping);
    return std::pair(where(now.second, arriving + now.first, alpha), std::tuple());
  };
  const Tensor alpha = scan(step, start, std::pair(emitted, is_read)).first;
  const Tensor ending = log_add_exp(alpha, shifted(alpha, 1, kImpossible));
  return internal::back_to_half(-squeeze(gather(ending, 1, counts * 2), 1), type.dtype);
}

}  // namespace plait
