#include "plait/interop/onnx/bounds_search.h"

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "plait/interop/onnx/axis_sizes.h"
#include "plait/interop/onnx/narrowing.h"
#include "plait/interop/onnx/signature.h"
#include "plait/interop/onnx/translator.h"

namespace plait::internal::onnx {
namespace {

std::string as_flags(const DimNames& bounds) {
  return absl::StrJoin(bounds, " ", [](std::string* out, const auto& entry) {
    const auto [least, most] = entry.second;
    absl::StrAppend(out, "--dim ", entry.first, "=", least, "..");
    if (most != DimBounds().max) absl::StrAppend(out, most);
  });
}

std::string advice_on(const DimNames& names) {
  const std::string& name = names.rbegin()->first;
  const std::string equal =
      names.size() > 1 ? absl::StrCat(name, "=", names.begin()->first, " or ") : std::string();
  const auto describe = [](std::string* out, const auto& entry) {
    absl::StrAppend(out, "'", entry.first, "' from ", entry.second.min, " to ", entry.second.max);
  };
  return absl::StrCat("The node must work for every ", absl::StrJoin(names, " and ", describe),
                      ". Give a size bounds, as with --dim ", name,
                      "=MIN..MAX, or a value, as with --dim ", name,
                      "=N, or say what it equals, as with --dim ", equal, "'", name, "=8*k'.");
}

class BoundsSearch {
 public:
  BoundsSearch(const file::Graph& graph, const ImportOptions& options,
               const ImportOnce& import_once)
      : graph_(graph), given_(options), import_once_(import_once), options_(options) {}

  ImportedModel run() && {
    Outcome outcome = attempt(options_);
    while (const auto* error = std::get_if<NodeError>(&outcome)) outcome = get_past(*error);
    ImportedModel imported = std::get<ImportedModel>(std::move(outcome));
    imported.warnings = std::move(warnings_);
    return imported;
  }

 private:
  using Outcome = std::variant<ImportedModel, NodeError>;
  static constexpr int kMaxAttempts = 64;

  Outcome attempt(const ImportOptions& options) {
    ++attempts_;
    try {
      return import_once_(options);
    } catch (const NodeError& error) {
      return error;
    }
  }

  Outcome get_past(const NodeError& error) {
    const DimNames blamed = names_to_blame(error);
    if (blamed.empty()) fail_with(error.code(), error.what());
    // The library's own advice is for one who writes the function.
    const std::string message = error.what();
    const std::string problem = message.substr(0, message.find("\nNarrow the bounds"));
    for (DimNames bounds : narrower_bounds(error.place().sizes)) {
      std::optional<Outcome> outcome = attempt_past(error, bounds);
      if (!outcome) continue;
      for (const auto& entry : DimNames(bounds)) {
        DimNames fewer = bounds;
        fewer.erase(entry.first);
        if (std::optional<Outcome> wider = attempt_past(error, fewer)) {
          outcome = std::move(wider);
          bounds = std::move(fewer);
        }
      }
      const auto was_given = [&](const auto& entry) {
        return given_.bounds.contains(key_of(entry.first));
      };
      if (std::ranges::any_of(bounds, was_given)) {
        fail_with(absl::StatusCode::kFailedPrecondition, problem, "\nThe node works with ",
                  as_flags(bounds), ".");
      }
      warnings_.push_back(absl::StrCat(error.place().node, " needs narrower bounds, so the import ",
                                       "has set ", as_flags(bounds)));
      options_ = options_with(bounds);
      return *std::move(outcome);
    }
    fail_with(absl::StatusCode::kFailedPrecondition, problem, "\n", advice_on(blamed));
  }

  // Nothing if it gets no further than `error`.
  std::optional<Outcome> attempt_past(const NodeError& error, const DimNames& bounds) {
    if (bounds.empty() || attempts_ >= kMaxAttempts) return std::nullopt;
    Outcome outcome = attempt(options_with(bounds));
    const auto* next = std::get_if<NodeError>(&outcome);
    if (next != nullptr && next->place().nodes_done <= error.place().nodes_done)
      return std::nullopt;
    return outcome;
  }

  ImportOptions options_with(const DimNames& bounds) const {
    ImportOptions options = options_;
    for (const auto& [name, range] : bounds) options.bounds[key_of(name)] = range;
    return options;
  }

  // Those of the node's names that its error speaks of, or all if it does not say which.
  static DimNames names_to_blame(const NodeError& error) {
    DimNames names;
    if (error.code() != absl::StatusCode::kInvalidArgument &&
        error.code() != absl::StatusCode::kFailedPrecondition) {
      return names;
    }
    for (const Dim size : error.place().sizes) add_names(names, size.names());
    if (absl::StrContains(error.what(), "a named size")) return names;
    const std::set<std::string> words = names_in_text(error.what());
    std::erase_if(names, [&](const auto& entry) { return !words.contains(entry.first); });
    return names;
  }

  // Bounds may be given under the model's name for a size.
  std::string key_of(const std::string& name) const {
    for (const auto& [label, size] : read_signature(graph_, given_).sizes) {
      if (given_.bounds.contains(label) && to_string(size) == name) return label;
    }
    return name;
  }

  const file::Graph& graph_;
  const ImportOptions& given_;
  const ImportOnce& import_once_;
  ImportOptions options_;
  std::vector<std::string> warnings_;
  int attempts_ = 0;
};

}  // namespace

ImportedModel import_within_bounds(const file::Graph& graph, const ImportOptions& options,
                                   const ImportOnce& import_once) {
  return BoundsSearch(graph, options, import_once).run();
}

}  // namespace plait::internal::onnx
