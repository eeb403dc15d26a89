#include "plait/exec/cuda/libraries/nvrtc/nvrtc.h"

#include <algorithm>
#include <filesystem>
#include <optional>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"
#include "plait/exec/cuda/libraries/nvrtc/api.h"
#include "plait/exec/cuda/libraries/nvrtc/disk_cache.h"
#include "plait/graph/core/fail.h"

namespace plait::internal::cuda {
namespace {

std::vector<std::string> compiler_options(const CompileTarget& target) {
  std::vector<std::string> options = {
      absl::StrCat("--gpu-architecture=", target.is_ptx ? "compute_" : "sm_", target.architecture,
                   target.architecture == 90 && !target.is_ptx ? "a" : ""),  // for wgmma
      "--std=c++17",
      "--fmad=false",
      "--ftz=false",
      "--prec-div=true",
      "--prec-sqrt=true"};
  // From 12.9 on, NVRTC would start the driver to keep a second cache of its own.
  if (nvrtc_api().version >= 12090) options.emplace_back("--no-cache");
  return options;
}

std::string cache_key(const std::string& source, const std::vector<std::string>& options) {
  // NVRTC does not report its patch level, so the size of its file stands in for that.
  std::error_code ignored;
  const auto library_bytes = std::filesystem::file_size(nvrtc_api().library.path(), ignored);
  return absl::StrCat("nvrtc ", nvrtc_api().version, " ", library_bytes, "\n",
                      absl::StrJoin(options, " "), "\n", source);
}

std::string compiler_log(nvrtcProgram program) {
  size_t size = 0;
  check(nvrtc_api().nvrtcGetProgramLogSize(program, &size), "reading NVRTC's log");
  std::string log(size, '\0');
  check(nvrtc_api().nvrtcGetProgramLog(program, log.data()), "reading NVRTC's log");
  if (!log.empty()) log.pop_back();  // The size counts the terminator.
  return log;
}

absl::StatusCode compile_failure_code(nvrtcResult result) {
  switch (result) {
    case NVRTC_ERROR_OUT_OF_MEMORY:
      return absl::StatusCode::kResourceExhausted;
    case NVRTC_ERROR_INVALID_OPTION:  // An architecture that this NVRTC does not know.
    case NVRTC_ERROR_BUILTIN_OPERATION_FAILURE:
      return absl::StatusCode::kFailedPrecondition;
    default:
      return absl::StatusCode::kInternal;
  }
}

std::string compile(const std::string& source, const std::vector<std::string>& options,
                    bool is_ptx) {
  const NvrtcApi& api = nvrtc_api();
  nvrtcProgram program = nullptr;
  check(api.nvrtcCreateProgram(&program, source.c_str(), "kernels.cu", 0, nullptr, nullptr),
        "creating an NVRTC program");
  const absl::Cleanup destroy = [&] { api.nvrtcDestroyProgram(&program); };

  std::vector<const char*> arguments;
  for (const std::string& option : options) arguments.push_back(option.c_str());
  const nvrtcResult result =
      api.nvrtcCompileProgram(program, static_cast<int>(arguments.size()), arguments.data());
  if (result != NVRTC_SUCCESS) {
    fail_with(compile_failure_code(result), "NVRTC failed with ", api.nvrtcGetErrorString(result),
              " under ", absl::StrJoin(options, " "), ":\n", compiler_log(program));
  }

  constexpr char kWhat[] = "reading what NVRTC compiled";
  size_t size = 0;
  check((is_ptx ? api.nvrtcGetPTXSize : api.nvrtcGetCUBINSize)(program, &size), kWhat);
  std::string image(size, '\0');
  check((is_ptx ? api.nvrtcGetPTX : api.nvrtcGetCUBIN)(program, image.data()), kWhat);
  return image;
}

}  // namespace

std::vector<int> known_architectures() {
  constexpr char kWhat[] = "asking NVRTC for its architectures";
  int count = 0;
  check(nvrtc_api().nvrtcGetNumSupportedArchs(&count), kWhat);
  std::vector<int> architectures(count);
  check(nvrtc_api().nvrtcGetSupportedArchs(architectures.data()), kWhat);
  return architectures;
}

CompileTarget target_for(int architecture, std::span<const int> known) {
  int nearest = 0;
  for (const int other : known) {
    if (other <= architecture) nearest = std::max(nearest, other);
  }
  if (nearest == 0) {
    fail_with(absl::StatusCode::kFailedPrecondition, "NVRTC is too new for this GPU (sm_",
              architecture, "). Build Plait with an earlier CUDA Toolkit.");
  }
  return {.architecture = nearest, .is_ptx = nearest != architecture};
}

std::string compile_module(const std::string& source, const CompileTarget& target) {
  const std::vector<std::string> options = compiler_options(target);
  const std::optional<DiskCache> cache = DiskCache::for_kernels();
  if (!cache) return compile(source, options, target.is_ptx);

  const std::string key = cache_key(source, options);
  if (std::optional<std::string> image = cache->load(key)) return *std::move(image);
  std::string image = compile(source, options, target.is_ptx);
  cache->store(key, image);
  return image;
}

}  // namespace plait::internal::cuda
