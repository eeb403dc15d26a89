#include "plait/exec/cuda/libraries/nvrtc.h"

#include <filesystem>
#include <optional>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"
#include "plait/exec/cuda/libraries/disk_cache.h"
#include "plait/exec/cuda/libraries/nvrtc_api.h"
#include "plait/graph/fail.h"

namespace plait::internal::cuda {
namespace {

std::vector<std::string> compiler_options(int compute_capability) {
  std::vector<std::string> options = {absl::StrCat("--gpu-architecture=sm_", compute_capability),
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

std::string compile(const std::string& source, const std::vector<std::string>& options) {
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

  size_t size = 0;
  check(api.nvrtcGetCUBINSize(program, &size), "reading a cubin");
  std::string cubin(size, '\0');
  check(api.nvrtcGetCUBIN(program, cubin.data()), "reading a cubin");
  return cubin;
}

}  // namespace

std::string compile_cubin(const std::string& source, int compute_capability) {
  const std::vector<std::string> options = compiler_options(compute_capability);
  const std::optional<DiskCache> cache = DiskCache::for_kernels();
  if (!cache) return compile(source, options);

  const std::string key = cache_key(source, options);
  if (std::optional<std::string> cubin = cache->load(key)) return *std::move(cubin);
  std::string cubin = compile(source, options);
  cache->store(key, cubin);
  return cubin;
}

}  // namespace plait::internal::cuda
