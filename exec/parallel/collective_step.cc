#include "plait/exec/parallel/collective_step.h"

#include "plait/exec/parallel/transport.h"
#include "plait/graph/core/fail.h"

namespace plait::internal {

void run_collective_step(const Plan& plan, const Step& step, std::span<void*> arguments,
                         Machine& machine, void* stream) {
  const auto& call = std::get<Collective>(step.work);
  Transport* transport = CommunicatorAccess::transport(plan.communicator).get();
  if (transport == nullptr) fail_internal("a plan with collectives runs without a communicator.");
  if (call.waits) {
    transport->wait(call, stream);
  } else if (call.kind != Collective::Kind::agreement) {
    transport->start(call, arguments, stream);
  } else if (arguments.empty()) {
    check_same_program(plan.communicator, static_cast<uint64_t>(call.elements[0]));
  } else {
    check_same_predicate(plan.communicator, machine.read_flag(arguments[0]), step.description());
  }
}

}  // namespace plait::internal
