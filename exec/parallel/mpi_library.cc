#include "plait/exec/parallel/mpi_library.h"

#include <dlfcn.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <initializer_list>
#include <string>
#include <type_traits>
#include <vector>

#include "absl/strings/numbers.h"
#include "plait/graph/core/fail.h"

namespace plait::internal {
namespace {

constexpr int kThreadMultiple = 3;
constexpr size_t kMaxErrorText = 1024;

// The first of these variables that holds a number.
std::optional<int> number_in(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* text = std::getenv(name);
    if (int value = 0; text != nullptr && absl::SimpleAtoi(text, &value)) return value;
  }
  return std::nullopt;
}

// Each of their processes would otherwise be the only rank of a job, and train a model of its own.
void refuse_other_launchers() {
  const auto refuse_several = [](const char* launcher, std::optional<int> count) {
    if (count.value_or(1) <= 1) return;
    fail_with(absl::StatusCode::kFailedPrecondition,
              "join: this process seems to be one of several that ", launcher,
              " has started, but Plait cannot reach the others.\nStart them with mpirun, or with "
              "srun --mpi=pmi2 and MPICH, or give JoinOptions::rendezvous. For a job of one rank, "
              "use Communicator() in place of join.");
  };
  refuse_several("Slurm", number_in({"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS", "SLURM_NPROCS"}));
  refuse_several("torchrun or the like", number_in({"WORLD_SIZE"}));
  refuse_several("a batch system",
                 number_in({"FLUX_JOB_SIZE", "JSM_NAMESPACE_SIZE", "MV2_COMM_WORLD_SIZE"}));
  // These say only which process this is.
  refuse_several("a PMIx or PALS launcher",
                 number_in({"PMIX_RANK", "PALS_RANKID"}).value_or(0) + 1);
}

void* open_library(const Launch& launch) {
  if (dlsym(RTLD_DEFAULT, "MPI_Init") != nullptr) return RTLD_DEFAULT;
  std::vector<const char*> names = {"libmpi.so.12", "libmpich.so.12"};
  if (launch.is_open_mpi) names = {"libmpi.so.40"};
  std::string reasons;
  for (const char* name : names) {
    // Open MPI's plug-ins look for its symbols among the global ones.
    if (void* library = dlopen(name, RTLD_NOW | RTLD_GLOBAL)) return library;
    const char* reason = dlerror();
    absl::StrAppend(&reasons, "\n  ", reason != nullptr ? reason : name);
  }
  fail_with(absl::StatusCode::kFailedPrecondition, "cannot load the library of the MPI that ",
            "started this process. Add its folder to LD_LIBRARY_PATH.", reasons);
}

}  // namespace

std::optional<Launch> find_launch() {
  const std::optional<int> open_mpi = number_in({"OMPI_COMM_WORLD_SIZE"});
  const std::optional<int> ranks = open_mpi ? open_mpi : number_in({"PMI_SIZE"});
  if (!ranks) {
    refuse_other_launchers();
    return std::nullopt;
  }
  const std::optional<int> on_machine =
      number_in({"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"});
  return Launch{*ranks, std::max(on_machine.value_or(0), 0), open_mpi.has_value()};
}

const MpiLibrary& MpiLibrary::get(const Launch& launch) {
  // Never destroyed, since exit handlers use it.
  static const MpiLibrary& library = *new MpiLibrary(launch);
  return library;
}

MpiLibrary::MpiLibrary(const Launch& launch) : library_(open_library(launch)) {
  if constexpr (std::endian::native != std::endian::little) {
    fail_with(absl::StatusCode::kUnimplemented, "Plait uses MPI only on little-endian machines.");
  }
  const auto find = [this](auto& function, const char* name) {
    function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(symbol(name));
  };
  find(finalize, "MPI_Finalize");
  find(finalized, "MPI_Finalized");
  find(comm_rank, "MPI_Comm_rank");
  find(comm_size, "MPI_Comm_size");
  find(comm_idup, "MPI_Comm_idup");
  find(comm_set_errhandler, "MPI_Comm_set_errhandler");
  find(iallreduce, "MPI_Iallreduce");
  find(iallgather, "MPI_Iallgather");
  find(ireduce_scatter_block, "MPI_Ireduce_scatter_block");
  find(isend, "MPI_Isend");
  find(iprobe, "MPI_Iprobe");
  find(recv, "MPI_Recv");
  find(test, "MPI_Test");
  find(error_string_, "MPI_Error_string");
  find_constants();
  initialise();
}

void* MpiLibrary::symbol(const char* name) const {
  void* address = dlsym(library_, name);
  if (address != nullptr) return address;
  fail_with(absl::StatusCode::kFailedPrecondition, "the MPI library is too old: it lacks ", name,
            ".");
}

void MpiLibrary::find_constants() {
  if (dlsym(library_, "ompi_mpi_comm_world") == nullptr) {
    world = 0x44000000;
    sum = 0x58000003;
    byte = 0x4c00010d;
    errors_return = 0x54000001;
    any_source = -2;
    number_types_ = {0x4c00040a, 0x4c00080b, 0x4c000439, 0x4c00043d, 0x4c00083a};
    return;
  }
  const auto object = [this](const std::string& name) {
    return reinterpret_cast<Handle>(symbol(("ompi_mpi_" + name).c_str()));
  };
  world = object("comm_world");
  sum = object("op_sum");
  byte = object("byte");
  errors_return = object("errors_return");
  any_source = -1;
  number_types_ = {object("float"), object("double"), object("int32_t"), object("uint32_t"),
                   object("int64_t")};
}

void MpiLibrary::initialise() {
  using Query = int (*)(int*);
  int has_started = 0;
  int level = 0;
  check(reinterpret_cast<Query>(symbol("MPI_Initialized"))(&has_started));
  is_ours = has_started == 0;
  if (is_ours) {
    using Init = int (*)(int*, char***, int, int*);
    check(reinterpret_cast<Init>(symbol("MPI_Init_thread"))(nullptr, nullptr, kThreadMultiple,
                                                            &level));
  } else {
    check(reinterpret_cast<Query>(symbol("MPI_Query_thread"))(&level));
  }
  is_thread_safe = level == kThreadMultiple;
}

void MpiLibrary::check(int code) const {
  if (code == 0) return;
  std::array<char, kMaxErrorText> text = {};
  int length = 0;
  error_string_(code, text.data(), &length);
  fail_with(absl::StatusCode::kUnavailable, "MPI has failed: ", text.data());
}

MpiLibrary::Handle MpiLibrary::datatype(DType dtype) const {
  constexpr std::array kTypes = {f32, f64, i32, u32, i64};
  return number_types_.at(std::ranges::find(kTypes, dtype) - kTypes.begin());
}

}  // namespace plait::internal
