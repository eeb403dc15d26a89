#include "plait/debug/golden_files.h"

#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <mutex>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "plait/debug/line_diff.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/diff/diff.h"
#include "plait/graph/io/array_files.h"
#include "plait/graph/io/file.h"
#include "plait/graph/io/file_kinds.h"
#include "plait/graph/io/forms.h"
#include "plait/graph/io/save.h"

namespace plait::internal {
namespace {

// Without what an editor or a checkout on Windows may add or take away.
std::string normalized(std::string_view text) {
  std::string lines = absl::StrReplaceAll(
      absl::StripPrefix({text.data(), text.size()}, "\xef\xbb\xbf"), {{"\r\n", "\n"}});
  if (lines.ends_with('\n')) lines.pop_back();
  return lines;
}

}  // namespace

GoldenSubject golden_subject(const Graph& graph) {
  return {[&graph](const std::string& file) {
            return to_text(value_or_throw(diff(value_or_throw(load(file)), graph)));
          },
          [&graph](const std::string& file) {
            check_path_suits_graph(file);
            check_graph(graph.data());
            replace_file(file, {write_text_form(graph.data(), {.provenance = false}, nullptr)});
          }};
}

GoldenSubject golden_subject(std::string_view text) {
  return {[text](const std::string& file) {
            return line_diff(normalized(read_file(file)), normalized(text));
          },
          [text](const std::string& file) { replace_file(file, {text}); }};
}

GoldenSubject golden_subject(const std::map<std::string, Array>& arrays,
                             const CompareOptions& tolerance) {
  const bool is_bare = arrays.size() == 1 && arrays.contains("");
  return {[&arrays, tolerance, is_bare](const std::string& file) {
            const std::map<std::string, Array> expected = value_or_throw(load_arrays(file));
            const CheckResult verdict =
                value_or_throw(is_bare && expected.size() == 1
                                   ? compare(arrays.at(""), expected.begin()->second, tolerance)
                                   : compare(arrays, expected, tolerance));
            return verdict.passed ? "" : verdict.text;
          },
          [&arrays, is_bare](const std::string& file) {
            throw_if_error(is_bare ? save_arrays({{"value", arrays.at("")}}, file)
                                   : save_arrays(arrays, file));
          }};
}

std::string find_golden_mismatch(const std::string& file, const GoldenSubject& subject) {
  std::error_code error;
  if (!std::filesystem::exists(file, error) && !error) return "but that file is missing.\n";
  const absl::StatusOr<std::string> difference = guarded([&] { return subject.compare(file); });
  if (!difference.ok()) {
    return absl::StrCat("but they cannot be compared: ", difference.status().message(), "\n");
  }
  return difference->empty() ? ""
                             : "which differs from the file (-) like this (+):\n" + *difference;
}

std::string update_golden(const std::string& file, const GoldenSubject& subject) {
  static std::mutex mutex;
  static std::set<std::string> settled;  // the files that hold some check's value
  const std::scoped_lock lock(mutex);
  const std::string mismatch = find_golden_mismatch(file, subject);
  const std::filesystem::path path = resolve_path(file);
  if (!mismatch.empty()) {
    if (settled.contains(path)) {
      return mismatch + "It is not updated, since an earlier check expects what it holds now.";
    }
    std::filesystem::create_directories(path.parent_path());
    subject.write(path);
    std::cout << "Updated " << path.string() << '\n' << std::flush;
  }
  settled.insert(path);
  return "";
}

bool is_update_requested() {
  const char* given = std::getenv("PLAIT_UPDATE_GOLDEN");
  const std::string value = absl::AsciiStrToLower(given == nullptr ? "" : given);
  return value == "1" || value == "true" || value == "yes";
}

}  // namespace plait::internal
