// How near the generated kernels come to a device copy, on tensors far larger than the L2 cache.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <limits>
#include <vector>

#include "absl/strings/str_format.h"
#include "plait/graph/core/buffer.h"
#include "plait/graph/core/fail.h"
#include "plait/plait.h"

namespace plait::benchmark {
namespace {

using internal::throw_if_error;
using internal::value_or_throw;

constexpr int64_t kElements = int64_t{1} << 27;

// From rows and one weight for each column to rows of the same type.
struct RowFunction {
  const char* name;
  Tensor (*fn)(const Tensor& x, const Tensor& w);
};

const RowFunction kFunctions[] = {
    {"elementwise", [](const Tensor& x, const Tensor& w) { return relu(x * w + w); }},
    {"gelu_tanh", [](const Tensor& x, const Tensor&) { return gelu_tanh(x); }},
    {"softmax", [](const Tensor& x, const Tensor&) { return softmax(x); }},
    {"layer_norm", [](const Tensor& x, const Tensor& w) { return layer_norm(x, w, w); }},
    {"rms_norm", [](const Tensor& x, const Tensor& w) { return rms_norm(x, w); }},
};

void check(cudaError_t error) {
  if (error != cudaSuccess) internal::fail("CUDA: ", cudaGetErrorString(error));
}

// The best of five batches of twenty calls.
double seconds_per_call(const std::function<void()>& call) {
  constexpr int kCalls = 20;
  double best = std::numeric_limits<double>::infinity();
  for (int batch = 0; batch < 5; ++batch) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kCalls; ++i) call();
    check(cudaDeviceSynchronize());
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    best = std::min(best, time.count() / kCalls);
  }
  return best;
}

Array normal_array(const TensorType& type) {
  const auto draw = [&](const Tensor& key) { return random_normal(key, type.shape, type.dtype); };
  return value_or_throw(jit(draw, {.device = cuda(0)})(make_key(1)));
}

void measure(DType dtype, int64_t columns) {
  const TensorType type = {dtype, {kElements / columns, columns}};
  const Array x = normal_array(type);
  const Array w = normal_array({dtype, {columns}});
  const Array target = normal_array(type);
  throw_if_error(synchronize(cuda(0)));
  const double copy = seconds_per_call([&] {
    check(cudaMemcpyAsync(internal::data_of(target), internal::data_of(x), type.num_bytes(),
                          cudaMemcpyDeviceToDevice));
  });
  absl::PrintF("%s: copy %.2f TB/s", to_string(type),
               2e-12 * static_cast<double>(type.num_bytes()) / copy);
  for (const auto& [name, fn] : kFunctions) {
    const auto compiled = jit(fn, {.device = cuda(0), .numerics = Numerics::relaxed});
    const double time = seconds_per_call([&] { throw_if_error(compiled(x, w).status()); });
    absl::PrintF(", %s %.0f%%", name, 100 * copy / time);
  }
  absl::PrintF("\n");
}

}  // namespace
}  // namespace plait::benchmark

int main() {
  const absl::Status status = plait::internal::guarded([] {
    for (const plait::DType dtype : {plait::f32, plait::bf16}) {
      for (const int64_t columns : {1024, 8192}) plait::benchmark::measure(dtype, columns);
    }
  });
  if (!status.ok()) absl::FPrintF(stderr, "bandwidth: %s\n", status.message());
  return status.ok() ? 0 : 1;
}
