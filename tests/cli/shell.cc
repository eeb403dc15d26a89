#include "plait/tests/cli/shell.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "absl/strings/str_cat.h"
#include "plait/graph/io/array_files.h"
#include "plait/graph/io/save.h"
#include "plait/tests/support/status.h"

namespace plait::test {
namespace {

namespace fs = std::filesystem;

constexpr const char* kModel = R"(graph {
  input %x: f32[2,3]
  input %w: f32[3,4]
  %2 = dot_general(%x, %w) {lhs_batch=[], lhs_contract=[1], rhs_batch=[], rhs_contract=[0]} @"model.cc":10 scope="block/mlp"
  %3 = relu(%2) @"model.cc":11
  %4 = sum(%3) {axes=[0,1]} @"model.cc":12
  output loss = %4
}
)";

// Among Bazel's runfiles, or else in its outputs, for a test that is started by hand.
fs::path folder_of_command() {
  return fs::absolute(fs::exists("tools/plait") ? "tools" : "bazel-bin/tools");
}

}  // namespace

::testing::AssertionResult gives(const Outcome& outcome, int status,
                                 const std::vector<std::string>& parts) {
  const std::string& text = status == 2 ? outcome.err : outcome.out;
  const auto failure = [&](const std::string& why) {
    return ::testing::AssertionFailure() << why << "\nstatus: " << outcome.status << "\nout:\n"
                                         << outcome.out << "\nerr:\n"
                                         << outcome.err;
  };
  if (outcome.status != status) return failure("the status is wrong");
  for (const std::string& part : parts) {
    if (text.find(part) == std::string::npos) return failure("this is missing: " + part);
  }
  return ::testing::AssertionSuccess();
}

Shell::Shell() {
  std::string name = ::testing::TempDir() + "plait.XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot make " + name);
  folder_ = fs::absolute(name);
  write("model.txt", kModel);
  require_ok(save(value_of(load(path("model.txt"))), path("model.pb")));
}

Shell::~Shell() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

Outcome Shell::run(const std::string& command) const {
  write(".script", command);
  const std::string line = absl::StrCat(
      "cd '", folder_.string(), "' && unset NO_COLOR && TERM=xterm NUMPY='",
      fs::absolute("tests/io/numpy").string(), "' PATH='", folder_of_command().string(),
      "':\"$PATH\" bash -o pipefail .script </dev/null >.out 2>.err");
  // NOLINTNEXTLINE(bugprone-command-processor): the shell is the point.
  const int status = std::system(line.c_str());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read(".out"), read(".err")};
}

Outcome Shell::run_on_terminal(const std::string& command) const {
  const int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
  if (terminal < 0 || unlockpt(terminal) != 0) throw std::runtime_error("there is no terminal");
  Outcome outcome = run(absl::StrCat(command, " >", ptsname(terminal)));
  // Reading fails once all is read, since the other end is closed.
  std::array<char, 4096> chunk{};
  for (ssize_t count = 0; (count = ::read(terminal, chunk.data(), chunk.size())) > 0;) {
    outcome.out.append(chunk.data(), count);
  }
  close(terminal);
  return outcome;
}

std::string Shell::output_of(const std::string& command) const {
  const Outcome outcome = run(command);
  EXPECT_TRUE(gives(outcome, 0)) << command;
  return outcome.out;
}

nlohmann::json Shell::json_of(const std::string& command) const {
  return nlohmann::json::parse(output_of(command));
}

void Shell::write(const std::string& name, const std::string& bytes) const {
  std::ofstream(path(name), std::ios::binary) << bytes;
}

std::string Shell::read(const std::string& name) const {
  std::ostringstream bytes;
  bytes << std::ifstream(path(name), std::ios::binary).rdbuf();
  return bytes.str();
}

Array Shell::array_in(const std::string& file, const std::string& name) const {
  return value_of(load_arrays(path(file))).at(name);
}

}  // namespace plait::test
