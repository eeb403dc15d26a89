#include "plait/trace/custom_call.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "plait/graph/builtin_calls.h"
#include "plait/graph/core/nearest_name.h"
#include "plait/graph/type_rules/subgraph.h"
#include "plait/trace/custom_registry.h"
#include "plait/trace/secure_noise_op.h"
#include "plait/trace/subgraph.h"

namespace plait {
namespace internal {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<std::string, CustomOp> ops = {{kSecureNoise, secure_noise_op()}};
};

// Never destroyed, since programs point into it.
Registry& registry() {
  static auto* const all = new Registry;
  return *all;
}

Tensors append_custom_call(const std::string& name, const Tensors& operands,
                           CustomAttributes attributes, CastClass cast_class) {
  Trace& trace = Trace::current();
  const BoundCustomOp op(name, location_prefix(trace.origin().value().provenance));
  CustomSignature signature{types_of(operands), std::move(attributes)};
  signature.results = op.call(op->types, signature);
  if (signature.results.empty()) op.fail_here("the type rule gives no result.");
  Attributes all = with_cast_class(attributes_of(name, signature), cast_class);
  if (op->core_rank) all.set("core_rank", *op->core_rank);
  return trace.append(Op::custom_call, operands, std::move(all));
}

}  // namespace

BoundCustomOp::BoundCustomOp(const std::string& name, const std::string& place)
    : prefix_(absl::StrCat(place, "custom_call '", name, "': ")) {
  const std::lock_guard lock(registry().mutex);
  if (const auto entry = registry().ops.find(name); entry != registry().ops.end()) {
    op_ = &entry->second;
    return;
  }
  std::vector<std::string> names;
  for (const auto& [known, op] : registry().ops) names.push_back(known);
  fail_with(absl::StatusCode::kNotFound, prefix_, "this process has no op of that name.",
            did_you_mean(name, names), "\nA graph holds no code. Call register_custom_call first.");
}

void BoundCustomOp::check_runs(const CustomSignature& signature, Device::Kind device) const {
  const bool on_cuda = device == Device::Kind::cuda;
  if (on_cuda ? !op_->cuda_kernel && !op_->cuda_launcher : !op_->cpu) {
    fail_with(absl::StatusCode::kUnimplemented, prefix_, "it was registered without ",
              on_cuda ? "`cuda_kernel` or `cuda_launcher`." : "`cpu`.");
  }
  const CustomSignature now = {
      .results = call(op_->types, CustomSignature{signature.operands, signature.attributes})};
  if (now.results != signature.results) {
    fail_here("the graph has the results ", attributes_of("", signature).text("results"),
              ", but the registered type rule gives ", attributes_of("", now).text("results"), ".");
  }
}

void BoundCustomOp::run(const decltype(CustomOp::cpu)& function, const CustomSignature& signature,
                        std::span<void* const> arguments, void* workspace, void* stream) const {
  if (std::ranges::all_of(signature.results, std::logical_not(), &TensorType::num_elements)) return;
  const size_t operands = signature.operands.size();
  call(function, signature,
       CustomBuffers{{arguments.data(), operands}, arguments.subspan(operands), workspace, stream});
}

BoundCustomOp custom_op_of(const Node& node) {
  return {node.attributes.text("name"), location_prefix(node.provenance)};
}

// With the same types it needs no registration, so any tool can rewrite around it.
Tensors record_custom_call_again(const Node& node, const Types& traced, const Tensors& operands) {
  const CastClass cast_class = cast_class_of(node.attributes).value();
  const Tensors cast = cast_by_class(operands, traced, cast_class);
  if (types_of(cast) == traced) return Trace::current().append(node.op, cast, node.attributes);
  return append_custom_call(node.attributes.text("name"), cast,
                            signature_of(node.attributes, traced).attributes, cast_class);
}

}  // namespace internal

absl::Status register_custom_call(const std::string& name, CustomOp op) {
  return internal::guarded([&] {
    const auto refuse = [&](const char* why) {
      internal::fail("register_custom_call '", name, "': ", why);
    };
    if (name.empty()) refuse("the name is empty.");
    if (name.starts_with(internal::kBuiltinPrefix)) refuse("a name that begins so is Plait's own.");
    if (!op.types) refuse("`types` is missing.");
    if (op.cuda_kernel && op.cuda_launcher)
      refuse("give `cuda_kernel` or `cuda_launcher`, not both.");
    if (op.vmap && op.core_rank) refuse("give `vmap` or `core_rank`, not both.");
    const std::lock_guard lock(internal::registry().mutex);
    if (!internal::registry().ops.try_emplace(name, std::move(op)).second) {
      internal::fail_with(absl::StatusCode::kAlreadyExists, "register_custom_call '", name,
                          "': the name is taken.");
    }
  });
}

std::vector<Tensor> custom_call(const std::string& name, const std::vector<Tensor>& operands,
                                const CustomAttributes& attributes, std::source_location location) {
  const internal::Call user("custom_call", location);
  internal::Types types;
  for (const Tensor& operand : operands) types.push_back(user.type_of(operand));
  const internal::Provenance& place = internal::Trace::current().origin().value().provenance;
  const CastClass cast_class = internal::BoundCustomOp(name, location_prefix(place))->cast_class;
  return internal::append_custom_call(name, internal::cast_by_class(operands, types, cast_class),
                                      attributes, cast_class);
}

}  // namespace plait
