// NVIDIA's libraries, missing or too old. The linker sends this program's calls of four functions
// here (see BUILD.bazel), and each case starts a process that has loaded nothing yet.
#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <functional>
#include <string_view>
#include <vector>

#include "plait/exec/cuda/libraries/cublas/api.h"
#include "plait/exec/cuda/libraries/cudnn/api.h"
#include "plait/exec/cuda/libraries/nvrtc/api.h"
#include "plait/graph/core/fail.h"
#include "plait/plait.h"
#include "plait/tests/embedding/new_process.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"

namespace {

struct Faults {
  const char* missing_file = nullptr;    // a part of its name
  const char* missing_symbol = nullptr;  // likewise
  bool has_old_libraries = false;
  bool has_old_driver = false;
};
Faults faults;

size_t old_version() { return 8902; }

nvrtcResult old_nvrtc_version(int* major, int* minor) {
  *major = 11;
  *minor = 8;
  return NVRTC_SUCCESS;
}

bool holds(const char* text, const char* part) {
  return text != nullptr && part != nullptr &&
         std::string_view(text).find(part) != std::string_view::npos;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {
void* __real_dlopen(const char* file, int flags);
void* __real_dlsym(void* library, const char* symbol);
cudaError_t __real_cudaGetDeviceCount(int* count);
cudaError_t __real_cudaDriverGetVersion(int* version);

void* __wrap_dlopen(const char* file, int flags) {
  return __real_dlopen(holds(file, faults.missing_file) ? "libplait_absent.so" : file, flags);
}

void* __wrap_dlsym(void* library, const char* symbol) {
  if (holds(symbol, faults.missing_symbol)) return nullptr;
  if (faults.has_old_libraries) {
    if (holds(symbol, "nvrtcVersion")) return reinterpret_cast<void*>(old_nvrtc_version);
    if (holds(symbol, "cublasLtGetVersion") || holds(symbol, "cudnnGetVersion")) {
      return reinterpret_cast<void*>(old_version);
    }
  }
  return __real_dlsym(library, symbol);
}

cudaError_t __wrap_cudaGetDeviceCount(int* count) {
  return faults.has_old_driver ? cudaErrorInsufficientDriver : __real_cudaGetDeviceCount(count);
}

cudaError_t __wrap_cudaDriverGetVersion(int* version) {
  if (!faults.has_old_driver) return __real_cudaDriverGetVersion(version);
  *version = 11040;
  return cudaSuccess;
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace plait::test {
namespace {

void expect_refusal(const absl::Status& status, const std::vector<std::string_view>& parts) {
  EXPECT_TRUE(absl::IsFailedPrecondition(status)) << status;
  EXPECT_TRUE(fails_with(status, parts));
}

// `use` needs the library, and those that it builds on are loaded.
void expect_recovery(const char* name, const char* file, const char* symbol,
                     const std::function<absl::Status()>& use) {
  faults = {.missing_file = file};
  expect_refusal(use(), {"cannot load", name, file});
  faults = {.missing_symbol = symbol};
  expect_refusal(use(), {name, "too old", symbol});
  faults = {.has_old_libraries = true};
  expect_refusal(use(), {name, "too old", "Plait needs"});
  faults = {};
  require_ok(use());
}

void expect_recovery_of_all(const std::function<absl::Status()>& use_nvrtc,
                            const std::function<absl::Status()>& use_cublas,
                            const std::function<absl::Status()>& use_cudnn) {
  expect_recovery("NVRTC", "libnvrtc.so", "nvrtcGetCUBIN", use_nvrtc);
  expect_recovery("cuBLASLt", "libcublasLt.so", "cublasLtMatmul", use_cublas);
  expect_recovery("cuDNN", "libcudnn.so", "cudnnBackendExecute", use_cudnn);
}

TEST(Installation, LoadingNamesTheLibraryAndMayBeTriedAgain) {
  in_new_process([] {
    expect_recovery_of_all([] { return internal::guarded([] { internal::cuda::nvrtc_api(); }); },
                           [] { return internal::guarded([] { internal::cuda::cublas_api(); }); },
                           [] { return internal::guarded([] { internal::cuda::cudnn_api(); }); });
  });
}

void expect_only_the_cpu(const Faults& of_driver, const std::vector<std::string_view>& parts) {
  in_new_process([&] {
    faults = of_driver;
    expect_refusal(check_device(cuda()), parts);
    EXPECT_EQ(default_device(), cpu());
    const auto increment = jit([](const Tensor& x) { return x + 1; });
    EXPECT_EQ(values_of(value_of(increment(filled_array({f32, {}}, 1))))[0], 2);
  });
}

TEST(Installation, WithoutADriverTheCpuWorks) {
  expect_only_the_cpu({.missing_file = "libcuda.so"}, {"cannot load NVIDIA's driver"});
}

TEST(Installation, WithAnOldDriverTheCpuWorks) {
  expect_only_the_cpu({.has_old_driver = true}, {"driver is too old", "11.4"});
}

class GpuInstallation : public ::testing::Test {
 protected:
  void SetUp() override { require_device(cuda()); }
};

TEST_F(GpuInstallation, CompileNamesTheLibraryAndTheNextOneWorks) {
  const auto running = [](Tensor (*fn)(const Tensor&), const TensorType& type) {
    return [=] {
      const Array x = random_array(type, 1);
      const absl::StatusOr<Array> y = jit(fn, {.device = cuda()})(x);
      if (y.ok()) {
        EXPECT_TRUE(is_close({*y}, run_on(cpu(), fn, x)));
      }
      return y.status();
    };
  };
  in_new_process([&] {
    expect_recovery_of_all(running([](const Tensor& x) { return x + 1; }, {f32, {8}}),
                           running([](const Tensor& x) { return matmul(x, x); }, {f64, {256, 256}}),
                           running([](const Tensor& x) { return conv2d(x, x, {.padding = 1}); },
                                   {bf16, {64, 64, 3, 3}}));
  });
}

}  // namespace
}  // namespace plait::test
