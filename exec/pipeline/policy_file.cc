#include "plait/exec/pipeline/builtin_passes.h"
#include "plait/exec/pipeline/pipeline.h"
#include "plait/graph/io/file.h"
#include "plait/graph/io/file_kinds.h"
#include "plait/graph/type_rules/subgraph.h"

namespace plait {
namespace internal {
namespace {

AutocastOptions read_policy(const std::string& text, const std::string& name) {
  try {
    Scanner scanner(text);
    const Word pass = read_word(scanner, "autocast");
    if (pass.text != "autocast") scanner.fail_at(pass.position, "a policy starts with 'autocast'.");
    std::vector<std::string> known;
    for (const OptionHelp& option : autocast_option_help()) known.emplace_back(option.name);
    AutocastOptions options = autocast_options(PassOptions(scanner, pass, known));
    if (!scanner.at_end()) scanner.fail_expected("the end of the policy");
    return options;
  } catch (const Error& error) {
    fail_with(error.code(), name, ":", error.what());
  }
}

}  // namespace
}  // namespace internal

std::string to_text(const AutocastOptions& options) {
  std::string text = "autocast(dtype=" + to_string(options.dtype);
  if (!options.enabled) text += ", enabled=false";
  if (options.always_first) text += ", always_first=true";
  if (options.restore_output_types) text += ", restore_output_types=true";
  if (options.policy.overrides.empty()) return text + ")\n";
  text += ", policy={\n";
  for (const auto& [key, cast_class] : options.policy.overrides) {
    absl::StrAppend(&text, "  ", internal::quote(key), ": ",
                    internal::kCastClassNames.at(static_cast<size_t>(cast_class)), ",\n");
  }
  return text + "})\n";
}

absl::StatusOr<AutocastOptions> parse_policy(const std::string& text) {
  return internal::guarded([&] { return internal::read_policy(text, "policy"); });
}

absl::Status save_policy(const AutocastOptions& options, const std::string& path) {
  return internal::guarded([&] {
    internal::check_path("save_policy", path);
    internal::check_path_suits_report(path);
    internal::replace_file(internal::resolve_path(path), {to_text(options)});
  });
}

absl::StatusOr<AutocastOptions> load_policy(const std::string& path) {
  return internal::guarded([&] {
    internal::check_path("load_policy", path);
    return internal::read_policy(internal::read_file(path), path);
  });
}

}  // namespace plait
