#include "plait/exec/communicator.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <optional>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "plait/exec/cuda/backend.h"
#include "plait/exec/parallel/mpi_transport.h"
#include "plait/exec/parallel/nccl.h"
#include "plait/graph/core/fail.h"

namespace plait {
namespace internal {
namespace {

// Longer than this is for ever, and would overflow a clock.
constexpr std::chrono::milliseconds kLongestTimeout = std::chrono::hours(24 * 365 * 10);

Device device_for(const JoinOptions& options, int rank_on_machine) {
  if (options.device) return *options.device;
  const int gpus = cuda::count_devices();
  if (gpus == 0) return options.rendezvous ? plait::cuda(0) : cpu();
  const Device gpu = plait::cuda(rank_on_machine % gpus);
  const bool is_usable = guarded([&] { cuda::open_device(gpu.index); }).ok();
  return is_usable || options.rendezvous ? gpu : cpu();
}

Communicator join_gpus(const cuda::NcclJoin& join) {
  return CommunicatorAccess::make(cuda::make_nccl_transport(join), join.rank, join.ranks,
                                  plait::cuda(join.device));
}

Communicator join_at(const Rendezvous& place, const JoinOptions& options) {
  if (place.rank < 0 || place.rank >= place.ranks) {
    fail("join: the rank is ", place.rank, " of ", place.ranks,
         ", but must be from 0 to ranks - 1.");
  }
  if (place.token.size() != 2 * cuda::kNcclIdBytes ||
      !std::ranges::all_of(place.token, absl::ascii_isxdigit)) {
    fail("join: the token is not one that Communicator::make_token has made.");
  }
  const Device device = device_for(options, place.rank);
  if (device.kind != Device::Kind::cuda) {
    fail("join: a rendezvous is for GPUs. For ", to_string(device),
         ", start the ranks with mpirun.");
  }
  // Abseil's releases have no function for this in common that is not deprecated.
  std::string id;
  for (size_t i = 0; i < place.token.size(); i += 2) {
    uint8_t byte = 0;
    std::from_chars(&place.token[i], &place.token[i + 2], byte, 16);
    id.push_back(static_cast<char>(byte));
  }
  return join_gpus({id, place.rank, place.ranks, device.index, options.timeout});
}

std::string id_of_rank_0(const Communicator& cpus) {
  std::string id = cpus.rank() == 0 ? cuda::make_nccl_id() : std::string(cuda::kNcclIdBytes, '\0');
  for (size_t i = 0; i < id.size(); i += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, &id[i], sizeof word);
    word = CommunicatorAccess::transport(cpus)->exchange(word)[0];
    std::memcpy(&id[i], &word, sizeof word);
  }
  return id;
}

Communicator join_launched(const Launch& launch, const JoinOptions& options) {
  Communicator cpus = join_by_mpi(launch, options.timeout);
  const Device device = device_for(options, launch.rank_on_machine);
  const bool is_gpu = device.kind == Device::Kind::cuda;
  if (const int other = first_dissenter(cpus, is_gpu ? 1 : 0)) {
    fail_with(absl::StatusCode::kFailedPrecondition, "join: only one of ranks 0 and ", other,
              " has a GPU. All ranks need one, or else JoinOptions::device = cpu().");
  }
  if (!is_gpu) return cpus;
  return join_gpus({id_of_rank_0(cpus), cpus.rank(), cpus.ranks(), device.index, options.timeout,
                    CommunicatorAccess::transport(cpus)});
}

}  // namespace
}  // namespace internal

absl::StatusOr<Communicator> Communicator::join(const JoinOptions& options) {
  return internal::guarded([&] {
    if (options.timeout.count() <= 0) internal::fail("join: the timeout must be positive.");
    JoinOptions bounded = options;
    bounded.timeout = std::min(options.timeout, internal::kLongestTimeout);
    if (options.rendezvous) return internal::join_at(*options.rendezvous, bounded);
    if (const auto launch = internal::find_launch())
      return internal::join_launched(*launch, bounded);
    return internal::CommunicatorAccess::make(nullptr, 0, 1, internal::device_for(options, 0));
  });
}

absl::StatusOr<std::string> Communicator::make_token() {
  return internal::guarded([] { return absl::BytesToHexString(internal::cuda::make_nccl_id()); });
}

}  // namespace plait
