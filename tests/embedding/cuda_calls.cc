#include "plait/tests/embedding/cuda_calls.h"

#if __has_include(<cupti_callbacks.h>)
#include <cuda_runtime_api.h>
#include <cupti_callbacks.h>

#include "absl/cleanup/cleanup.h"
#include "plait/exec/cuda/libraries/shared_library.h"
#include "plait/graph/core/error.h"

namespace plait::test {
namespace {

struct Cupti {
  internal::cuda::SharedLibrary library{"CUPTI",
                                        "libcupti.so." + std::to_string(CUDART_VERSION / 1000)};
  PLAIT_LIBRARY_FUNCTION(cuptiEnableDomain);
  PLAIT_LIBRARY_FUNCTION(cuptiSubscribe);
  PLAIT_LIBRARY_FUNCTION(cuptiUnsubscribe);
};

thread_local std::map<std::string, int>* counts = nullptr;

void count(void* /*user*/, CUpti_CallbackDomain /*domain*/, CUpti_CallbackId /*id*/,
           const void* data) {
  const auto* call = static_cast<const CUpti_CallbackData*>(data);
  if (counts != nullptr && call->callbackSite == CUPTI_API_ENTER) ++(*counts)[call->functionName];
}

}  // namespace

std::optional<std::map<std::string, int>> count_cuda_calls(const std::function<void()>& body) {
  std::optional<Cupti> cupti;
  try {
    cupti.emplace();
  } catch (const Error&) {
    return std::nullopt;
  }
  CUpti_SubscriberHandle subscriber = nullptr;
  // It is refused under a profiler.
  if (cupti->cuptiSubscribe(&subscriber, count, nullptr) != CUPTI_SUCCESS) return std::nullopt;
  cupti->cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_RUNTIME_API);
  cupti->cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API);
  std::map<std::string, int> calls;
  counts = &calls;
  const absl::Cleanup stop = [&] {
    counts = nullptr;
    cupti->cuptiUnsubscribe(subscriber);
  };
  body();
  return calls;
}

}  // namespace plait::test

#else

std::optional<std::map<std::string, int>> plait::test::count_cuda_calls(
    const std::function<void()>& /*body*/) {
  return std::nullopt;
}

#endif
