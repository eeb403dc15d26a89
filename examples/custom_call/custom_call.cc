// The linear recurrence h[t] = a[t] * h[t - 1] + b[t], as in state-space models, with a kernel of
// its own. Its derivatives are recurrences too, so one kernel serves every order of them.
#include <cmath>
#include <cstdio>
#include <exception>
#include <vector>

#include "absl/strings/substitute.h"
#include "plait/examples/support.h"
#include "plait/plait.h"

namespace {

using namespace plait;
using examples::check;
using Tensors = std::vector<Tensor>;

// Along the last axis, from h = 0.
Tensor recurrence(const Tensor& a, const Tensor& b, bool reverse = false) {
  return custom_call("recurrence", {a, b}, {{"reverse", reverse}})[0];
}

// A warp takes a row, 32 steps at a time. Steps compose, as (a, b) pairs, so it scans them in five
// rounds.
constexpr char kSource[] = R"(
extern "C" __global__ void recurrence(const float* a, const float* b, float* h) {
  const long long length = $0;
  float carry = 0;
  for (long long first = 0; first < length; first += 32) {
    const long long step = first + threadIdx.x;
    const long long at = blockIdx.x * length + ($1 ? length - 1 - step : step);
    float scale = step < length ? a[at] : 1;
    float shift = step < length ? b[at] : 0;
    for (int distance = 1; distance < 32; distance *= 2) {
      const float earlier_scale = __shfl_up_sync(~0u, scale, distance);
      const float earlier_shift = __shfl_up_sync(~0u, shift, distance);
      if (threadIdx.x >= distance) {
        shift += scale * earlier_shift;
        scale *= earlier_scale;
      }
    }
    const float value = scale * carry + shift;
    if (step < length) h[at] = value;
    carry = __shfl_sync(~0u, value, 31);
  }
})";

std::vector<TensorType> result_types(const CustomSignature& call) {
  const std::vector<TensorType>& x = call.operands;
  if (x.size() != 2 || x[0] != x[1] || x[0].dtype != f32 || x[0].rank() == 0) {
    throw Error("it takes two f32 tensors of one shape, with time as the last axis.");
  }
  return {x[0]};
}

void run_on_cpu(const CustomSignature& call, const CustomBuffers& memory) {
  const auto* a = static_cast<const float*>(memory.operands[0]);
  const auto* b = static_cast<const float*>(memory.operands[1]);
  auto* h = static_cast<float*>(memory.results[0]);
  const int64_t length = call.results[0].shape.back();
  const bool reverse = call.attribute<bool>("reverse");
  for (int64_t row = 0; row < call.results[0].num_elements(); row += length) {
    float carry = 0;
    for (int64_t step = 0; step < length; ++step) {
      const int64_t at = row + (reverse ? length - 1 - step : step);
      h[at] = carry = a[at] * carry + b[at];
    }
  }
}

CudaKernel kernel_for(const CustomSignature& call) {
  const int64_t length = call.results[0].shape.back();
  return {.source = absl::Substitute(kSource, length, call.attribute<bool>("reverse")),
          .name = "recurrence",
          .blocks = call.results[0].num_elements() / length,
          .threads = 32};
}

// What `x` was one step earlier in that direction, and 0 at the first step.
Tensor delayed(const Tensor& x, bool reverse) {
  const Tensor zero = zeros_like(slice(x, -1, 0, 1));
  return reverse ? concat({slice(x, -1, 1), zero}, -1) : concat({zero, slice(x, -1, 0, -1)}, -1);
}

Tensors cotangents(const CustomSite& call, const Tensors& dh) {
  const bool reverse = call.signature.attribute<bool>("reverse");
  const Tensor db = recurrence(delayed(call.operands[0], !reverse), dh[0], !reverse);
  return {db * delayed(call.results[0], reverse), db};
}

Tensors tangents(const CustomSite& call, const Tensors& d) {
  const bool reverse = call.signature.attribute<bool>("reverse");
  return {recurrence(call.operands[0], d[0] * delayed(call.results[0], reverse) + d[1], reverse)};
}

// The same in Plait's own ops, for one row.
Tensor by_scan(const Tensor& a, const Tensor& b) {
  const auto step = [](Tensor h, const std::pair<Tensor, Tensor>& x) {
    const Tensor next = x.first * h + x.second;
    return std::pair(next, next);
  };
  return scan(step, zeros({}, f32), std::pair(a, b)).second;
}

// For each example, the gradient of a loss that has a gradient penalty.
template <class Recurrence>
std::vector<float> per_sample_gradients(const Recurrence& layer) {
  const auto loss = [&](Tensor gates, Tensor x) { return mean(square(layer(sigmoid(gates), x))); };
  const auto penalised = [&](Tensor gates, Tensor x) {
    return loss(gates, x) + sum(square(grad(loss)(gates, x)));
  };
  const auto all = jit([&] {
    const Tensor time = cast(iota(77), f32);
    const Tensor xs = sin(unsqueeze(cast(iota(5), f32) + 1, 1) * time * 0.1);
    return vmap(grad(penalised), {.in_axes = {none, 0}})(cos(time) + 1, xs);
  });
  return check(check(all()).template to_vector<float>());
}

bool kernel_agrees_with_scan() {
  check(register_custom_call("recurrence", {.types = result_types,
                                            .cpu = run_on_cpu,
                                            .cuda_kernel = kernel_for,
                                            .vjp = cotangents,
                                            .jvp = tangents,
                                            .core_rank = 1}));
  const std::vector<float> actual =
      per_sample_gradients([](Tensor a, Tensor b) { return recurrence(a, b); });
  const std::vector<float> expected = per_sample_gradients(by_scan);
  float error = 0;
  float largest = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (!(std::abs(actual[i] - expected[i]) <= error)) error = std::abs(actual[i] - expected[i]);
    if (std::isnan(error)) return false;
    largest = std::max(largest, std::abs(expected[i]));
  }
  std::printf("On %s, gradients of up to %.3g differ by at most %.3g.\n",
              to_string(default_device()).c_str(), largest, error);
  return error < 1e-5 * largest;
}

}  // namespace

int main() {
  try {
    if (kernel_agrees_with_scan()) return 0;
    std::fprintf(stderr, "A gradient is wrong.\n");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
  }
  return 1;
}
