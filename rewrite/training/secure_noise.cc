#include "plait/rewrite/training/secure_noise.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <utility>

#include "plait/graph/core/element.h"
#include "plait/trace/ops.h"
#include "plait/trace/secure_noise_op.h"
#include "plait/trace/trace.h"

namespace plait {
namespace {

using internal::fail;

// Noise has the streams 0 and 1.
constexpr uint64_t kBatchStream = uint64_t{1} << 63;
// Beyond these, the grid or the sum could leave the range of f64.
constexpr double kMinDeviation = 1e-100;
constexpr double kMaxDeviation = 1e100;
constexpr const char* kBadDeviation = "the deviation must be 0, or from 1e-100 to 1e100.";

std::string bad_key(const TensorType& type) {
  return absl::StrCat("the key is ", to_string(type),
                      ", but must be u32[8].\nGet one from make_secure_key.");
}

Tensor checked_deviation(const internal::Call& call, const Operand& deviation) {
  if (const std::optional<Scalar>& number = deviation.number()) {
    const double value = number->to_double();
    const bool is_valid = value == 0 || (value >= kMinDeviation && value <= kMaxDeviation);
    if (!is_valid) call.fail(kBadDeviation);
    return full({}, value, f64);
  }
  if (const TensorType& type = call.type_of(deviation.tensor()); type.rank() != 0)
    call.fail("the deviation is ", to_string(type), ", but must be a scalar.");
  const Tensor wide =
      internal::Trace::current().cast_if_needed(deviation.tensor(), f64, internal::kRuleCast);
  const Tensor is_in_range = logical_and(wide >= kMinDeviation, wide <= kMaxDeviation);
  const Tensor is_valid = logical_or(wide == 0, is_in_range);
  // A failed check gives 0, and results that are taken before the error must not lack their noise.
  return checked(wide, is_valid, kBadDeviation) + where(is_valid, zeros_like(wide), std::nan(""));
}

}  // namespace

absl::StatusOr<Array> make_secure_key(std::optional<uint64_t> seed) {
  std::vector<uint32_t> words(8);
  if (seed) {
    words[0] = static_cast<uint32_t>(*seed);
    words[1] = static_cast<uint32_t>(*seed >> 32);
  } else if (getentropy(words.data(), sizeof(internal::SecureKey)) != 0) {
    return absl::ErrnoToStatus(errno, "make_secure_key: the system gives no random bytes");
  }
  return Array::from_values({u32, {8}}, words);
}

// It draws the gaps between the rows, so its time goes with the batch and not with the data.
absl::StatusOr<std::vector<int64_t>> poisson_batch(int64_t examples, double rate,
                                                   const Array& key) {
  return internal::guarded([&] {
    if (examples < 0 || examples > int64_t{1} << 40)
      fail("poisson_batch: the number of examples must be from 0 to 2^40, not ", examples, ".");
    if (std::isnan(rate) || rate < 0 || rate > 1)
      fail("poisson_batch: the rate must be in [0, 1], not ", rate, ".");
    if (key.type() != TensorType{u32, {8}}) fail("poisson_batch: ", bad_key(key.type()));
    internal::SecureKey secret = {};
    std::ranges::copy(internal::value_or_throw(key.to_vector<uint32_t>()), secret.begin());
    std::vector<int64_t> rows;
    double row = -1;
    while (rate > 0) {
      const auto words = internal::chacha20_block(secret, rows.size(), kBatchStream);
      const double fraction = (words[1] * 0x1p32 + words[0] + 0.5) * 0x1p-64;
      row += 1 + std::floor(std::log(fraction) / std::log1p(-rate));
      if (row >= static_cast<double>(examples)) break;
      rows.push_back(static_cast<int64_t>(row));
    }
    return rows;
  });
}

std::vector<Tensor> internal::add_secure_noise_flat(const std::vector<Tensor>& leaves,
                                                    const Operand& deviation, const Tensor& key) {
  const Call call("add_secure_noise", deviation.location());
  if (call.type_of(key) != TensorType{u32, {8}}) call.fail(bad_key(key.type()));
  const AutocastScope keep_types({.enabled = false});
  const Tensor scale = checked_deviation(call, deviation);
  for (const Tensor& leaf : leaves) {
    const TensorType& type = call.type_of(leaf);
    if (!is_float(type.dtype)) call.fail("a leaf is ", to_string(type), ", but must be a float.");
  }
  // All leaves of a type go through one kernel, since each takes a quarter of a second to compile.
  Tensors noisy = leaves;
  for (const DType dtype : {f32, f64}) {
    std::vector<size_t> members;
    Tensors flat;
    for (size_t i = 0; i < leaves.size(); ++i) {
      if (accumulator_type(leaves[i].dtype()) != dtype) continue;
      members.push_back(i);
      flat.push_back(reshape(Trace::current().cast_if_needed(leaves[i], dtype, kRuleCast),
                             {leaves[i].type().num_elements()}));
    }
    if (flat.empty()) continue;
    const CustomAttributes stream = {{"stream", int64_t{dtype == f64 ? 1 : 0}}};
    const Tensor all = custom_call(kSecureNoise, {concat(flat), key, scale}, stream)[0];
    int64_t end = 0;
    for (const size_t i : members) {
      const int64_t start = std::exchange(end, Dim(end) + leaves[i].type().num_elements());
      noisy[i] = reshape(slice(all, 0, start, end), leaves[i].shape());
    }
  }
  return noisy;
}

}  // namespace plait
