#include "plait/interop/onnx/narrowing.h"

#include <algorithm>
#include <set>

#include "plait/graph/core/size_terms.h"

namespace plait::internal::onnx {
namespace {

// Shape arithmetic in f32 is exact up to here, with a factor of 16 to spare.
constexpr int64_t kLargestInFloats = (1 << 20) - 1;

// Each x of a max(x, 0) within `size`. A min, a max and a clipped slice are made of those.
void collect_clipped(Dim size, std::set<int64_t>& found, std::set<int64_t>& seen) {
  const SizeEntry* entry = find_entry(size.code());
  if (entry == nullptr || !seen.insert(size.code()).second) return;
  if (entry->kind == SizeEntry::Kind::positive_part) found.insert(entry->first.code());
  collect_clipped(entry->first, found, seen);
  for (const auto& term : entry->terms) {
    for (const SizeEntry* factor : term.first) collect_clipped(factor->code, found, seen);
  }
}

// The end of the name's range on which `x`, which has no other name, is not negative.
DimBounds where_nonnegative(Dim x, const std::string& name, DimBounds bounds) {
  const auto holds = [&](int64_t value) { return x.with({{name, value}}).code() >= 0; };
  const bool is_low_end = holds(bounds.min);
  if (is_low_end == holds(bounds.max)) return bounds;
  int64_t low = bounds.min;
  int64_t high = bounds.max;
  while (high - low > 1) {
    const int64_t middle = low + (high - low) / 2;
    (holds(middle) == is_low_end ? low : high) = middle;
  }
  return is_low_end ? DimBounds{bounds.min, low} : DimBounds{high, bounds.max};
}

class Candidates {
 public:
  explicit Candidates(const Ints& sizes) {
    std::set<int64_t> clipped;
    std::set<int64_t> seen;
    for (const Dim size : sizes) {
      add_names(names_, size.names());
      collect_clipped(size, clipped, seen);
    }
    for (const auto& [name, bounds] : names_) {
      add(name, {std::max<int64_t>(bounds.min, 1), bounds.max});
    }
    for (const Dim x : clipped) {
      const DimNames names = x.names();
      if (names.size() != 1) continue;
      const auto& [name, bounds] = *names.begin();
      add(name, where_nonnegative(x, name, bounds));
      add(name, where_nonnegative(-x, name, bounds));
    }
  }

  std::vector<DimNames> in_order() && {
    // Height and width may need the same.
    add(all_raised_);
    add(all_lowered_);
    std::ranges::stable_sort(list_, {}, [&](const DimNames& bounds) { return lost(bounds); });
    DimNames modest;
    for (const auto& [name, bounds] : names_) {
      if (bounds.min < kLargestInFloats && bounds.max > kLargestInFloats) {
        modest[name] = {bounds.min, kLargestInFloats};
      }
    }
    for (const auto& entry : modest) add({entry});
    add(modest);
    return std::move(list_);
  }

 private:
  void add(const std::string& name, DimBounds bounds) {
    const DimBounds old = names_.at(name);
    if (bounds == old || bounds.min >= bounds.max) return;
    add({{name, bounds}});
    const bool is_raised = bounds.min > old.min;
    DimBounds& common =
        (is_raised ? all_raised_ : all_lowered_).emplace(name, bounds).first->second;
    common = {std::max(common.min, bounds.min), std::min(common.max, bounds.max)};
  }

  void add(const DimNames& bounds) {
    if (!bounds.empty() && std::ranges::count(list_, bounds) == 0) list_.push_back(bounds);
  }

  double lost(const DimNames& narrowed) const {
    double count = 0;
    for (const auto& [name, bounds] : narrowed) {
      const DimBounds old = names_.at(name);
      count += static_cast<double>(bounds.min - old.min + old.max - bounds.max);
    }
    return count;
  }

  DimNames names_;
  std::vector<DimNames> list_;
  DimNames all_raised_;
  DimNames all_lowered_;
};

}  // namespace

std::vector<DimNames> narrower_bounds(const Ints& sizes) { return Candidates(sizes).in_order(); }

}  // namespace plait::internal::onnx
