#include "plait/exec/pipeline/plugin.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/io/file.h"
#include "plait/graph/io/save.h"
#include "plait/graph/io/temporary_folder.h"

namespace plait::internal {
namespace {

// Without a request, the reply lists the passes. Otherwise it has the count of matches, and then
// the warnings. A zero byte ends each entry.
constexpr const char* kRequest = "/pass";
constexpr const char* kGraph = "/graph.pb";
constexpr const char* kReply = "/reply";
constexpr const char* kError = "/error";

using Entries = std::vector<std::string>;

Entries answer(const std::vector<Pass>& passes, const std::string& folder) {
  Entries entries;
  if (!std::filesystem::exists(folder + kRequest)) {
    for (const Pass& pass : passes) entries.push_back(pass.name());
    return entries;
  }
  const auto pass = std::ranges::find(passes, read_file(folder + kRequest), &Pass::name);
  if (pass == passes.end()) fail("its list of passes has changed.");
  PassReport report;
  const Graph result = value_or_throw((*pass)(value_or_throw(load(folder + kGraph)), &report));
  throw_if_error(save(result, folder + kGraph));
  entries = report.warnings;
  entries.insert(entries.begin(), report.matches ? absl::StrCat(*report.matches) : "");
  return entries;
}

Entries read_reply(const std::string& plugin, const std::string& folder) {
  if (std::filesystem::exists(folder + kError)) fail(plugin, ": ", read_file(folder + kError));
  if (!std::filesystem::exists(folder + kReply)) fail(plugin, ": the plugin gave no answer.");
  Entries entries = absl::StrSplit(read_file(folder + kReply), '\0');
  entries.pop_back();
  return entries;
}

}  // namespace

void serve_passes(const std::function<std::vector<Pass>()>& passes, const char* folder) noexcept {
  const absl::Status status = guarded([&] {
    std::string reply;
    for (const std::string& entry : answer(passes(), folder)) reply += entry + '\0';
    replace_file(absl::StrCat(folder, kReply), {reply});
  });
  if (status.ok()) return;
  guarded([&] {
    replace_file(absl::StrCat(folder, kError), {std::string(status.message())});
  }).IgnoreError();
}

std::vector<Pass> remote_passes(const std::string& plugin,
                                const std::function<void(const std::string& folder)>& serve) {
  const TemporaryFolder listing;
  serve(listing.path());
  std::vector<Pass> passes;
  for (const std::string& name : read_reply(plugin, listing.path())) {
    passes.emplace_back(name, [=](const Graph& graph) {
      const TemporaryFolder folder;
      replace_file(folder.path() + kRequest, {name});
      throw_if_error(save(graph, folder.path() + kGraph));
      serve(folder.path());
      const Entries reply = read_reply(plugin, folder.path());
      PassReport report;
      if (int64_t matches = 0; absl::SimpleAtoi(reply.at(0), &matches)) report.matches = matches;
      report.warnings.assign(reply.begin() + 1, reply.end());
      add_to_report(report);
      return load(folder.path() + kGraph);
    });
  }
  return passes;
}

}  // namespace plait::internal
