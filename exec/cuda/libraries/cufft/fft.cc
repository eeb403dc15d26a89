#include "plait/exec/cuda/libraries/cufft/fft.h"

#include <string>
#include <vector>

#include "plait/exec/cuda/libraries/cufft/api.h"
#include "plait/exec/cuda/libraries/device_scope.h"
#include "plait/exec/cuda/libraries/platform.h"

namespace plait::internal::cuda {
namespace {

constexpr int64_t kWorkAreaAlignment = 256;

cufftType type_of(const Fft& call) {
  const bool is_double = call.dtype == f64;
  if (!call.form.is_real) return is_double ? CUFFT_Z2Z : CUFFT_C2C;
  if (call.form.inverse) return is_double ? CUFFT_Z2D : CUFFT_C2R;
  return is_double ? CUFFT_D2Z : CUFFT_R2C;
}

cufftResult execute(cufftHandle plan, const Fft& call, void* input, void* output) {
  const CufftApi& api = cufft_api();
  const int direction = call.form.inverse ? CUFFT_INVERSE : CUFFT_FORWARD;
  const auto with = [&]<class In, class Out, class... More>(
                        cufftResult (*function)(cufftHandle, In*, Out*, More...), More... more) {
    return function(plan, static_cast<In*>(input), static_cast<Out*>(output), more...);
  };
  switch (type_of(call)) {
    case CUFFT_C2C:
      return with(api.cufftExecC2C, direction);
    case CUFFT_Z2Z:
      return with(api.cufftExecZ2Z, direction);
    case CUFFT_R2C:
      return with(api.cufftExecR2C);
    case CUFFT_D2Z:
      return with(api.cufftExecD2Z);
    case CUFFT_C2R:
      return with(api.cufftExecC2R);
    case CUFFT_Z2D:
      break;
  }
  return with(api.cufftExecZ2D);
}

}  // namespace

FftPlan::Handle::Handle() : device(current_device()) {
  check(cufft_api().cufftCreate(&id), "starting cuFFT");
}

FftPlan::Handle::~Handle() {
  const DeviceScope scope(device);
  const BesideCaptures harmless;
  cufft_api().cufftDestroy(id);
}

FftPlan::FftPlan(const Fft& call) : call_(call) {
  const BesideCaptures harmless;
  const CufftApi& api = cufft_api();
  const std::string what = "planning " + to_string(LibraryCall(call));
  // An axis of one element changes nothing, unless it is the one that a real signal halves.
  std::vector<long long> lengths(call.form.lengths.begin(), call.form.lengths.end() - 1);  // NOLINT
  std::erase(lengths, 1);
  lengths.push_back(call.form.lengths.back());
  check(api.cufftSetAutoAllocation(handle_.id, 0), what.c_str());
  // Without the two layouts, both sides are dense and the strides are not read.
  check(
      api.cufftMakePlanMany64(handle_.id, static_cast<int>(lengths.size()), lengths.data(), nullptr,
                              1, 1, nullptr, 1, 1, type_of(call), call.batch, &library_bytes_),
      what.c_str());
  if (call.form.is_real && call.form.inverse) {
    copy_bytes_ = ceil_div(copy_.emplace(call).bytes(), kWorkAreaAlignment) * kWorkAreaAlignment;
  }
}

void FftPlan::run(void* input, void* output, void* workspace, cudaStream_t stream) const {
  constexpr char kWhat[] = "running a Fourier transform";
  const CufftApi& api = cufft_api();
  if (copy_) {
    copy_->run(input, workspace, stream);
    input = workspace;
  }
  const std::lock_guard lock(mutex_);
  check(api.cufftSetStream(handle_.id, stream), kWhat);
  if (library_bytes_ > 0) {
    check(api.cufftSetWorkArea(handle_.id, static_cast<char*>(workspace) + copy_bytes_), kWhat);
  }
  check(execute(handle_.id, call_, input, output), kWhat);
}

}  // namespace plait::internal::cuda
