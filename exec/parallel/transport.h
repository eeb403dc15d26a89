// What carries a Communicator's messages.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "plait/exec/communicator.h"
#include "plait/exec/plan/ir/collective.h"

namespace plait::internal {

// All ranks make the same calls in the same order, and one thread at a time makes them. A call that
// waits fails if another rank is gone or the timeout passes. `stream` is a cudaStream_t or null.
class Transport {
 public:
  Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  // Never given an agreement. `arguments` are the step's, and a sum's target may be its source.
  virtual void start(const Collective& call, std::span<void* const> arguments, void* stream) = 0;
  virtual void wait(const Collective& call, void* stream) = 0;
  // Each rank's word. It comes after the collectives that have started.
  virtual std::vector<uint64_t> exchange(uint64_t word) = 0;

  // Around a run, for a transport whose collectives wait on the device. `end_run` comes when the
  // device has finished, and fails if the results are not to be trusted.
  virtual void begin_run() {}
  virtual void end_run() {}

  // Ends the link for good, and tells the other ranks if it can. Afterwards no collective touches
  // its arguments.
  virtual void leave(const std::string& reason) noexcept = 0;

  std::mutex turn;      // held for a whole run
  std::string failure;  // what ended the link, if anything has
};

struct CommunicatorAccess {
  static Communicator make(std::shared_ptr<Transport> transport, int rank, int ranks,
                           Device device) {
    Communicator communicator;
    communicator.transport_ = std::move(transport);
    communicator.rank_ = rank;
    communicator.ranks_ = ranks;
    communicator.device_ = device;
    return communicator;
  }

  // Null without a link.
  static const std::shared_ptr<Transport>& transport(const Communicator& communicator) {
    return communicator.transport_;
  }
};

// The first rank whose word differs from that of rank 0, or 0.
int first_dissenter(const Communicator& communicator, uint64_t word);
// Fails unless all ranks give the same hash of what they are about to run.
void check_same_program(const Communicator& communicator, uint64_t hash);
// Fails unless all ranks take the same way through `control`, which names it in the error.
void check_same_predicate(const Communicator& communicator, bool predicate,
                          const std::string& control);

}  // namespace plait::internal
