#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "plait/debug/profile.h"
#include "plait/debug/values/table.h"
#include "plait/graph/io/json.h"
#include "plait/graph/io/scanner.h"

namespace plait::internal {
namespace {

constexpr size_t kListedSums = 20;

std::string percent(double part, double total) {
  return absl::StrFormat("%.1f%%", total > 0 ? 100 * part / total : 0);
}

// The time that memory or arithmetic needs at least, as a share of the step's.
std::string share_of_limit(const StepTime& step, const Limits& limits) {
  if (step.bytes == 0 || limits.bytes == 0 || step.microseconds == 0) return "";
  const double memory = step.bytes / limits.bytes;
  const double arithmetic = step.flops == 0 ? 0 : step.flops / limits.flops.at(step.dtype);
  // A cache beats the memory.
  const double share = std::min(std::max(memory, arithmetic) / step.microseconds, 1.0);
  return absl::StrFormat("%.0f%% %s", 100 * share, memory < arithmetic ? "flops" : "bytes");
}

std::string sums_as_text(const char* what, const std::map<std::string, double>& sums,
                         double total) {
  std::vector<std::pair<std::string, double>> sorted(sums.begin(), sums.end());
  if (sorted.empty()) return "";
  std::ranges::stable_sort(sorted, std::greater(), [](const auto& entry) { return entry.second; });
  Rows rows = {{"microseconds", "share", what}};
  for (size_t i = 0; i < std::min(kListedSums, sorted.size()); ++i) {
    const auto& [name, microseconds] = sorted[i];
    rows.push_back(
        {absl::StrFormat("%.1f", microseconds), percent(microseconds, total), printable(name)});
  }
  if (sorted.size() > kListedSums)
    rows.push_back({"", "", absl::StrCat("and ", sorted.size() - kListedSums, " more")});
  return absl::StrCat("\nBy ", what, ", forward and backward:\n", format_table(rows, "rrl"));
}

std::string limits_as_text(const Limits& limits) {
  if (limits.bytes == 0) return "";
  std::string text =
      absl::StrCat("The limits, as measured just now: ", format_count(limits.bytes * 1e6), "B/s");
  for (const auto& [dtype, flops] : limits.flops) {
    absl::StrAppend(&text, ", ", format_count(flops * 1e6), "FLOP/s in ", to_string(dtype));
  }
  return text + ".\n";
}

}  // namespace

std::string profile_as_text(const RunProfile& profile) {
  const std::vector<StepTime>& steps = profile.steps;
  double total = 0;
  for (const StepTime& step : steps) total += step.microseconds;
  Rows rows = {{"step", "microseconds", "share", "of the limit", "work"}};
  std::vector<size_t> order(steps.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return steps[i].microseconds; });
  for (const size_t i : order) {
    const StepTime& step = steps[i];
    rows.push_back({absl::StrCat(i + 1), absl::StrFormat("%.1f", step.microseconds),
                    percent(step.microseconds, total), share_of_limit(step, profile.limits),
                    printable(step.label)});
  }
  rows.push_back({"all", absl::StrFormat("%.1f", total)});
  return absl::StrCat(
      "The steps of 'plait plan', the slowest first:\n", format_table(rows, "rrrrl"),
      limits_as_text(profile.limits), sums_as_text("scope", profile.by_scope, total),
      sums_as_text("source line", profile.by_line, total),
      absl::StrFormat("\nA whole run takes %.1f microseconds.\n", profile.microseconds));
}

std::string profile_as_trace(const RunProfile& profile) {
  JsonList events;
  events.emplace_back(JsonObject{{"name", "thread_name"},
                                 {"ph", "M"},
                                 {"pid", 1},
                                 {"tid", 1},
                                 {"args", JsonObject{{"name", to_string(profile.device)}}}});
  // In whole nanoseconds with one between steps, so that no rounding makes two overlap.
  double start = 0;
  for (const StepTime& step : profile.steps) {
    const double length = std::round(step.microseconds * 1000);
    events.emplace_back(JsonObject{{"name", printable(step.label)},
                                   {"ph", "X"},
                                   {"pid", 1},
                                   {"tid", 1},
                                   {"ts", json_of_real(start / 1000)},
                                   {"dur", json_of_real(length / 1000)},
                                   {"args", JsonObject{{"step", events.size()}}}});
    start += length + 1;
  }
  return print_json(JsonObject{{"traceEvents", events}, {"displayTimeUnit", "ns"}});
}

}  // namespace plait::internal
