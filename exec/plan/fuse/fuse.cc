// Groups statements greedily, in order. A statement joins a kernel that writes or reads one of its
// inputs, since that saves reading the input from memory again.
#include <algorithm>
#include <map>
#include <set>

#include "plait/exec/plan/fuse/merge.h"
#include "plait/exec/plan/fuse/passes.h"
#include "plait/exec/plan/ir/task.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/core/interrupt.h"

namespace plait::internal {
namespace {

using Kind = Instruction::Kind;

// Larger kernels run out of registers and compile slowly.
constexpr size_t kMaxStatements = 16;
constexpr size_t kMaxBuffers = 24;
constexpr size_t kMaxInstructions = 400;
// How far back a kernel that only shares an input may be. Further back, the result would wait in
// memory for too long.
constexpr int kSiblingReach = 8;
constexpr int kNoGroup = -1;

// A future step.
struct Group {
  std::vector<const Statement*> statements;  // none for a library call
  Step step;
  std::set<int> buffers;
  int time = 0;  // steps run in this order
  bool is_open = false;
  int last_reader = kNoGroup;  // of any of its results
  bool is_fence = false;
};

class Fuser {
 public:
  Fuser(const std::vector<PlannedBuffer>& buffers, const PlanOptions& options)
      : buffers_(buffers),
        target_(options.target),
        donors_(options.donors),
        enabled_(options.fuse),
        writer_(buffers.size(), kNoGroup),
        last_reader_(buffers.size(), kNoGroup),
        is_read_from_memory_(buffers.size()) {}

  void add(const Step& call) {
    std::set<int> reads;
    std::set<int> writes;
    for (const Argument& argument : call.arguments) {
      (argument.is_written ? writes : reads).insert(argument.buffer);
    }
    groups_.push_back({.step = call, .time = ++clock_});
    note(last_group(), reads, writes);
  }

  void add(const Fence& fence) {
    groups_.push_back({.time = ++clock_, .is_fence = true});
    note(last_group(), fence.buffers, fence.buffers);
  }

  void add(const Statement& statement) {
    const std::set<int> reads = statement.buffers_read();
    // On the CPU, a kernel whose rows may collide has one thread.
    const bool may_fuse = enabled_ && (statement.write().kind == Kind::store || target_.is_gpu());
    std::string obstacle = enabled_ ? "it adds to computed positions" : "fusion is off";
    int home = may_fuse ? join_a_group(statement, reads, obstacle) : kNoGroup;
    const bool is_loose = may_fuse && is_tiny_and_ready(statement, reads);
    const auto last_like_it = loose_groups_.find(statement.extents);
    if (home == kNoGroup && is_loose && last_like_it != loose_groups_.end() &&
        try_to_join(groups_[last_like_it->second], statement, reads, 0) == nullptr) {
      home = last_like_it->second;
    }
    if (home == kNoGroup) {
      if (is_loose) loose_groups_[statement.extents] = last_group() + 1;
      groups_.push_back({.statements = {&statement},
                         .step = {.work = merge_statements({&statement}, target_).value(),
                                  .why_separate = obstacle},
                         .time = ++clock_,
                         .is_open = may_fuse});
      home = last_group();
    }
    note(home, reads, {statement.write().argument});
  }

  std::vector<Step> finish() {
    std::ranges::sort(groups_, {}, &Group::time);
    std::vector<Step> steps;
    for (Group& group : groups_) {
      if (group.is_fence) continue;
      if (group.statements.empty() || finish_kernel(group)) steps.push_back(std::move(group.step));
    }
    return steps;
  }

 private:
  int last_group() const { return static_cast<int>(groups_.size()) - 1; }

  // Such as the cast of a bias. It can run at any time, so it shares a launch with others of its
  // size.
  bool is_tiny_and_ready(const Statement& statement, const std::set<int>& reads) const {
    constexpr int64_t kMaxPoints = 16384;
    // An early write would keep an output from taking its donor's place.
    const bool has_donor = has_a_donor(buffers_[statement.write().argument], donors_);
    return target_.is_gpu() && !statement.reduces() && product(statement.extents) <= kMaxPoints &&
           !has_donor && !reads.empty() &&
           std::ranges::all_of(reads, [&](int buffer) { return writer_[buffer] == kNoGroup; });
  }

  void note(int group, const std::set<int>& reads, const std::set<int>& writes) {
    for (const int buffer : reads) {
      last_reader_[buffer] = group;
      if (writer_[buffer] == group) continue;
      is_read_from_memory_[buffer] = true;
      if (writer_[buffer] != kNoGroup) groups_[writer_[buffer]].last_reader = group;
    }
    groups_[group].buffers.insert(reads.begin(), reads.end());
    groups_[group].buffers.insert(writes.begin(), writes.end());
    for (const int buffer : writes) writer_[buffer] = group;
  }

  // Best first: those that save the most bytes.
  std::vector<int> candidates(const std::set<int>& reads, bool is_small) const {
    std::map<int, int64_t> saved;
    for (const int buffer : reads) {
      const int writer = writer_[buffer];
      const int reader = last_reader_[buffer];
      if (writer != kNoGroup) saved[writer] += 2 * buffers_[buffer].bytes();
      if (reader != kNoGroup && reader != writer && groups_[reader].time + kSiblingReach > clock_) {
        saved[reader] += buffers_[buffer].bytes();
      }
      // One that reads another result of the same step is ready at the same time.
      const int cousin = writer == kNoGroup ? kNoGroup : groups_[writer].last_reader;
      if (is_small && cousin != kNoGroup && groups_[cousin].time + kSiblingReach > clock_)
        saved.try_emplace(cousin);
    }
    std::vector<int> result;
    for (const auto& [group, bytes] : saved) {
      if (groups_[group].is_open) result.push_back(group);
    }
    std::ranges::stable_sort(result, std::greater<>(), [&](int group) { return saved[group]; });
    return result;
  }

  // Otherwise `obstacle` says what stood in the way of the best candidate.
  int join_a_group(const Statement& statement, const std::set<int>& reads, std::string& obstacle) {
    int inputs_ready = 0;
    obstacle.clear();
    for (const int buffer : reads) {
      if (writer_[buffer] == kNoGroup) continue;
      const Group& writer = groups_[writer_[buffer]];
      if (writer.time < inputs_ready) continue;
      inputs_ready = writer.time;
      obstacle = writer.is_fence ? "it recomputes a checkpoint, and waits for the backward pass"
                                 : "it reads the result of " + label_of(writer);
    }
    const std::vector<int> homes = candidates(reads, is_small(statement));
    for (const int id : homes) {
      const char* refusal = try_to_join(groups_[id], statement, reads, inputs_ready);
      if (refusal == nullptr) return id;
      if (id == homes[0]) obstacle = absl::StrCat("with ", label_of(groups_[id]), ", ", refusal);
    }
    return kNoGroup;
  }

  // Null if it has joined, and else the reason why not.
  const char* try_to_join(Group& group, const Statement& statement, const std::set<int>& reads,
                          int inputs_ready) {
    constexpr const char* kTooLarge = "the kernel would be too large";
    // Either the statement moves up to the group, or the group moves down to the statement.
    const bool must_wait = group.time < inputs_ready;
    if (must_wait && group.last_reader != kNoGroup) return "another step must run between them";
    if (group.statements.size() >= kMaxStatements ||
        group.buffers.size() + reads.size() > kMaxBuffers) {
      return kTooLarge;
    }
    std::vector<const Statement*> statements = group.statements;
    statements.push_back(&statement);
    std::optional<Kernel> kernel = merge_statements(statements, target_);
    if (!kernel) return "their loops run over other elements or in another order";
    if (kernel->instructions.size() > kMaxInstructions) return kTooLarge;
    group.statements = std::move(statements);
    group.step.work = *std::move(kernel);
    if (must_wait) group.time = ++clock_;
    return nullptr;
  }

  static std::string label_of(const Group& group) {
    if (group.statements.empty()) return group.step.label;
    Step step;
    group.statements.back()->label.apply_to(step);
    return step.label;
  }

  // Returns whether anything is left to do.
  bool finish_kernel(Group& group) const {
    Instructions& instructions = std::get<Kernel>(group.step.work).instructions;
    for (Instruction& instruction : instructions) {
      if (instruction.kind == Kind::store && !is_read_from_memory_[instruction.argument] &&
          buffers_[instruction.argument].kind == PlannedBuffer::Kind::arena) {
        instruction = {};  // now a constant that nothing reads
      }
    }
    instructions = without_dead_instructions(instructions);

    std::map<int, int> argument_of;
    for (Instruction& instruction : instructions) {
      if (instruction.kind != Kind::load && !instruction.writes()) continue;
      const auto [entry, is_new] =
          argument_of.try_emplace(instruction.argument, argument_of.size());
      if (is_new) group.step.arguments.push_back({instruction.argument});
      instruction.argument = entry->second;
      if (instruction.writes()) group.step.arguments[entry->second].is_written = true;
    }
    Label label;
    for (const Statement* statement : group.statements) label.add(statement->label);
    label.apply_to(group.step);
    return !instructions.empty();
  }

  const std::vector<PlannedBuffer>& buffers_;
  const Target& target_;
  const Donors& donors_;
  bool enabled_;
  std::vector<Group> groups_;
  int clock_ = 0;
  std::map<Shape, int> loose_groups_;  // the last that began with a tiny statement of that size
  // By buffer.
  std::vector<int> writer_;
  std::vector<int> last_reader_;
  std::vector<bool> is_read_from_memory_;
};

}  // namespace

void fuse_tasks(Draft& draft) {
  Fuser fuser(draft.routine.buffers, draft.options);
  for (Task& task : draft.tasks) {
    poll_interrupt();
    if (auto* statement = std::get_if<Statement>(&task)) coalesce_loops(*statement);
    std::visit([&](const auto& work) { fuser.add(work); }, task);
  }
  draft.routine.steps = fuser.finish();
  draft.tasks = {};
}

}  // namespace plait::internal
