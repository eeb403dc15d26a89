// Whether a run met a bad index, or took the results of a run that did.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "plait/exec/plan/ir/routine.h"

namespace plait::internal::cuda {

// What kernels write. CudaLaunch describes the first two fields.
struct ErrorRecord {
  int64_t site_plus_one = 0;
  int64_t index = 0;
  int64_t is_final = 0;
};

// One bad index. The runs that it spoils share it.
struct Failure {
  std::string message;
  // The outcomes up to these numbers have been reported: to anyone, and by thread.
  uint64_t heard_up_to = 0;
  std::map<uint64_t, uint64_t> heard_by_thread = {};
};

// The failures that a wait for one stream has yet to report.
struct FailureLog {
  struct Entry {
    std::shared_ptr<Failure> failure;
    uint64_t number = 0;
    std::optional<uint64_t> thread;
  };

  // Threads that share a stream without knowing it must not lose their errors to each other.
  bool tells_each_thread = false;
  std::vector<Entry> entries = {};
};

struct Outcome;
using OutcomeRefs = absl::InlinedVector<std::shared_ptr<Outcome>, 4>;

// A run's outputs point to it. All but `is_good` belongs to the device's OutcomeBook and its lock.
struct Outcome {
  ErrorRecord* record = nullptr;  // in host memory that the GPU reaches
  std::atomic<bool> is_good = false;
  std::shared_ptr<Failure> failure;
  uint64_t number = 0;
  std::optional<uint64_t> thread;  // that must hear of a failure, whoever else has

  // Until the host has read the record.
  OutcomeRefs sources;
  std::shared_ptr<const std::vector<IndexError>> checks;
  std::shared_ptr<FailureLog> log;
};

// The run that wrote a piece of memory.
struct Contents {
  std::shared_ptr<Outcome> outcome;  // null if they cannot have failed
  // A donated value, which a failed run leaves as it was. It is good again once that is reported,
  // unless `first_outcome`, of the run that made the value before any donation, is a failure too.
  bool is_state = false;
  std::shared_ptr<Outcome> first_outcome = nullptr;

  bool is_good() const { return outcome == nullptr || outcome->is_good; }
};

}  // namespace plait::internal::cuda
