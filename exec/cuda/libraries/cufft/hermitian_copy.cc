#include "plait/exec/cuda/libraries/cufft/hermitian_copy.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "absl/strings/substitute.h"
#include "plait/exec/cuda/libraries/check.h"
#include "plait/exec/cuda/libraries/nvrtc/nvrtc.h"
#include "plait/exec/cuda/libraries/platform.h"

namespace plait::internal::cuda {
namespace {

constexpr int64_t kThreads = 256;
constexpr int64_t kNumbersPerThread = 4;
constexpr int64_t kMaxBlocks = int64_t{1} << 20;

// The sizes are arguments, so that one module serves them all.
std::string source_for(DType dtype, int64_t count) {
  return absl::Substitute(R"(
using T = $0;
using Index = $1;
struct alignas(2 * sizeof(T)) Number { T real, imag; };
extern "C" __global__ void hermitian_copy(const Number* __restrict__ spectrum,
                                          Number* __restrict__ copy, long long count,
                                          long long planes, long long rows, long long length) {
  const Index columns = length / 2 + 1, step = gridDim.x * blockDim.x;
  for (Index i = blockIdx.x * blockDim.x + threadIdx.x; i < Index(count); i += step) {
    Number z = spectrum[i];
    const Index line = i / columns, column = i - line * columns;
    if (column == 0 || 2 * column == Index(length)) {
      const Index row = line % Index(rows), plane = line / Index(rows) % Index(planes);
      const Index first = line - plane * Index(rows) - row;
      const Index mirror = first + (plane == 0 ? 0 : Index(planes) - plane) * Index(rows) +
                           (row == 0 ? 0 : Index(rows) - row);
      const Number other = spectrum[mirror * columns + column];
      z = mirror == line ? Number{z.real, 0}
                         : Number{z.real / 2 + other.real / 2, z.imag / 2 - other.imag / 2};
    }
    copy[i] = z;
  }
}
)",
                          dtype == f64 ? "double" : "float",
                          std::in_range<int32_t>(count) ? "unsigned" : "unsigned long long");
}

}  // namespace

HermitianCopy::HermitianCopy(const Fft& call)
    : lengths_(tail(joined({1, 1}, call.form.lengths), kMaxFftRank)),
      count_(call.batch * product(call.form.spectrum())),
      bytes_(2 * count_ * size_of(call.dtype)),
      module_(compile_module(source_for(call.dtype, count_),
                             target_for(architecture_of(current_device()), known_architectures()))),
      kernel_(module_.load("hermitian_copy")) {}

void HermitianCopy::run(const void* spectrum, void* copy, cudaStream_t stream) const {
  std::array<int64_t, 4> sizes = {count_, lengths_[0], lengths_[1], lengths_[2]};
  std::array<void*, 6> parameters = {static_cast<void*>(&spectrum), static_cast<void*>(&copy)};
  for (size_t i = 0; i < sizes.size(); ++i) parameters.at(2 + i) = &sizes.at(i);
  const int64_t blocks = std::min(ceil_div(count_, kThreads * kNumbersPerThread), kMaxBlocks);
  check(launch_kernel(kernel_, blocks, kThreads, parameters.data(), 0, stream),
        "copying a spectrum");
}

}  // namespace plait::internal::cuda
