// Stops a save at each of its system calls in turn. The linker sends those calls here.
#include <fcntl.h>
#include <sys/wait.h>

#include <csignal>
#include <functional>

#include "plait/graph/core/buffer.h"
#include "plait/graph/io/array_files.h"
#include "plait/graph/io/save.h"
#include "plait/tests/io/sample.h"
#include "plait/tests/io/scratch.h"

namespace plait::internal {
namespace {

struct Interference {
  int calls_until_fault = -1;
  bool kills = false;              // or else the disk is full
  bool has_no_proc = false;        // so that temporary files need names, as on NFS
  std::function<void()> on_close;  // runs once
} interference;

bool is_fault() {
  if (interference.calls_until_fault < 0) return false;
  if (interference.calls_until_fault-- > 0) return false;
  if (interference.kills) std::raise(SIGKILL);
  errno = ENOSPC;
  return true;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage): the linker's names.
extern "C" {
decltype(::write) __real_write;
decltype(::fsync) __real_fsync;
decltype(::rename) __real_rename;
decltype(::linkat) __real_linkat;
decltype(::access) __real_access;
decltype(::close) __real_close;

ssize_t __wrap_write(int file, const void* bytes, size_t size) {
  // Short writes put faults in the middle of a piece too.
  if (interference.calls_until_fault >= 0) size = std::min<size_t>(size, 1500);
  return is_fault() ? -1 : __real_write(file, bytes, size);
}
int __wrap_fsync(int file) { return is_fault() ? -1 : __real_fsync(file); }
int __wrap_rename(const char* from, const char* to) {
  return is_fault() ? -1 : __real_rename(from, to);
}
int __wrap_linkat(int from_folder, const char* from, int to_folder, const char* to, int flags) {
  return is_fault() ? -1 : __real_linkat(from_folder, from, to_folder, to, flags);
}
int __wrap_access(const char* path, int mode) {
  return interference.has_no_proc ? -1 : __real_access(path, mode);
}
int __wrap_close(int file) {
  if (interference.on_close) std::exchange(interference.on_close, nullptr)();
  return __real_close(file);
}
}
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)

namespace {

constexpr SaveOptions kSmallLimit{.inline_limit_bytes = 1024};

Graph version(uint32_t graph_seed, uint32_t weights_seed) {
  GraphData graph;
  add_constant(graph, noise({f32, {1000}}, weights_seed));
  add_constant(graph, noise({f32, {256}}, graph_seed));
  return Graph(graph);
}

// Returns whether the save got that far.
bool kill_at(int call, const std::function<absl::Status()>& save_new) {
  const pid_t child = ::fork();
  if (child == 0) {
    interference.calls_until_fault = call;
    interference.kills = true;
    ::_exit(save_new().ok() ? 0 : 1);
  }
  int status = 0;
  EXPECT_EQ(::waitpid(child, &status, 0), child);
  EXPECT_TRUE(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)) << status;
  return status != 0;
}

// The parameter is whether temporary files need names.
class InterruptedSave : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override { interference = {.has_no_proc = GetParam()}; }
  void TearDown() override { interference = {}; }

  const Graph old_ = version(1, 1);
  // With other weights, and with the very file that the old graph uses.
  const std::vector<Graph> successors_ = {version(2, 2), version(2, 1)};
  const ScratchFolder folder_;
  // The name of its weights has the extension twice.
  const std::string path_ = folder_.path() / "g.safetensors.txt";
  const std::string binary_path_ = folder_.path() / "g.pb";
};

INSTANTIATE_TEST_SUITE_P(NamedOrNot, InterruptedSave, testing::Bool());

TEST_P(InterruptedSave, AKillLeavesTheOldGraphOrTheNew) {
  for (const Graph& next : successors_) {
    int old_ones = 0;
    for (bool was_killed = true; was_killed;) {
      throw_if_error(save(old_, path_, kSmallLimit));
      was_killed = kill_at(old_ones, [&] { return save(next, path_, kSmallLimit); });
      const Graph found = value_or_throw(load(path_));
      if (!same_nodes(found.data(), old_.data())) {
        expect_identical(found, next);
        EXPECT_TRUE(was_killed);  // at the last sync, after the switch
        break;
      }
      ASSERT_TRUE(was_killed);
      ++old_ones;
    }
    EXPECT_GE(old_ones, 10);
    throw_if_error(save(next, path_, kSmallLimit));
    expect_identical(load(path_), next);
  }
}

TEST_P(InterruptedSave, AKillLeavesTheOldBinaryFileOrTheNew) {
  throw_if_error(save(old_, binary_path_));
  int call = 0;
  for (; kill_at(call, [&] { return save(successors_[0], binary_path_); }); ++call) {
    const Graph found = value_or_throw(load(binary_path_));
    EXPECT_TRUE(same_nodes(found.data(), old_.data()) ||
                same_nodes(found.data(), successors_[0].data()));
  }
  EXPECT_GE(call, 6);
  expect_identical(load(binary_path_), successors_[0]);
}

TEST_P(InterruptedSave, AFullDiskLeavesTheFolderAsItWas) {
  for (const Graph& next : successors_) {
    int failures = 0;
    for (int call = 0; interference.calls_until_fault < 0; ++call) {
      throw_if_error(save(old_, path_, kSmallLimit));
      const int64_t weights_files = folder_.count_files(".safetensors");
      interference.calls_until_fault = call;
      const absl::Status status = save(next, path_, kSmallLimit);
      expect_identical(load(path_), status.ok() ? next : old_);
      EXPECT_EQ(folder_.count_files(".tmp"), 0);
      if (status.ok()) continue;
      EXPECT_EQ(folder_.count_files(".safetensors"), weights_files);
      EXPECT_EQ(status.code(), absl::StatusCode::kResourceExhausted);
      expect_error(status, "No space left on device");
      ++failures;
    }
    interference.calls_until_fault = -1;
    EXPECT_GE(failures, 9);
  }
}

TEST_P(InterruptedSave, AKillLeavesTheOldArraysOrTheNew) {
  const Array before = noise({f32, {1000}}, 1);
  const Array after = noise({f32, {1000}}, 2);
  for (const char* name : {"x.safetensors", "x.npz", "x.npy"}) {
    const std::string path = folder_.path() / name;
    throw_if_error(save_arrays({{"x", before}}, path));
    int call = 0;
    for (; kill_at(call, [&] { return save_arrays({{"x", after}}, path); }); ++call) {
      const Array found = value_or_throw(load_arrays(path)).at("x");
      EXPECT_TRUE(same_bits(found, before) || same_bits(found, after));
    }
    EXPECT_GE(call, 6);
    EXPECT_TRUE(same_bits(value_or_throw(load_arrays(path)).at("x"), after));
  }
}

TEST_P(InterruptedSave, AKillWhileWritingLeavesOnlyANamedTemporaryFile) {
  const int unnamed = ::open(folder_.path().c_str(), O_WRONLY | O_TMPFILE, 0600);
  if (unnamed >= 0) ::close(unnamed);
  ASSERT_TRUE(kill_at(2, [&] { return save(old_, path_, kSmallLimit); }));
  EXPECT_EQ(folder_.count_files(".tmp"), GetParam() || unnamed < 0 ? 1 : 0);
}

TEST_P(InterruptedSave, ALoadThatASaveOvertakesGivesTheOldGraph) {
  for (const std::string& path : {path_, binary_path_}) {
    throw_if_error(save(old_, path, kSmallLimit));
    // Between opening the graph and reading it.
    interference.on_close = [&] { throw_if_error(save(successors_[0], path, kSmallLimit)); };
    expect_identical(load(path), old_);
    expect_identical(load(path), successors_[0]);
  }
}

TEST_P(InterruptedSave, AFileThatIsCutShortWhileItIsLoadedIsAnError) {
  for (const char* name : {"x.safetensors", "x.npz", "x.npy", "x.pb"}) {
    const std::filesystem::path path = folder_.path() / name;
    const bool is_graph = path.extension() == ".pb";
    throw_if_error(is_graph ? save(old_, path) : save_arrays({{"x", noise({f32, {50000}})}}, path));
    interference.on_close = [&] { std::filesystem::resize_file(path, 200); };
    expect_error(is_graph ? load(path).status() : load_arrays(path).status(),
                 "truncated or overwritten after it was opened");
  }
}

}  // namespace
}  // namespace plait::internal
