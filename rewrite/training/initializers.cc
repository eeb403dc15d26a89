#include "plait/rewrite/training/initializers.h"

#include <algorithm>
#include <cmath>

#include "plait/rewrite/training/checks.h"
#include "plait/trace/ops/elementwise.h"
#include "plait/trace/ops/random.h"
#include "plait/trace/ops/shape.h"
#include "plait/trace/trace.h"

namespace plait {
namespace {

enum class Fan : uint8_t { in, average };
enum class Draw : uint8_t { uniform, normal };

// With the variance `scale` / fan. A half type is rounded once.
Tensor scaled_draw(const char* name, const TensorArg& key, const Shape& shape, DType dtype,
                   double scale, Fan which, Draw draw) {
  const internal::Call call(name, key);
  if (!is_float(dtype)) call.fail("the type must be a float, not ", to_string(dtype), ".");
  if (shape.size() < 2 || internal::any_named(shape)) {
    call.fail("the shape is ", internal::bracketed(shape), ", but needs two or more fixed sizes.");
  }
  const auto outputs = static_cast<double>(shape[0]);
  const auto inputs = static_cast<double>(shape[1]);
  double fan = which == Fan::in ? inputs : (inputs + outputs) / 2;
  for (size_t i = 2; i < shape.size(); ++i) fan *= static_cast<double>(shape[i]);
  const double variance = scale / std::max(fan, 1.0);
  const DType wide = internal::working_type(dtype);
  const Tensor weight = draw == Draw::normal
                            ? random_normal(key, shape, wide) * std::sqrt(variance)
                            : (random_uniform(key, shape, wide) - 0.5) * std::sqrt(12 * variance);
  return wide == dtype ? weight : cast(weight, dtype);
}

}  // namespace

Tensor KeySequence::next(std::source_location location) {
  const internal::Call call("KeySequence::next", location);
  const Tensor keys = random_split(key_);
  key_ = select(keys, 0, 0);
  return select(keys, 0, 1);
}

Tensor xavier_uniform(const TensorArg& key, const Shape& shape, DType dtype) {
  return scaled_draw("xavier_uniform", key, shape, dtype, 1, Fan::average, Draw::uniform);
}

Tensor xavier_normal(const TensorArg& key, const Shape& shape, DType dtype) {
  return scaled_draw("xavier_normal", key, shape, dtype, 1, Fan::average, Draw::normal);
}

Tensor kaiming_uniform(const TensorArg& key, const Shape& shape, DType dtype) {
  return scaled_draw("kaiming_uniform", key, shape, dtype, 2, Fan::in, Draw::uniform);
}

Tensor kaiming_normal(const TensorArg& key, const Shape& shape, DType dtype) {
  return scaled_draw("kaiming_normal", key, shape, dtype, 2, Fan::in, Draw::normal);
}

}  // namespace plait
