#include "plait/tools/cli/pass_flags.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

#include "plait/exec/pipeline/plugin.h"
#include "plait/graph/io/file.h"
#include "plait/graph/io/scanner.h"
#include "plait/tools/cli/child_process.h"
#include "plait/tools/cli/streams.h"

namespace plait::internal::cli {
namespace {

namespace fs = std::filesystem;

// It stays loaded, since its code may have threads and handlers.
std::vector<Pass> passes_of_library(const std::string& path) {
  void* library = dlopen(fs::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail("cannot load ", path, ": ", dlerror());
  const auto serve =
      reinterpret_cast<void (*)(const char*)>(dlsym(library, "plait_serve_passes_1"));
  if (serve == nullptr)
    fail(path, " exports no passes. Put PLAIT_EXPORT_PASSES(...) into its source.");
  return remote_passes(path, [serve](const std::string& folder) { serve(folder.c_str()); });
}

// pip puts the command beside the Python that has the package.
std::string find_python() {
  if (const char* chosen = std::getenv("PLAIT_PYTHON"); chosen != nullptr && *chosen != '\0')
    return chosen;
  std::error_code ignored;
  const fs::path beside = fs::read_symlink("/proc/self/exe", ignored).parent_path() / "python3";
  return fs::exists(beside, ignored) ? beside.string() : "python3";
}

std::vector<Pass> passes_of_module(const std::string& module) {
  return remote_passes(module, [module, python = find_python()](const std::string& folder) {
    if (run_child({python, "-P", "-m", "plait._plugin", module, folder}, /*is_quiet=*/false) == 0)
      return;
    fail(module, ": ", python,
         " has failed, as it says above.\nPLAIT_PYTHON chooses another Python.");
  });
}

}  // namespace

std::vector<Flag> pass_flags() {
  return {{"passes",
           "PIPELINE",
           "The passes, quoted for the shell, or @FILE for those in a file.",
           {},
           'p',
           true},
          {"plugin",
           "FILE",
           "A shared library (.so) or a Python module, whose passes the pipeline may then name.",
           {},
           '\0',
           true}};
}

Pipeline read_pipeline(const Arguments& arguments) {
  std::vector<Pass> own;
  for (const std::string& plugin : arguments.values("plugin")) {
    const bool is_library = plugin.ends_with(".so") || plugin.find(".so.") != std::string::npos;
    const std::vector<Pass> passes =
        is_library ? passes_of_library(plugin) : passes_of_module(plugin);
    if (passes.empty()) fail(plugin, " has no passes.");
    own.insert(own.end(), passes.begin(), passes.end());
  }
  Pipeline pipeline;
  for (const std::string& text : arguments.values("passes")) {
    const bool is_file = text.starts_with('@');
    const absl::StatusOr<Pipeline> part =
        Pipeline::parse(is_file ? read_file(text.substr(1)) : text, own);
    if (!part.ok()) fail(is_file ? text.substr(1) + ": " : "", part.status().message());
    pipeline.append(*part);
  }
  return pipeline;
}

Graph apply_and_report(const Pipeline& pipeline, const Graph& graph,
                       const Pipeline::Observer& observer) {
  std::vector<PassReport> reports;
  const auto tell = [&](size_t position, const Pass& pass, const Graph& result) {
    const auto& [name, matches, warnings] = reports.back();
    if (matches)
      complain(
          absl::StrCat(printable(name), ": ", *matches, *matches == 1 ? " match" : " matches"));
    for (const std::string& warning : warnings) complain("warning: " + warning);
    return observer ? observer(position, pass, result) : absl::OkStatus();
  };
  return value_or_throw(pipeline(graph, tell, &reports));
}

}  // namespace plait::internal::cli
