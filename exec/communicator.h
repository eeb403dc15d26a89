// The processes that run a program together. docs/parallel.md has the contract.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "plait/graph/core/device.h"

namespace plait {
namespace internal {
class Transport;
struct CommunicatorAccess;
}  // namespace internal

// For a job on GPUs that mpirun did not start.
struct Rendezvous {
  std::string token;  // from Communicator::make_token
  int rank = 0;
  int ranks = 1;
};

struct JoinOptions {
  // By default the ranks of a machine take its GPUs in turn, or else the CPU.
  std::optional<Device> device = std::nullopt;
  // How long a rank waits for the others before it gives up with an error.
  std::chrono::milliseconds timeout = std::chrono::minutes(10);
  std::optional<Rendezvous> rendezvous = std::nullopt;
};

// One rank's link to the others: NCCL on a GPU, and MPI on the CPU. Copies share it.
class Communicator {
 public:
  // No link: the only rank, on any device.
  Communicator() = default;

  // Waits for all ranks to call it. Without mpirun or a rendezvous, this process is the only rank.
  static absl::StatusOr<Communicator> join(const JoinOptions& options = {});

  // One process calls this, stays alive, and passes the text on to all ranks by any means.
  static absl::StatusOr<std::string> make_token();

  int rank() const { return rank_; }
  int ranks() const { return ranks_; }
  // Where this rank's programs must run.
  Device device() const { return device_; }

 private:
  friend struct internal::CommunicatorAccess;

  std::shared_ptr<internal::Transport> transport_;
  int rank_ = 0;
  int ranks_ = 1;
  Device device_ = cpu();
};

}  // namespace plait
