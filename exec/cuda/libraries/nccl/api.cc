#include "plait/exec/cuda/libraries/nccl/api.h"

#include <string>
#include <type_traits>

#include "plait/exec/cuda/libraries/shared_library.h"
#include "plait/graph/core/fail.h"

namespace plait::internal::cuda {
namespace {

constexpr int kOldestVersion = 21800;

NcclApi load() {
  const SharedLibrary library("NCCL", "libnccl.so.2");
  const auto find = [&](auto& function, const char* name) {
    function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(library.symbol(name));
  };
  int (*get_version)(int*) = nullptr;
  find(get_version, "ncclGetVersion");
  int version = 0;
  get_version(&version);
  library.require_version(version, kOldestVersion);

  NcclApi api;
  find(api.get_unique_id, "ncclGetUniqueId");
  find(api.comm_init_rank, "ncclCommInitRank");
  find(api.comm_destroy, "ncclCommDestroy");
  find(api.comm_abort, "ncclCommAbort");
  find(api.comm_get_async_error, "ncclCommGetAsyncError");
  find(api.group_start, "ncclGroupStart");
  find(api.group_end, "ncclGroupEnd");
  find(api.all_reduce, "ncclAllReduce");
  find(api.reduce_scatter, "ncclReduceScatter");
  find(api.all_gather, "ncclAllGather");
  find(api.get_error_string, "ncclGetErrorString");
  find(api.get_last_error, "ncclGetLastError");
  return api;
}

}  // namespace

const NcclApi& NcclApi::get() {
  static const NcclApi api = load();
  return api;
}

int NcclApi::datatype(DType dtype) {
  switch (dtype) {
    case i32:
      return 2;
    case u32:
      return 3;
    case i64:
      return 4;
    case f32:
      return 7;
    case f64:
      return 8;
    default:
      fail_internal("a plan sums ", to_string(dtype), " over the ranks.");
  }
}

void NcclApi::check(int result, const char* what) const {
  if (result == 0) return;
  const std::string detail = get_last_error(nullptr);
  fail_with(absl::StatusCode::kUnavailable, "NCCL has failed ", what, ": ",
            get_error_string(result), detail.empty() ? "" : "\n", detail);
}

std::string make_nccl_id() {
  const NcclApi& nccl = NcclApi::get();
  NcclApi::Id id = {};
  nccl.check(nccl.get_unique_id(&id), "to open a place for the ranks to meet");
  return {id.bytes.begin(), id.bytes.end()};
}

}  // namespace plait::internal::cuda
