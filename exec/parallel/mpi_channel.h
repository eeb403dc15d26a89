// One rank's end of an MPI communicator, whose waits all come to an end.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "plait/exec/parallel/mpi_library.h"
#include "plait/exec/plan/ir/collective.h"

namespace plait::internal {

// MPI cannot cancel a collective, so it only ever sees memory of the channel's, which is never
// freed after a failure. One thread uses it at a time, but any may call `interrupt`.
class MpiChannel {
 public:
  // Waits for all ranks to make one.
  MpiChannel(const Launch& launch, std::chrono::milliseconds timeout);
  MpiChannel(const MpiChannel&) = delete;
  MpiChannel& operator=(const MpiChannel&) = delete;
  ~MpiChannel();

  const MpiLibrary& library() const { return mpi_; }
  int rank() const { return rank_; }
  int ranks() const { return ranks_; }

  // Returns when the targets are written. `arguments` are those of a Collective step.
  void run(const Collective& call, const std::vector<void*>& arguments);

  // Makes `run` fail soon, now and from now on.
  void interrupt() { is_interrupted_ = true; }
  // Tells the other ranks, once, that this one takes part in no further collective.
  void say_farewell(const std::string& reason) noexcept;

 private:
  struct Farewell {
    int64_t finished = 0;  // how many collectives the rank has
    int rank = 0;
    std::array<char, 500> reason = {};
  };

  void transfer(const Collective& call, int64_t elements);
  void finish(MpiLibrary::Handle request);
  void check_others();

  const MpiLibrary& mpi_;
  std::chrono::milliseconds timeout_;
  MpiLibrary::Handle comm_ = 0;
  int rank_ = 0;
  int ranks_ = 1;
  int64_t finished_ = 0;
  std::vector<std::byte> outgoing_;
  std::vector<std::byte> incoming_;
  std::optional<Farewell> first_to_leave_;
  bool is_in_collective_ = false;
  bool has_left_ = false;
  std::atomic<bool> is_interrupted_ = false;
};

}  // namespace plait::internal
