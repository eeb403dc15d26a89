#include "plait/tests/cases/checks.h"

#include <unistd.h>

#include <filesystem>

#include "absl/strings/str_cat.h"

namespace plait::test {
namespace {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;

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

std::string BackendAndNumericsTest::name_of(const ::testing::TestParamInfo<ParamType>& info) {
  const auto& [device, numerics] = info.param;
  return backend_name(device) + (numerics == Numerics::exact ? "_exact" : "_relaxed");
}

}  // namespace plait::test
