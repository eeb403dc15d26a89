#include "plait/trace/ops/random.h"

#include <cmath>
#include <limits>
#include <numbers>
#include <vector>

#include "plait/graph/core/element.h"
#include "plait/trace/ops/checked.h"
#include "plait/trace/ops/elementwise.h"
#include "plait/trace/ops/reduce.h"
#include "plait/trace/ops/selection.h"
#include "plait/trace/ops/shape.h"
#include "plait/trace/trace.h"

namespace plait {
namespace {

using internal::Call;
using internal::joined;
using internal::Op;
using internal::record;

// New keys have counters of their own, so that no draw from a key gives its children away.
enum class Stream : uint8_t { draws, keys };

// `shape` of them for each of `keys`.
Tensor words_of(const Tensor& keys, const Shape& shape, Stream stream) {
  return reshape(record(Op::random_bits, {keys},
                        {{"offset", int64_t{0}},
                         {"size", internal::product(shape)},
                         {"stream", static_cast<int64_t>(stream)}}),
                 joined(internal::head(keys.shape(), keys.rank() - 1), shape));
}

Tensor words(const Call& call, const Tensor& key, const Shape& shape,
             Stream stream = Stream::draws) {
  if (call.type_of(key) != TensorType{u32, {2}}) {
    call.fail("the key is ", to_string(key.type()), ", but must be u32[2].\nGet one from make_key ",
              "or a row of random_split, and use vmap for several.");
  }
  try {
    internal::check_graph_shape(shape);
  } catch (const Error& error) {
    call.fail(error.what());
  }
  return words_of(key, shape, stream);
}

// Uniform in [0, 2^count), for a count of at most 63.
Tensor integers_of_bits(const Call& call, const Tensor& key, const Shape& shape, int count) {
  if (count <= 32) return floor_divide(words(call, key, shape), int64_t{1} << (32 - count));
  const Tensor pairs = cast(words(call, key, joined(shape, {2})), i64);
  const Tensor high = floor_divide(select(pairs, -1, 0), int64_t{1} << (64 - count));
  const Tensor shifted = high * (int64_t{1} << 32);
  return shifted + select(pairs, -1, 1);
}

int significant_bits(DType dtype) {
  if (is_half(dtype)) return dtype == f16 ? 11 : 8;
  return dtype == f64 ? 53 : 24;
}

void check_float(const Call& call, DType dtype) {
  if (!is_float(dtype)) {
    call.fail("the type must be a float, not ", to_string(dtype), ". See random_integers.");
  }
}

}  // namespace

Array make_key(uint64_t seed) {
  const std::vector<uint32_t> halves = {static_cast<uint32_t>(seed),
                                        static_cast<uint32_t>(seed >> 32)};
  return internal::value_or_throw(Array::from_values({u32, {2}}, halves));
}

Tensor random_split(const TensorArg& key, int64_t count) {
  const Call call("random_split", key);
  return words(call, key, {count, 2}, Stream::keys);
}

Tensor internal::split_keys(const Tensor& keys, int64_t count) {
  return words_of(keys, {count, 2}, Stream::keys);
}

// Any op but a view gives a key that counts as a new one.
Tensor reuse_key(const TensorArg& key) {
  const Call call("reuse_key", key);
  return record(Op::stop_gradient, {key});
}

Tensor random_bits(const TensorArg& key, const Shape& shape) {
  const Call call("random_bits", key);
  return words(call, key, shape);
}

// Takes only as many bits as the type holds, so that nothing rounds up to 1.
Tensor random_uniform(const TensorArg& key, const Shape& shape, DType dtype) {
  const Call call("random_uniform", key);
  check_float(call, dtype);
  const int bits = significant_bits(dtype);
  return cast(integers_of_bits(call, key, shape, bits), dtype) * std::ldexp(1.0, -bits);
}

// The Box-Muller transform. Its inputs are in (0, 1], and rounding keeps the small ones, which make
// the tails, apart.
Tensor random_normal(const TensorArg& key, const Shape& shape, DType dtype) {
  const Call call("random_normal", key);
  check_float(call, dtype);
  const int bits = dtype == f64 ? 63 : 32;
  const Tensor integers = integers_of_bits(call, key, joined(shape, {2}), bits);
  const auto fraction = [&](int64_t which) {
    const Tensor whole = cast(select(integers, -1, which), internal::accumulator_type(dtype));
    return (whole + 0.5) * std::ldexp(1.0, -bits);
  };
  const Tensor radius = sqrt(log(fraction(0)) * -2);
  const Tensor normal = radius * cos(fraction(1) * (2 * std::numbers::pi));
  return internal::Trace::current().cast_if_needed(normal, dtype, internal::kRuleCast);
}

Tensor random_bernoulli(const TensorArg& key, const Shape& shape, const Operand& probability) {
  const Call call("random_bernoulli", key);
  if (const std::optional<Scalar>& number = probability.number()) {
    const double value = number->to_double();
    if (std::isnan(value) || value < 0 || value > 1) {
      call.fail("the probability must be in [0, 1], not ", value, ".");
    }
  } else if (const TensorType& type = call.type_of(probability.tensor());
             internal::broadcast_shapes(type.shape, shape) != shape) {
    call.fail("the probability ", to_string(type), " does not broadcast to ",
              internal::bracketed(shape), ".");
  }
  return random_uniform(key, shape) < probability;
}

Tensor random_integers(const TensorArg& key, const Shape& shape, int64_t low, int64_t high,
                       DType dtype) {
  const Call call("random_integers", key);
  if (!is_integer(dtype)) call.fail("the type must be an integer, not ", to_string(dtype), ".");
  if (internal::is_named(low) || internal::is_named(high))
    return cast(remainder(integers_of_bits(call, key, shape, 63), Dim(high) - low) + low, dtype);
  if (low >= high) call.fail("the range [", low, ", ", high, ") is empty.");
  if (low < 0 && high > std::numeric_limits<int64_t>::max() + low) {
    call.fail("the range [", low, ", ", high, ") must have fewer than 2^63 numbers.");
  }
  if (!internal::fits(low, dtype) || !internal::fits(high - 1, dtype)) {
    call.fail("the range [", low, ", ", high, ") does not fit in ", to_string(dtype), ".");
  }
  const Tensor drawn = remainder(integers_of_bits(call, key, shape, 63), high - low) + low;
  return internal::Trace::current().cast_if_needed(drawn, dtype, internal::kRuleCast);
}

// The Gumbel-max trick. Small fractions win, and rounding keeps those apart. The noise is finite,
// so a logit of minus infinity never wins.
Tensor random_categorical(const TensorArg& key, const Tensor& logits, int64_t axis) {
  const Call call("random_categorical", key);
  if (!is_float(call.type_of(logits).dtype)) {
    call.fail("the logits must be floats, not ", to_string(logits.type()), ".");
  }
  axis = call.axis(axis, logits);
  const Tensor wide = cast(stop_gradient(logits), internal::accumulator_type(logits.dtype()));
  const Tensor whole = cast(words(call, key, logits.shape()), wide.dtype());
  const Tensor fraction = minimum((whole + 0.5) * 0x1p-32, 1 - 0x1p-24);
  const Tensor scores = wide - amax(wide, axis, true) - log(-log1p(-fraction));
  return checked(argmax(scores, axis), !is_nan(scores), "the logits give no probabilities");
}

Tensor dropout(const TensorArg& x, double rate, const Tensor& key) {
  const Call call("dropout", x);
  const Tensor keep = random_uniform(key, x.shape()) >= rate;
  return record(Op::dropout, {x, keep}, {{"rate", rate}});
}

}  // namespace plait
