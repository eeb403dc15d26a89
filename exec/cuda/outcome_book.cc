#include "plait/exec/cuda/outcome_book.h"

#include <algorithm>
#include <array>
#include <utility>

#include "plait/exec/cuda/libraries/check.h"
#include "plait/exec/cuda/libraries/nvrtc/nvrtc.h"
#include "plait/graph/core/fail.h"

namespace plait::internal::cuda {
namespace {

// More than the runs that the driver lets a thread queue ahead.
constexpr size_t kOutcomesAtOnce = 2048;
constexpr size_t kFewUnread = 32;
// Nobody may ever wait for the stream.
constexpr size_t kMaxLogEntries = 4096;

using Records = std::array<const ErrorRecord*, 4>;

// Copies the first of the sources that holds a failure, or else zeros. It may then clear one.
constexpr char kPassOn[] = R"(
typedef volatile long long* Record;
struct Records { Record at[4]; };
extern "C" __global__ void pass_on(Record target, Records sources, Record cleared) {
  long long site = 0, index = 0;
  for (int i = 0; i < 4 && sources.at[i] != nullptr && site == 0; ++i) {
    site = sources.at[i][0];
    if (site != 0) index = sources.at[i][1];
  }
  if (cleared != nullptr) cleared[0] = 0;
  target[0] = site;
  target[1] = index;
  __threadfence_system();
  target[2] = 1;
}
)";

void launch(cudaKernel_t pass_on, ErrorRecord* target, Records sources, cudaStream_t stream,
            ErrorRecord* cleared = nullptr) {
  std::array<void*, 3> parameters = {static_cast<void*>(&target), static_cast<void*>(&sources),
                                     static_cast<void*>(&cleared)};
  check(launch_kernel(pass_on, 1, 1, parameters.data(), 0, stream),
        "launching the kernel for a run's errors");
}

// Unlike std::thread::id, never given to a second thread.
uint64_t this_thread_number() {
  static std::atomic<uint64_t> next = 0;
  thread_local const uint64_t number = next++;
  return number;
}

bool has_heard(const Failure& failure, uint64_t number, std::optional<uint64_t> thread) {
  if (!thread) return number <= failure.heard_up_to;
  const auto heard = failure.heard_by_thread.find(*thread);
  return heard != failure.heard_by_thread.end() && number <= heard->second;
}

bool is_news_to_this_thread(const Failure& failure, uint64_t number,
                            std::optional<uint64_t> thread) {
  return !has_heard(failure, number, thread == this_thread_number() ? thread : std::nullopt);
}

// Whether a failure has left it a good value.
bool survives(const Contents& contents) {
  return contents.is_state &&
         (contents.first_outcome == nullptr || contents.first_outcome->is_good);
}

void mark_heard(Failure& failure, uint64_t up_to) {
  failure.heard_up_to = failure.heard_by_thread[this_thread_number()] = up_to;
}

void drop_heard(FailureLog& log) {
  std::erase_if(log.entries, [](const FailureLog::Entry& entry) {
    return has_heard(*entry.failure, entry.number, entry.thread);
  });
}

void add_to_log(const Outcome& outcome) {
  std::vector<FailureLog::Entry>& entries = outcome.log->entries;
  if (!entries.empty() && entries.back().failure == outcome.failure &&
      entries.back().thread == outcome.thread) {
    entries.back().number = outcome.number;
    return;
  }
  drop_heard(*outcome.log);
  // The first stays, as it is the one that a wait reports.
  if (entries.size() == kMaxLogEntries) entries.erase(entries.begin() + 1);
  entries.push_back({outcome.failure, outcome.number, outcome.thread});
}

// Does nothing while the run goes on. An outcome that has been read has no log.
void read_record(Outcome& outcome) {
  ErrorRecord& record = *outcome.record;
  const auto is_unread = [](const auto& source) { return source->log != nullptr; };
  if (std::atomic_ref(record.is_final).load(std::memory_order_acquire) == 0 ||
      std::ranges::any_of(outcome.sources, is_unread)) {
    return;
  }
  for (const std::shared_ptr<Outcome>& source : outcome.sources) {
    if (outcome.failure == nullptr) outcome.failure = source->failure;
  }
  if (outcome.failure == nullptr && record.site_plus_one != 0) {
    outcome.failure = std::make_shared<Failure>(
        Failure{outcome.checks->at(record.site_plus_one - 1).message(record.index)});
  }
  if (outcome.failure != nullptr) add_to_log(outcome);
  outcome.is_good = outcome.failure == nullptr;
  outcome.sources.clear();
  outcome.checks = nullptr;
  outcome.log = nullptr;
}

[[noreturn]] void fail_as(const Failure& failure) {
  fail_with(absl::StatusCode::kOutOfRange, failure.message);
}

}  // namespace

void OutcomeBook::prepare(int compute_capability) {
  const std::lock_guard lock(mutex_);
  if (pass_on_ != nullptr) return;
  if (all_.empty()) grow();
  module_.emplace(compile_module(kPassOn, target_for(compute_capability, known_architectures())));
  pass_on_ = module_->load("pass_on");
}

void OutcomeBook::grow() {
  all_.reserve(all_.size() + kOutcomesAtOnce);
  unread_.reserve(all_.capacity());
  void* records = nullptr;
  check(cudaHostAlloc(&records, kOutcomesAtOnce * sizeof(ErrorRecord), cudaHostAllocMapped),
        "allocating the records of runs' errors");
  next_ = all_.size();
  for (size_t i = 0; i < kOutcomesAtOnce; ++i) {
    all_.emplace_back(std::make_shared<Outcome>())->record = static_cast<ErrorRecord*>(records) + i;
  }
}

std::shared_ptr<Outcome> OutcomeBook::take_unused() {
  if (unread_.size() >= read_at_size_) read_records();
  for (size_t tried = 0; all_[next_].use_count() > 1; ++tried) {
    next_ = (next_ + 1) % all_.size();
    if (tried == all_.size()) grow();
  }
  return all_[next_];
}

void OutcomeBook::read_records() {
  // Two passes, so that the list stays whole if there is no memory for a message.
  for (const std::shared_ptr<Outcome>& outcome : unread_) {
    if (outcome->log != nullptr) read_record(*outcome);
  }
  std::erase_if(unread_, [](const auto& outcome) { return outcome->log == nullptr; });
  read_at_size_ = unread_.size() + kFewUnread;
}

void OutcomeBook::add_source(const Contents& input, OutcomeRefs& sources) {
  if (input.is_good()) return;
  const Outcome& outcome = *input.outcome;
  if (std::ranges::find(sources, input.outcome) != sources.end()) return;
  const std::lock_guard lock(mutex_);
  if (outcome.failure == nullptr || outcome.number > outcome.failure->heard_up_to) {
    sources.push_back(input.outcome);
  } else if (!survives(input)) {
    mark_heard(*outcome.failure, last_number_);
    fail_as(*outcome.failure);
  }
}

void OutcomeBook::begin(ErrorRecord* program_record, const OutcomeRefs& sources,
                        cudaStream_t stream) {
  size_t next = 0;
  do {
    Records records = {};
    size_t count = 0;
    if (next > 0) records[count++] = program_record;
    while (count < records.size() && next < sources.size()) {
      records[count++] = sources[next++]->record;
    }
    launch(pass_on_, program_record, records, stream);
  } while (next < sources.size());
}

std::shared_ptr<Outcome> OutcomeBook::end(ErrorRecord* program_record, bool clears_record,
                                          OutcomeRefs sources,
                                          std::shared_ptr<const std::vector<IndexError>> checks,
                                          std::shared_ptr<FailureLog> log, cudaStream_t stream) {
  std::unique_lock lock(mutex_);
  std::shared_ptr<Outcome> outcome = take_unused();
  *outcome->record = {};
  lock.unlock();  // A launch blocks while the stream's queue is full.
  launch(pass_on_, outcome->record, {program_record}, stream,
         clears_record ? program_record : nullptr);
  lock.lock();
  outcome->is_good = false;
  outcome->failure = nullptr;
  outcome->number = ++last_number_;
  outcome->thread = log->tells_each_thread ? std::optional(this_thread_number()) : std::nullopt;
  outcome->sources = std::move(sources);
  outcome->checks = std::move(checks);
  outcome->log = std::move(log);
  unread_.push_back(outcome);
  return outcome;
}

void OutcomeBook::report(const Contents& contents) {
  if (contents.is_good()) return;
  const std::lock_guard lock(mutex_);
  read_records();
  const Outcome& outcome = *contents.outcome;
  if (outcome.is_good) return;
  if (outcome.failure == nullptr) fail_internal("a run is read before it has finished.");
  if (survives(contents) &&
      !is_news_to_this_thread(*outcome.failure, outcome.number, outcome.thread)) {
    return;
  }
  mark_heard(*outcome.failure, last_number_);
  fail_as(*outcome.failure);
}

void OutcomeBook::report(FailureLog& log) {
  const std::lock_guard lock(mutex_);
  read_records();
  std::shared_ptr<Failure> first;
  for (const auto& [failure, number, thread] : log.entries) {
    if (!is_news_to_this_thread(*failure, number, thread)) continue;
    if (first == nullptr) first = failure;
    mark_heard(*failure, last_number_);
  }
  drop_heard(log);
  if (first != nullptr) fail_as(*first);
}

}  // namespace plait::internal::cuda
