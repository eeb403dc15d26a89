#include "plait/exec/cuda/libraries/shared_library.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <utility>
#include <vector>

#include "plait/graph/core/fail.h"

namespace plait::internal::cuda {
namespace {

constexpr int kOpenFlags = RTLD_LAZY | RTLD_LOCAL;

std::vector<std::string> places_to_look(const std::string& soname) {
  std::vector<std::string> places = {soname};
  if (const char* home = std::getenv("CUDA_HOME"); home != nullptr && *home != '\0') {
    places.push_back(absl::StrCat(home, "/lib64/", soname));
    places.push_back(absl::StrCat(home, "/lib/", soname));
  }
#ifdef PLAIT_CUDA_LIBRARY_DIR
  places.push_back(absl::StrCat(PLAIT_CUDA_LIBRARY_DIR, "/", soname));
#endif
  places.push_back(absl::StrCat("/usr/local/cuda/lib64/", soname));
  return places;
}

std::filesystem::path loaded_path(void* handle) {
  link_map* map = nullptr;
  return dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0 ? map->l_name : "";
}

}  // namespace

SharedLibrary::SharedLibrary(std::string name, const std::string& soname) : name_(std::move(name)) {
  std::string reasons;
  for (const std::string& place : places_to_look(soname)) {
    handle_ = dlopen(place.c_str(), kOpenFlags);
    if (handle_ != nullptr) {
      path_ = loaded_path(handle_);
      return;
    }
    const char* reason = dlerror();
    absl::StrAppend(&reasons, "\n  ", reason != nullptr ? reason : place);
  }
  fail_with(absl::StatusCode::kFailedPrecondition, "cannot load ", name_, " (", soname,
            "). Install it, or add its folder to LD_LIBRARY_PATH.", reasons);
}

void* SharedLibrary::symbol(const char* symbol_name) const {
  void* address = dlsym(handle_, symbol_name);
  if (address == nullptr) {
    fail_with(absl::StatusCode::kFailedPrecondition, name_, " at ", path_.string(),
              " is too old: it lacks ", symbol_name, ".");
  }
  return address;
}

void SharedLibrary::require_version(size_t found, size_t needed) const {
  if (found >= needed) return;
  fail_with(absl::StatusCode::kFailedPrecondition, name_, " at ", path_.string(),
            " is too old: it is version ", found, ", and Plait needs ", needed, " or later.");
}

void SharedLibrary::preload_sibling(const std::string& soname) const {
  dlopen((path_.parent_path() / soname).c_str(), kOpenFlags);
}

}  // namespace plait::internal::cuda
