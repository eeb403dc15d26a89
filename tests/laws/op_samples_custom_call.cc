// A registered op with two results: s * sin(x) and its rows' sums, for a scalar s in each row.
#include <cmath>

#include "absl/strings/substitute.h"
#include "plait/graph/core/element.h"
#include "plait/graph/core/fail.h"
#include "plait/plait.h"
#include "plait/tests/laws/sample.h"

namespace plait::test {
namespace {

constexpr char kSource[] = R"(
extern "C" __global__ void waves(const $0* x, const $0* s, $0* y, $0* sums) {
  $0 sum = 0;
  for (long long i = blockIdx.x * $1LL; i < (blockIdx.x + 1) * $1LL; ++i) sum += y[i] = s[blockIdx.x] * sin(x[i] + $0($2));
  sums[blockIdx.x] = sum;
})";

template <class T>
void run_as(const CustomSignature& call, const CustomBuffers& memory) {
  const int64_t width = call.operands[0].shape.back();
  const auto phase = static_cast<T>(call.attribute<double>("phase"));
  for (int64_t row = 0; row < call.operands[1].num_elements(); ++row) {
    T sum = 0;
    for (int64_t i = row * width; i < (row + 1) * width; ++i) {
      sum += static_cast<T*>(memory.results[0])[i] =
          static_cast<const T*>(memory.operands[1])[row] *
          std::sin(static_cast<const T*>(memory.operands[0])[i] + phase);
    }
    static_cast<T*>(memory.results[1])[row] = sum;
  }
}

CustomOp waves(std::optional<int64_t> core_rank) {
  return {
      .types =
          [](const CustomSignature& call) {
            if (is_half(call.operands.at(0).dtype) ||
                call.operands[0].dtype != call.operands.at(1).dtype)
              throw Error("it takes f32 or f64.");
            return call.operands;
          },
      .cpu =
          [](const CustomSignature& call, const CustomBuffers& memory) {
            (call.operands[0].dtype == f64 ? run_as<double> : run_as<float>)(call, memory);
          },
      .cuda_kernel =
          [](const CustomSignature& call) {
            return CudaKernel{
                absl::Substitute(kSource, call.operands[0].dtype == f64 ? "double" : "float",
                                 call.operands[0].shape.back(), call.attribute<double>("phase")),
                "waves", call.operands[1].num_elements()};
          },
      // Forward mode transposes this.
      .vjp =
          [](const CustomSite& call, const Tensors& d) {
            const Tensor angle = call.operands[0] + call.signature.attribute<double>("phase");
            const Tensor g = d[0] + unsqueeze(d[1], -1);
            return Tensors{g * cos(angle) * unsqueeze(call.operands[1], -1),
                           sum(g * sin(angle), -1)};
          },
      .core_rank = core_rank};
}

Tensors call_waves(const std::string& name, const Tensors& x) {
  const DType wide = internal::accumulator_type(x[0].dtype());
  const Tensors y = custom_call(name, {cast(x[0], wide), cast(x[1], wide)}, {{"phase", 0.25}});
  return {cast(y[0], x[0].dtype()), cast(y[1], x[0].dtype())};
}

}  // namespace

Samples custom_call_samples() {
  [[maybe_unused]] static const bool is_registered = [] {
    internal::throw_if_error(register_custom_call("waves", waves(1)));
    internal::throw_if_error(register_custom_call("waves_by_loop", waves(std::nullopt)));
    return true;
  }();
  const std::vector<Input> inputs = {{{3, 5}}, {{3}}};
  return {{"custom_call", inputs, [](const Tensors& x) { return call_waves("waves", x); }},
          {"custom_call_by_loop", inputs,
           [](const Tensors& x) { return call_waves("waves_by_loop", x); }}};
}

}  // namespace plait::test
