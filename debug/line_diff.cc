#include "plait/debug/line_diff.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace plait::internal {
namespace {

// With a larger table, all that lies between the first and the last difference shows as replaced.
constexpr size_t kMaxTableSize = size_t{1} << 24;

}  // namespace

std::string line_diff(const std::string& before, const std::string& after) {
  std::vector<absl::string_view> olds = absl::StrSplit(before, '\n');
  std::vector<absl::string_view> news = absl::StrSplit(after, '\n');
  const size_t start = std::ranges::mismatch(olds, news).in1 - olds.begin();
  while (std::min(olds.size(), news.size()) > start && olds.back() == news.back()) {
    olds.pop_back();
    news.pop_back();
  }
  const size_t rows = olds.size() - start;
  const size_t columns = news.size() - start;
  const bool compares = (rows + 1) * (columns + 1) <= kMaxTableSize;
  const auto same = [&](size_t i, size_t j) { return olds[start + i] == news[start + j]; };

  // The length of the longest common subsequence of the lines from i on and those from j on.
  std::vector<uint32_t> table(compares ? (rows + 1) * (columns + 1) : 0);
  const auto common = [&](size_t i, size_t j) -> uint32_t& { return table[i * (columns + 1) + j]; };
  for (size_t i = compares ? rows : 0; i-- > 0;) {
    for (size_t j = columns; j-- > 0;) {
      common(i, j) =
          same(i, j) ? common(i + 1, j + 1) + 1 : std::max(common(i + 1, j), common(i, j + 1));
    }
  }

  std::string text;
  for (size_t i = 0, j = 0; i < rows || j < columns;) {
    if (compares && i < rows && j < columns && same(i, j)) {
      ++i;
      ++j;
    } else if (j == columns || (i < rows && (!compares || common(i + 1, j) >= common(i, j + 1)))) {
      absl::StrAppend(&text, "-", start + i + 1, ": ", olds[start + i], "\n");
      ++i;
    } else {
      absl::StrAppend(&text, "+", start + j + 1, ": ", news[start + j], "\n");
      ++j;
    }
  }
  return text;
}

}  // namespace plait::internal
