#include "plait/exec/pipeline/pipeline.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "plait/exec/pipeline/builtin_passes.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/core/nearest_name.h"

namespace plait {
namespace internal {
namespace {

constexpr const char* kSyntaxHelp =
    R"(A pipeline is passes with | between them, applied left to right:

  autocast(dtype=f16) | grad(wrt=[x, w]) | vmap(size=4, axes={x: 0}) | simplify

A name stands for an input or output, or for a tree of them: params covers params.w.
Put a name in double quotes if it holds more than letters, digits and _ . / + -
A comment runs from # to the end of the line.

Passes and their options:
)";

// What a pipeline's text may name.
class KnownPasses {
 public:
  explicit KnownPasses(const std::vector<Pass>& own) : own_(own) {
    for (const BuiltinPass& pass : builtins_) names_.emplace_back(pass.name);
    for (const Pass& pass : own) {
      if (std::ranges::count(names_, pass.name()) != 0) {
        fail("pipeline: two passes are named '", pass.name(), "'. Give yours another name.");
      }
      names_.push_back(pass.name());
    }
  }

  Pass read_pass(Scanner& scanner) const {
    const Word name = read_word(scanner, "a pass");
    const size_t position = std::ranges::find(names_, name.text) - names_.begin();
    if (position == names_.size()) {
      scanner.fail_at(name.position, "there is no pass '", name.text, "'.",
                      did_you_mean(name.text, names_),
                      "\nThe passes are: ", absl::StrJoin(names_, ", "), ".");
    }
    if (position >= builtins_.size()) {
      const PassOptions must_be_empty(scanner, name, {});
      return own_[position - builtins_.size()];
    }
    const BuiltinPass& pass = builtins_[position];
    std::vector<std::string> options;
    for (const OptionHelp& option : pass.options) options.emplace_back(option.name);
    return {pass.name, pass.configure(PassOptions(scanner, name, options))};
  }

 private:
  std::vector<BuiltinPass> builtins_ = builtin_passes();
  const std::vector<Pass>& own_;
  std::vector<std::string> names_;  // of the built-in passes, and then of the user's own
};

Pipeline read_pipeline(const std::string& text, const KnownPasses& known) {
  try {
    Scanner scanner(text);
    Pipeline pipeline;
    pipeline.append(known.read_pass(scanner));
    while (scanner.accept('|')) pipeline.append(known.read_pass(scanner));
    if (!scanner.at_end()) scanner.fail_expected("'|'");
    return pipeline;
  } catch (const Error& error) {
    fail_with(error.code(), "pipeline:", error.what());
  }
}

std::string help_line(std::string term, const char* meaning) {
  constexpr size_t kMeaningColumn = 32;
  term.resize(std::max(kMeaningColumn, term.size() + 2), ' ');
  return term + meaning + "\n";
}

}  // namespace
}  // namespace internal

absl::StatusOr<Pipeline> Pipeline::parse(const std::string& text, const std::vector<Pass>& own) {
  return internal::guarded(
      [&] { return internal::read_pipeline(text, internal::KnownPasses(own)); });
}

std::string Pipeline::help() {
  std::string text = internal::kSyntaxHelp;
  for (const internal::BuiltinPass& pass : internal::builtin_passes()) {
    absl::StrAppend(&text, "  ", pass.name, ": ", pass.summary, "\n");
    for (const auto& [name, example, meaning] : pass.options) {
      text += internal::help_line(absl::StrCat("    ", name, "=", example), meaning);
    }
  }
  return text;
}

Pipeline& Pipeline::append(Pass pass) {
  passes_.push_back(std::move(pass));
  return *this;
}

Pipeline& Pipeline::append(const Pipeline& pipeline) {
  // A copy, since `pipeline` may be this one.
  for (Pass& pass : std::vector(pipeline.passes_)) append(std::move(pass));
  return *this;
}

absl::StatusOr<Graph> Pipeline::operator()(const Graph& graph, const Observer& observer,
                                           std::vector<PassReport>* reports) const {
  return internal::guarded([&] {
    Graph current = graph;
    for (size_t position = 0; position < passes_.size(); ++position) {
      const Pass& pass = passes_[position];
      const absl::StatusOr<Graph> next =
          pass(current, reports == nullptr ? nullptr : &reports->emplace_back());
      if (!next.ok()) {
        internal::fail_with(next.status().code(), next.status().message(), "\nThis is pass ",
                            position + 1, " of ", passes_.size(), ", '", pass.name(), "'.");
      }
      current = *next;
      if (observer) internal::throw_if_error(observer(position, pass, current));
    }
    return current;
  });
}

absl::StatusOr<Graph> rewrite(const Graph& graph, const std::string& pipeline,
                              const std::vector<Pass>& own) {
  const absl::StatusOr<Pipeline> parsed = Pipeline::parse(pipeline, own);
  return parsed.ok() ? (*parsed)(graph) : parsed.status();
}

}  // namespace plait
