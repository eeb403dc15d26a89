// How transforms and back ends reach the ops that users have registered.
#pragma once

#include <string>

#include "plait/graph/core/device.h"
#include "plait/trace/custom_call.h"
#include "plait/trace/trace.h"

namespace plait::internal {

// One use of a registered op. Its errors begin with the user's line and the op's name.
class BoundCustomOp {
 public:
  // Fails unless the name is registered. `place` is "model.cc:42: ", or empty.
  BoundCustomOp(const std::string& name, const std::string& place);

  const CustomOp* operator->() const { return op_; }

  template <class... Pieces>
  [[noreturn]] void fail_here(const Pieces&... pieces) const {
    fail(prefix_, pieces...);
  }

  // Calls one of the user's functions.
  template <class Function, class... Args>
  auto call(const Function& function, const Args&... args) const {
    try {
      return function(args...);
    } catch (...) {
      const absl::Status status = current_exception_status();
      fail_with(status.code(), prefix_, status.message());
    }
  }

  // A node's types may come from a file, and the kernels rely on those of the rule.
  void check_runs(const CustomSignature& signature, Device::Kind device) const;

  // `arguments` are the operands and then the results. Does nothing if those are all empty.
  void run(const decltype(CustomOp::cpu)& function, const CustomSignature& signature,
           std::span<void* const> arguments, void* workspace = nullptr,
           void* stream = nullptr) const;

 private:
  std::string prefix_;
  const CustomOp* op_ = nullptr;
};

BoundCustomOp custom_op_of(const Node& node);

// Records a custom_call node on `operands`, whose float types may be new, under the current scopes.
Tensors record_custom_call_again(const Node& node, const Types& traced, const Tensors& operands);

}  // namespace plait::internal
