#include "plait/exec/parallel/transport.h"

#include "plait/graph/core/fail.h"

namespace plait::internal {

int first_dissenter(const Communicator& communicator, uint64_t word) {
  const std::vector<uint64_t> words = CommunicatorAccess::transport(communicator)->exchange(word);
  for (int rank = 1; rank < communicator.ranks(); ++rank) {
    if (words[rank] != words[0]) return rank;
  }
  return 0;
}

void check_same_program(const Communicator& communicator, uint64_t hash) {
  const int other = first_dissenter(communicator, hash);
  if (other == 0) return;
  fail_with(
      absl::StatusCode::kFailedPrecondition, "ranks 0 and ", other,
      " are running different programs.\nAll ranks must run the same ones in the same order, ",
      "with the same shapes and compile options.");
}

void check_same_predicate(const Communicator& communicator, bool predicate,
                          const std::string& control) {
  const int other = first_dissenter(communicator, predicate ? 1 : 0);
  if (other == 0) return;
  fail_with(absl::StatusCode::kFailedPrecondition, control, ": ranks 0 and ", other,
            " differ in the predicate, which decides whether a collective runs.");
}

}  // namespace plait::internal
