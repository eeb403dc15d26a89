#include "plait/graph/autocast_policy.h"

#include "plait/graph/core/fail.h"
#include "plait/graph/op_names.h"
#include "plait/graph/policy_keys.h"

namespace plait {

AutocastPolicy AutocastPolicy::lower_backward() {
  AutocastPolicy policy;
  for (const internal::OpInfo& op : internal::all_ops()) {
    if (op.cast_class == CastClass::keep_traced) policy.overrides[op.name] = CastClass::lower;
  }
  return policy;
}

absl::StatusOr<CastClass> AutocastPolicy::cast_class(const std::string& op) const {
  using namespace internal;
  return guarded([&] { return cast_class_under(*this, info(op_named(op)), {}); });
}

namespace internal {

PolicyKey PolicyKey::parse(const std::string& key) {
  const size_t colon = key.rfind(':');
  PolicyKey parts = {.op = key};
  if (colon != std::string::npos && colon > 0)
    parts = {key.substr(0, colon), key.substr(colon + 1)};
  if (parts.place.empty() || parts.op != "*") op_named(parts.op);
  return parts;
}

std::string line_place(const Provenance& provenance) {
  const std::string& file = provenance.file;
  return file.empty() ? "" : absl::StrCat(file.substr(file.rfind('/') + 1), ":", provenance.line);
}

CastClass cast_class_under(const AutocastPolicy& policy, const OpInfo& op,
                           const Provenance& provenance) {
  if (policy.overrides.empty()) return op.cast_class;
  std::vector<std::string> places = enclosing_scopes(provenance.scope);
  if (!provenance.file.empty()) places.insert(places.begin(), line_place(provenance));
  places.emplace_back();
  // What is said of products holds for those with a bias too.
  const char* kin = op.op == Op::linear ? info(Op::dot_general).name : op.name;
  for (const std::string& place : places) {
    for (const char* name : {op.name, kin, "*"}) {
      const auto entry = policy.overrides.find(PolicyKey{place, name}.text());
      if (entry != policy.overrides.end()) return entry->second;
    }
  }
  return op.cast_class;
}

}  // namespace internal
}  // namespace plait
