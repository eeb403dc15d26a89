#include "plait/trace/scopes.h"

#include "plait/graph/policy_keys.h"
#include "plait/trace/trace.h"

namespace plait {
namespace internal {

SettingsGuard::SettingsGuard(const char* name, std::source_location location) {
  const Call call(name, location);
  trace_ = Trace::current().id();
  saved_ = std::make_unique<BlockSettings>(Trace::current().settings());
}

SettingsGuard::~SettingsGuard() {
  if (Trace* trace = Trace::find_open(trace_)) trace->settings() = std::move(*saved_);
}

}  // namespace internal

AutocastScope::AutocastScope(const AutocastOptions& options, std::source_location location)
    : guard_("AutocastScope", location) {
  const internal::Call call("autocast", location);
  if (!is_half(options.dtype)) {
    call.fail("the type must be f16 or bf16, not ", to_string(options.dtype),
              ". To keep a region in f32, use {.enabled = false}.");
  }
  try {
    for (const auto& [key, cast_class] : options.policy.overrides) internal::PolicyKey::parse(key);
  } catch (const Error& error) {
    call.fail(error.what());
  }
  internal::BlockSettings& settings = internal::Trace::current().settings();
  settings.autocast = std::make_shared<const AutocastOptions>(options);
  settings.mixed_types_promote = options.enabled;
}

NameScope::NameScope(const std::string& name, std::source_location location)
    : guard_("NameScope", location) {
  std::string& path = internal::Trace::current().settings().name_scope;
  path = internal::join_scopes(path, name);
}

}  // namespace plait
