#include "plait/exec/codegen/schedule.h"

#include <algorithm>
#include <bit>

#include "plait/exec/plan/ir/layout.h"

namespace plait::internal {
namespace {

constexpr int64_t kVectorBytes = 16;
constexpr int64_t kSectorBytes = 32;
constexpr int64_t kMaxLanes = 8;
constexpr int64_t kBlockThreads = 256;
// For each multiprocessor, to keep memory busy.
constexpr int64_t kStreamingThreads = 384;
// Smaller kernels want more threads, not wider ones.
constexpr int64_t kMinVectorElements = 1024;
constexpr int64_t kMinRowsForARest = 1 << 16;
// What one value may take of a thread's and of a block's registers.
constexpr int64_t kMaxResidentPerThread = 32;
constexpr int64_t kMaxResidentPerBlock = 16384;
constexpr int64_t kMinTransposeSide = 16;

int64_t power_of_two_above(int64_t value) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(value)));
}

int64_t widest_access(const Kernel& kernel) {
  int64_t widest = 1;
  for (const Instruction& instruction : kernel.instructions) {
    const bool streams = instruction.index.max() - instruction.index.min() >= kernel.rows / 2;
    if (instruction.writes() || (instruction.kind == Instruction::Kind::load && streams)) {
      widest = std::max(widest, size_of(instruction.dtype));
    }
  }
  return widest;
}

RowSchedule loop_schedule(const Kernel& kernel, const Target& target) {
  RowSchedule schedule;
  // Only Hopper adds several floats in one atomic. Otherwise neighbours are better left to
  // neighbouring threads.
  const bool adds_one_by_one =
      std::ranges::any_of(kernel.instructions, [&](const Instruction& one) {
        return one.kind == Instruction::Kind::accumulate &&
               (one.dtype != f32 || target.architecture < 90);
      });
  if (kernel.rows >= kMinVectorElements && !adds_one_by_one) {
    schedule.row_lanes = std::min(kMaxLanes, kVectorBytes / widest_access(kernel));
    // The last few rows get code of their own, which a small kernel is not worth.
    while (kernel.rows < kMinRowsForARest && kernel.rows % schedule.row_lanes != 0)
      schedule.row_lanes /= 2;
  }
  schedule.row_threads =
      std::clamp(power_of_two_above(kernel.rows / schedule.row_lanes), kWarp, kBlockThreads);
  return schedule;
}

// The most lanes along `variable` that let `load` be one access.
int64_t lanes_for(const Kernel& kernel, const Instruction& load, int variable) {
  const Shape extents = {kernel.rows, kernel.columns};
  int64_t lanes = std::min(kMaxLanes, kVectorBytes / size_of(load.dtype));
  for (; lanes > 1; lanes /= 2) {
    if (extents[variable] % lanes != 0) continue;
    Indices variables = axis_variables(extents);
    variables[variable] = Index::variable(variable, extents[variable] / lanes) * lanes +
                          Index::variable(kLaneVariable, lanes);
    if (vector_start(load.index.substitute(variables), lanes)) break;
  }
  return lanes;
}

}  // namespace

RowSchedule choose_row_schedule(const Kernel& kernel, const Target& target) {
  if (kernel.columns == 1) return loop_schedule(kernel, target);

  const int64_t blocks_to_fill_device = 2 * target.multiprocessors;
  RowSchedule schedule{.row_threads_fastest = kernel.rows_are_adjacent};
  const Instruction* load = dominant_load(kernel.instructions, {kernel.rows, kernel.columns});
  if (load != nullptr && kernel.rows * kernel.columns >= kMinVectorElements) {
    schedule.column_lanes = lanes_for(kernel, *load, kColumnVariable);
    if (schedule.column_lanes == 1 && kernel.rows_are_adjacent) {
      schedule.row_lanes = lanes_for(kernel, *load, kRowVariable);
    }
  }
  const int64_t lanes = schedule.row_lanes * schedule.column_lanes;
  const int64_t rows = kernel.rows / schedule.row_lanes;
  const int64_t columns = kernel.columns / schedule.column_lanes;
  // A few columns a thread keep several loads in flight.
  const int64_t wanted_threads = power_of_two_above(ceil_div(columns, 4));

  if (kernel.rows_in_a_group() > 1) {
    // A thread keeps its columns and their sums in registers, and two blocks share a
    // multiprocessor.
    constexpr int64_t kMaxColumnsEach = 12;
    const int64_t turns = std::max<int64_t>(kMaxColumnsEach / lanes, 1);
    schedule.column_threads =
        std::min(power_of_two_above(ceil_div(columns, turns)), 4 * kBlockThreads);
    const bool is_light = ceil_div(columns, schedule.column_threads) * lanes <= 4;
    const int64_t threads = std::max(schedule.column_threads, (is_light ? 2 : 1) * kBlockThreads);
    schedule.row_threads = threads / schedule.column_threads;
    schedule.resident = true;
    schedule.resident_blocks = threads > 2 * kBlockThreads ? 1 : 2;
    return schedule;
  }

  const PhasedKernel phased = split_into_phases(kernel);
  const bool reads_once = std::ranges::count_if(phased.phases, [](const Phase& phase) {
                            return !phase.each_column.empty();
                          }) == 1;
  const int64_t enough_threads = kStreamingThreads * target.multiprocessors;
  if (schedule.row_threads_fastest && reads_once && rows * columns >= 4 * enough_threads) {
    // Combining the threads' sums costs as much as several columns, so there are just enough
    // threads.
    const int64_t thread_bytes = lanes * (load == nullptr ? 4 : size_of(load->dtype));
    const int64_t most = kBlockThreads / std::max<int64_t>(kSectorBytes / thread_bytes, 1);
    schedule.column_threads =
        std::min({power_of_two_above(ceil_div(enough_threads, rows)), wanted_threads, most});
    schedule.row_threads = kBlockThreads / schedule.column_threads;
    if (schedule.column_threads > 1 && schedule.row_threads > kWarp) schedule.row_threads = kWarp;
    return schedule;
  }
  if (schedule.row_threads_fastest) {
    const int64_t thread_bytes = lanes * (load == nullptr ? 4 : size_of(load->dtype));
    schedule.row_threads = std::min(kWarp, power_of_two_above(rows));
    while (schedule.row_threads * thread_bytes > kSectorBytes && schedule.row_threads > 1 &&
           rows / schedule.row_threads < blocks_to_fill_device) {
      schedule.row_threads /= 2;
    }
    schedule.column_threads = std::clamp(wanted_threads, kWarp / schedule.row_threads,
                                         2 * kBlockThreads / schedule.row_threads);
  } else {
    // A long row is read again for each reduction. With larger blocks, fewer rows share the cache.
    const bool rereads =
        std::ranges::count(kernel.instructions, Instruction::Kind::reduce, &Instruction::kind) > 1;
    const int64_t most =
        rereads ? std::clamp(power_of_two_above(columns / 4), kBlockThreads, 4 * kBlockThreads)
                : kBlockThreads * (columns <= 16 * kBlockThreads ? 1 : 2);
    schedule.column_threads =
        std::clamp(wanted_threads, std::min(kWarp, power_of_two_above(columns)), most);
    schedule.row_threads = std::max<int64_t>(1, kBlockThreads / 2 / schedule.column_threads);
  }
  const int64_t per_thread = ceil_div(columns, schedule.column_threads) * lanes;
  schedule.resident =
      per_thread <= kMaxResidentPerThread &&
      per_thread * schedule.row_threads * schedule.column_threads <= kMaxResidentPerBlock;
  // Where there are blocks enough, small ones spread more evenly.
  if (schedule.row_threads_fastest && !schedule.resident &&
      rows / schedule.row_threads >= blocks_to_fill_device) {
    schedule.column_threads =
        std::min(schedule.column_threads, kBlockThreads / schedule.row_threads);
  }
  return schedule;
}

std::optional<TransposeSchedule> choose_transpose_schedule(const Kernel& kernel) {
  const Instruction* load = dominant_load(kernel.instructions, {kernel.rows});
  if (kernel.columns != 1 || load == nullptr || load->guard != kNoGuard ||
      load->index.uses_computed() || 2 * load->index.max() < kernel.rows) {
    return std::nullopt;
  }
  for (const auto& [digit, coefficient] : load->index.terms()) {
    if (coefficient == 1 && digit.base == Digit::Base::variable &&
        std::min(digit.divisor, digit.extent) >= kMinTransposeSide &&
        kernel.rows % (digit.divisor * digit.extent) == 0 &&
        // Otherwise neighbouring rows share the element or its sector, as in a broadcast.
        smallest_step(load->index - Index::of(digit), kRowVariable) >= digit.extent &&
        std::ranges::any_of(load->index.terms(),
                            [](const Term& term) { return term.digit.divisor == 1; })) {
      return TransposeSchedule{digit.divisor, digit.extent};
    }
  }
  return std::nullopt;
}

Kernel with_variables(Kernel kernel, const Index& row, const Index& column) {
  const Indices variables = {row, column};
  for (Instruction& instruction : kernel.instructions) {
    instruction.index = instruction.index.substitute(variables);
  }
  return kernel;
}

std::optional<Index> vector_start(const Index& index, int64_t lanes) {
  Index start = index - Index::variable(kLaneVariable, lanes);
  if (lanes == 1 || start.uses_variable(kLaneVariable) || start.alignment() % lanes != 0) {
    return std::nullopt;
  }
  return start;
}

}  // namespace plait::internal
