#include "plait/tools/cli/profile.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "plait/graph/io/json.h"
#include "plait/graph/io/scanner.h"
#include "plait/tools/cli/table.h"

namespace plait::internal::cli {

std::string profile_as_text(const std::vector<StepTime>& steps) {
  double total = 0;
  for (const StepTime& step : steps) total += step.microseconds;
  Rows rows = {{"step", "microseconds", "share", "work"}};
  std::vector<size_t> order(steps.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return steps[i].microseconds; });
  for (const size_t i : order) {
    const auto& [label, microseconds] = steps[i];
    rows.push_back({absl::StrCat(i + 1), absl::StrFormat("%.1f", microseconds),
                    absl::StrFormat("%.1f%%", total > 0 ? 100 * microseconds / total : 0),
                    printable(label)});
  }
  rows.push_back({"all", absl::StrFormat("%.1f", total)});
  return format_table(rows, "rrrl");
}

std::string profile_as_trace(const std::vector<StepTime>& steps, Device device) {
  JsonList events;
  events.emplace_back(JsonObject{{"name", "thread_name"},
                                 {"ph", "M"},
                                 {"pid", 1},
                                 {"tid", 1},
                                 {"args", JsonObject{{"name", to_string(device)}}}});
  // In whole nanoseconds with one between steps, so that no rounding makes two overlap.
  double start = 0;
  for (const auto& [label, microseconds] : steps) {
    const double length = std::round(microseconds * 1000);
    events.emplace_back(JsonObject{{"name", printable(label)},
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

}  // namespace plait::internal::cli
