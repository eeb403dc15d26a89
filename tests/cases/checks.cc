#include "plait/tests/cases/checks.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace plait::test {
namespace {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;
using ::testing::AssertionSuccess;

// Holds the files of this process until it ends, since a loaded graph reads its weights late.
class ScratchFolder {
 public:
  ScratchFolder() { std::filesystem::create_directories(path_); }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  std::string new_file(const std::string& suffix) {
    return absl::StrCat(path_, "/graph", files_++, suffix);
  }

 private:
  std::string path_ = absl::StrCat(::testing::TempDir(), "/plait_cases_", getpid());
  int files_ = 0;
};

}  // namespace

AssertionResult holds(const Array& actual, const TensorType& type,
                      const std::vector<double>& values) {
  return is_identical(actual, make_array(type, values));
}

Graph graph_of(const Function& fn, const std::vector<TensorType>& types) {
  return value_of(capture(fn, types));
}

absl::Status status_of_tracing(const std::function<void()>& body) {
  const auto traced = [&] {
    body();
    return std::tuple();
  };
  return capture(traced).status();
}

AssertionResult fails_here(const absl::Status& status, const std::vector<std::string_view>& parts,
                           std::source_location location) {
  const std::string prefix = absl::StrCat(location.file_name(), ":", location.line(), ": ");
  if (!std::string(status.message()).starts_with(prefix)) {
    return AssertionFailure() << "expected an error at " << prefix << "but got " << status;
  }
  return fails_with(status, parts);
}

Graph saved_and_loaded(const Graph& graph, const std::string& suffix, const SaveOptions& options) {
  static ScratchFolder folder;
  const std::string path = folder.new_file(suffix);
  require_ok(save(graph, path, options));
  return value_of(load(path));
}

AssertionResult matches_golden(const Graph& graph, const std::string& name, DType half) {
  std::string path = "tests/golden/" + name + ".txt";
  const std::string actual = to_text(graph, {.provenance = false});
  if (half == f16 && std::getenv("PLAIT_UPDATE_GOLDEN") != nullptr) {
    // `bazel run` starts a program among links to its data, away from the sources.
    const char* root = std::getenv("BUILD_WORKSPACE_DIRECTORY");
    if (root != nullptr) path = absl::StrCat(root, "/", path);
    std::ofstream(path) << actual;
  }
  const std::ifstream file(path);
  if (!file) return AssertionFailure() << "cannot read " << path << " from this directory";
  std::ostringstream text;
  text << file.rdbuf();
  const std::string expected = absl::StrReplaceAll(text.str(), {{"f16", to_string(half)}});
  if (expected == actual) return AssertionSuccess();
  return AssertionFailure() << path << " holds\n"
                            << expected << "but the graph is\n"
                            << actual << "tests/golden/BUILD.bazel says how to update the file.";
}

std::string BackendAndNumericsTest::name_of(const ::testing::TestParamInfo<ParamType>& info) {
  const auto& [device, numerics] = info.param;
  return backend_name(device) + (numerics == Numerics::exact ? "_exact" : "_relaxed");
}

}  // namespace plait::test
