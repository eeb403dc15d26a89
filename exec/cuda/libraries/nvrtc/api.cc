#include "plait/exec/cuda/libraries/nvrtc/api.h"

#include "plait/graph/core/fail.h"

namespace plait::internal::cuda {

NvrtcApi::NvrtcApi() {
  int major = 0;
  int minor = 0;
  nvrtcVersion(&major, &minor);
  version = major * 1000 + minor * 10;
  library.require_version(version, 12000);
  // NVRTC opens this by soname and has no run path, so it would miss it off the loader's path.
  library.preload_sibling(absl::StrCat("libnvrtc-builtins.so.", major, ".", minor));
}

const NvrtcApi& nvrtc_api() {
  static const NvrtcApi* const api = new NvrtcApi;
  return *api;
}

void check(nvrtcResult result, const char* what) {
  if (result == NVRTC_SUCCESS) return;
  fail_with(result == NVRTC_ERROR_OUT_OF_MEMORY ? absl::StatusCode::kResourceExhausted
                                                : absl::StatusCode::kInternal,
            what, ": ", nvrtc_api().nvrtcGetErrorString(result));
}

}  // namespace plait::internal::cuda
