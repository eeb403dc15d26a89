// Jobs of several processes on this machine: started by mpirun, or meeting at a rendezvous.
#include <dlfcn.h>
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>

#include "absl/strings/str_cat.h"
#include "plait/tests/support/backends.h"

namespace plait::test {
namespace {

using absl::StrCat;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr char kLimit[] = "timeout -k 5 120 ";
constexpr int kTimedOut = 124;

struct Outcome {
  int status = 0;
  std::string output;
};

Outcome shell(const std::string& command) {
  // NOLINTNEXTLINE(bugprone-command-processor): starting jobs is what is tested.
  FILE* pipe = popen(StrCat("exec 2>&1 </dev/null; ", command).c_str(), "r");
  Outcome outcome;
  for (int c = std::fgetc(pipe); c != EOF; c = std::fgetc(pipe)) {
    outcome.output += static_cast<char>(c);
  }
  outcome.status = WEXITSTATUS(pclose(pipe));
  return outcome;
}

std::string rank_program() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / "rank";
}

void expect_all_to_pass(const Outcome& job, int ranks) {
  EXPECT_EQ(job.status, 0) << job.output;
  for (int rank = 0; rank < ranks; ++rank) {
    EXPECT_THAT(job.output, HasSubstr(StrCat("rank ", rank, " of ", ranks, " passed")));
  }
}

void expect_an_error(const Outcome& job, const std::string& message) {
  EXPECT_NE(job.status, 0) << job.output;
  EXPECT_NE(job.status, kTimedOut) << job.output;
  EXPECT_THAT(job.output, HasSubstr(message));
  EXPECT_THAT(job.output, Not(HasSubstr("has given a result")));
}

// `mpi` is one of Debian's names for the two.
void require_mpirun(const std::string& mpi) {
  if (shell("command -v mpirun." + mpi).status != 0) GTEST_SKIP() << "there is no mpirun." << mpi;
}

// With shared memory only, on however few cores.
Outcome mpirun(const std::string& mpi, int ranks, const std::string& command) {
  const char* options = mpi == "mpich" ? "-launcher fork -hosts 127.0.0.1 -genv UCX_TLS sm,self"
                                       : "--allow-run-as-root --oversubscribe --bind-to none "
                                         "--mca pml ob1 --mca btl self,vader";
  return shell(StrCat("HOME=${HOME:-/tmp} TMPDIR=/tmp ", kLimit, "mpirun.", mpi, " ", options,
                      " -n ", ranks, " ", command));
}

class Mpi : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { require_mpirun(GetParam()); }

  static Outcome job(int ranks, const std::string& scenario) {
    return mpirun(GetParam(), ranks, StrCat(rank_program(), " ", scenario, " cpu"));
  }
};

TEST_P(Mpi, TwoRanksMatchOneProcess) { expect_all_to_pass(job(2, "trains"), 2); }
TEST_P(Mpi, FourRanksMatchOneProcess) { expect_all_to_pass(job(4, "trains"), 4); }

TEST_P(Mpi, ServesAProgramThatUsesMpiItself) { expect_all_to_pass(job(2, "uses_mpi"), 2); }

TEST_P(Mpi, AKilledRankEndsTheJob) { expect_an_error(job(3, "killed"), "ignal 9"); }
TEST_P(Mpi, ARankThatFailsEndsTheJob) { expect_an_error(job(3, "throws"), "its data is gone"); }

TEST_P(Mpi, ARankThatFinishesEarlyIsNamed) {
  expect_an_error(job(2, "finishes_early"), "rank 1 has left the job");
}

TEST_P(Mpi, ABadIndexOnOneRankFailsAll) {
  expect_an_error(job(2, "bad_index"), "an index must be in [0, 4), but is 9");
}

TEST_P(Mpi, AStalledRankTimesOut) { expect_an_error(job(2, "stalls"), "not answered in 3000 ms"); }

INSTANTIATE_TEST_SUITE_P(By, Mpi, ::testing::Values("openmpi", "mpich"),
                         [](const auto& name) { return name.param; });

// NCCL gives a GPU to one rank of a machine. So each rank is told that it is on a machine of its
// own, and they talk over the loopback interface.
constexpr char kLoopback[] = "export NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1; ";

class Nccl : public ::testing::Test {
 protected:
  void SetUp() override {
    require_device(cuda(0));
    const char* required = std::getenv("PLAIT_REQUIRE_GPU");
    if (required == nullptr && dlopen("libnccl.so.2", RTLD_LAZY) == nullptr) {
      GTEST_SKIP() << "there is no NCCL";
    }
  }

  // The status is the worst of the ranks'.
  static Outcome job(int ranks, const std::string& scenario) {
    return shell(StrCat(
        kLoopback, "folder=$(mktemp -d); for r in $(seq 0 ", ranks - 1, "); do NCCL_HOSTID=rank$r ",
        kLimit, rank_program(), " ", scenario, " cuda $folder/token $r ", ranks,
        " & all=\"$all $!\"; done; worst=0; for one in $all; do wait $one; status=$?; ",
        "[ $status = 0 ] || [ $worst = 124 ] || worst=$status; done; rm -r $folder; exit $worst"));
  }
};

TEST_F(Nccl, OneRankMatchesOneProcess) { expect_all_to_pass(job(1, "trains"), 1); }
TEST_F(Nccl, TwoRanksMatchOneProcess) { expect_all_to_pass(job(2, "trains"), 2); }
TEST_F(Nccl, FourRanksMatchOneProcess) { expect_all_to_pass(job(4, "trains"), 4); }

TEST_F(Nccl, AKilledRankFailsTheOthers) { expect_an_error(job(2, "killed"), "rank 0: NCCL"); }

TEST_F(Nccl, ABadIndexOnOneRankFailsAll) {
  expect_an_error(job(2, "bad_index"), "the run has failed on rank 1");
}

TEST_F(Nccl, AStalledRankTimesOut) {
  expect_an_error(job(2, "stalls"), "have not finished a run in 15000 ms");
}

class NcclByMpirun : public Nccl {
 protected:
  void SetUp() override {
    Nccl::SetUp();
    if (!IsSkipped()) require_mpirun("openmpi");
  }

  static Outcome launched(const std::string& scenario,
                          const std::string& machine = "rank$OMPI_COMM_WORLD_RANK") {
    return mpirun("openmpi", 2,
                  StrCat("sh -c '", kLoopback, "NCCL_HOSTID=", machine, " exec ", rank_program(),
                         " ", scenario, " cuda'"));
  }
};

TEST_F(NcclByMpirun, TwoRanksMatchOneProcess) { expect_all_to_pass(launched("trains"), 2); }
TEST_F(NcclByMpirun, AKilledRankEndsTheJob) { expect_an_error(launched("killed"), "ignal 9"); }

TEST_F(NcclByMpirun, ARankThatFinishesEarlyIsNamed) {
  expect_an_error(launched("finishes_early"), "rank 1 has left the job");
}

TEST_F(NcclByMpirun, TwoRanksOnOneGpuAreRefused) {
  expect_an_error(launched("trains", "the_same"), "each need a GPU");
}

}  // namespace
}  // namespace plait::test
