#include "plait/graph/core/nearest_name.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace plait::internal {
namespace {

// Comparing takes quadratic time, and nobody types a longer name.
constexpr size_t kLongestCompared = 256;

// The fewest insertions, deletions, changes and swaps of neighbours that turn `a` into `b`.
size_t edit_distance(const std::string& a, const std::string& b) {
  std::vector<size_t> before_last(b.size() + 1);
  std::vector<size_t> last(b.size() + 1);
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    std::swap(before_last, last);
    std::swap(last, row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({last[j] + 1, row[j - 1] + 1, last[j - 1] + (a[i - 1] != b[j - 1])});
      const bool swapped = i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1];
      if (swapped) row[j] = std::min(row[j], before_last[j - 2] + 1);
    }
  }
  return row.back();
}

}  // namespace

std::optional<std::string> nearest_name(std::string_view given,
                                        const std::vector<std::string>& names) {
  if (given.empty() || given.size() > kLongestCompared) return std::nullopt;
  const std::string typed = absl::AsciiStrToLower(std::string(given));
  const size_t allowed = (typed.size() + 2) / 3;
  std::optional<std::string> nearest;
  size_t least = 0;
  for (const std::string& name : names) {
    if (name.size() > kLongestCompared) continue;
    const std::string candidate = absl::AsciiStrToLower(name);
    const size_t distance = edit_distance(typed, candidate);
    // "weight" is a slip for "params.weight", and "fold" for "fold_constants".
    const bool is_part = candidate.ends_with("." + typed) ||
                         (typed.size() >= 3 && candidate.find(typed) != std::string::npos);
    const bool is_slip = distance <= allowed && distance < std::max(typed.size(), name.size());
    if ((is_slip || is_part) && (!nearest || distance < least)) {
      nearest = name;
      least = distance;
    }
  }
  return nearest;
}

std::string did_you_mean(std::string_view given, const std::vector<std::string>& names) {
  const std::optional<std::string> nearest = nearest_name(given, names);
  return nearest ? absl::StrCat(" Did you mean '", *nearest, "'?") : "";
}

std::vector<std::string> with_tree_names(const std::vector<std::string>& names) {
  std::set<std::string> all(names.begin(), names.end());
  for (const std::string& name : names) {
    for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
      all.insert(name.substr(0, dot));
    }
  }
  return {all.begin(), all.end()};
}

}  // namespace plait::internal
