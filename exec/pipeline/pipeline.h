// Passes in a row, as C++ or as text. docs/passes.md is the manual.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "plait/graph/graph.h"
#include "plait/rewrite/passes/pass.h"
#include "plait/trace/scopes.h"

namespace plait {

class Pipeline {
 public:
  // Gets the result of the pass at `position`, counted from 0. An error ends the run.
  using Observer =
      std::function<absl::Status(size_t position, const Pass& pass, const Graph& result)>;

  // Reads text such as "autocast(dtype=f16) | grad(wrt=[x, w]) | simplify". It may also name the
  // passes in `own`. An error starts with "pipeline:LINE:COLUMN: ".
  static absl::StatusOr<Pipeline> parse(const std::string& text, const std::vector<Pass>& own = {});

  // The syntax, and every built-in pass with its options.
  static std::string help();

  Pipeline& append(Pass pass);
  Pipeline& append(const Pipeline& pipeline);

  // First to last. A built-in pass's name has no options: "grad".
  const std::vector<Pass>& passes() const { return passes_; }

  // Applies the passes in order, and verifies each one's result. `reports` gets one for each pass,
  // before the observer is called.
  absl::StatusOr<Graph> operator()(const Graph& graph, const Observer& observer = {},
                                   std::vector<PassReport>* reports = nullptr) const;

 private:
  std::vector<Pass> passes_;
};

// Parses `pipeline` and applies it.
absl::StatusOr<Graph> rewrite(const Graph& graph, const std::string& pipeline,
                              const std::vector<Pass>& own = {});

// A policy file is a pipeline of one pass, such as "autocast(dtype=bf16, policy={exp: promote})".
std::string to_text(const AutocastOptions& options);
absl::StatusOr<AutocastOptions> parse_policy(const std::string& text);
absl::Status save_policy(const AutocastOptions& options, const std::string& path);
absl::StatusOr<AutocastOptions> load_policy(const std::string& path);

}  // namespace plait
