#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "plait/exec/devices.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/core/nearest_name.h"
#include "plait/graph/io/forms.h"
#include "plait/tools/cli/command.h"
#include "plait/tools/cli/streams.h"
#include "plait/version.h"

namespace plait::internal::cli {
namespace {

const Command& find_command(const std::vector<Command>& commands, const std::string& name) {
  std::vector<std::string> names = {"help"};
  for (const Command& command : commands) {
    if (names.emplace_back(command.name) == name) return command;
  }
  std::error_code ignored;
  const bool is_file = std::filesystem::is_regular_file(name, ignored);
  fail("there is no command '", name, "'.",
       is_file ? " Did you mean 'plait dump " + name + "'?" : did_you_mean(name, names),
       "\nSee 'plait --help'.");
}

std::string version_text() {
  const std::optional<std::string> cuda = cuda_version();
  return absl::StrCat("plait ", kVersion, "\nformat version ", kFormatVersion, "\nbuilt ",
                      cuda ? "with CUDA " + *cuda : "without CUDA", "\n");
}

int dispatch(const std::vector<std::string>& words) {
  const std::vector<Command> commands = {
      dump_command(),    inspect_command(),  verify_command(), rewrite_command(),
      diff_command(),    plan_command(),     run_command(),    specialize_command(),
      extract_command(), minimize_command(), tune_command(),   import_command()};
  if (words.empty()) {
    print_aside(help_for(commands));
    return kTrouble;
  }
  if (words[0] == "help" || words[0] == "--help" || words[0] == "-h") {
    const bool names_one = words.size() > 1 && words[1] != "help" && !words[1].starts_with('-');
    print(names_one ? help_for(find_command(commands, words[1])) : help_for(commands));
    return kFine;
  }
  if (words[0] == "--version" || words[0] == "version") {
    print(version_text());
    return kFine;
  }
  const Command& command = find_command(commands, words[0]);
  const std::optional<Arguments> arguments =
      parse_arguments(command, {words.begin() + 1, words.end()});
  if (arguments) return command.run(*arguments);
  print(help_for(command));
  return kFine;
}

}  // namespace
}  // namespace plait::internal::cli

int main(int argc, char** argv) {
  // As errors of `write`, these can be reported and cleaned up after.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  const absl::StatusOr<int> status = plait::internal::guarded([&] {
    // `bazel run` starts a program in a folder of its own.
    if (const char* folder = std::getenv("BUILD_WORKING_DIRECTORY")) {
      if (std::filesystem::current_path().string().find(".runfiles/") != std::string::npos) {
        std::filesystem::current_path(folder);
      }
    }
    return plait::internal::cli::dispatch({argv + std::min(argc, 1), argv + argc});
  });
  if (status.ok()) return *status;
  plait::internal::cli::complain(std::string(status.status().message()));
  return plait::internal::cli::kTrouble;
}
