#include "plait/exec/cpu/cpu_executable.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <map>
#include <new>
#include <optional>
#include <utility>
#include <vector>

#include "plait/exec/cpu/blocked_linalg.h"
#include "plait/exec/cpu/gemm.h"
#include "plait/exec/cpu/memory.h"
#include "plait/exec/cpu/thread_pool.h"
#include "plait/exec/cpu/tiled_kernel.h"
#include "plait/exec/fft/host_fft.h"
#include "plait/exec/parallel/collective_step.h"
#include "plait/exec/plan/ir/step_work.h"
#include "plait/exec/plan/ir/walk.h"
#include "plait/exec/shared_constants.h"
#include "plait/graph/core/buffer.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/core/interrupt.h"
#include "plait/trace/custom_registry.h"

namespace plait::internal {
namespace {

constexpr int kProfiledRuns = 3;

// The plans of a program with named sizes share one.
struct Arena {
  std::shared_ptr<Buffer> buffer;
  int64_t size = -1;
  SharedConstants<Array> constants;
};

class CpuExecutable final : public Executable, private Machine {
 public:
  CpuExecutable(Plan plan, int threads, InstructionSet instructions,
                const std::shared_ptr<Allocator>& allocator, SharedMemory* shared)
      : plan_(std::move(plan)),
        threads_(threads > 0 ? threads : count_cores()),
        instructions_(instructions),
        arena_(share<Arena>(shared)) {
    if (arena_->size < plan_.arena_bytes) {
      arena_->buffer =
          allocate_working_buffer(plan_.arena_bytes, "a program's intermediate values", allocator);
      arena_->size = plan_.arena_bytes;
    }
    if (shared != nullptr) share_constants();
    for_each_step(plan_, [this](const Routine&, const Step& step) {
      poll_interrupt();
      std::optional<TiledKernel>& code = kernels_.emplace_back();
      if (const auto* kernel = std::get_if<Kernel>(&step.work))
        code.emplace(*kernel, instructions_);
      if (const auto* call = step.as<CustomCall>()) {
        custom_ops_.try_emplace(step.id, call->name, step.location)
            .first->second.check_runs(*call->signature, Device::Kind::cpu);
      }
    });
    for (const PlannedBuffer& buffer : plan_.buffers) {
      if (buffer.scratch_offset) stand_ins_.try_emplace(buffer.position);
    }
    for (const Array& constant : plan_.constants) constants_.push_back(data_of(constant));
    for (const NamedType& output : plan_.outputs) {
      pools_.push_back(std::make_shared<HostOutputPool>(output.type, allocator));
    }
  }

  std::vector<Array> run(const std::vector<Array>& inputs) override {
    return with_frame(inputs, [this](const Frame& frame) { run_plan(frame); });
  }

  void run_into(const std::vector<Array>& inputs, const std::vector<Array>& outputs,
                const Stream& /*stream*/) override {
    std::vector<Array> copies;
    addresses_.clear();
    for (const Array& input : inputs) {
      addresses_.push_back(
          data_of(input.device() == cpu() ? input : copies.emplace_back(copy_to_host(input))));
    }
    for (size_t i = 0; i < outputs.size(); ++i) addresses_.push_back(place_for(i, outputs[i]));
    run_plan({addresses_, constants_, arena_->buffer->data()});
    for (const auto& [i, stand_in] : stand_ins_) {
      const void* written = addresses_[inputs.size() + i];
      void* target = data_of(outputs[i]);
      if (written != target) copy(target, written, outputs[i].type().num_bytes());
    }
  }

  std::vector<StepTime> profile(const std::vector<Array>& inputs) override {
    std::vector<StepTime> times = untimed_steps(plan_);
    with_frame(inputs, [&](const Frame& frame) {
      for (int repeat = 0; repeat < kProfiledRuns; ++repeat) {
        for (size_t i = 0; i < times.size(); ++i) {
          const auto start = std::chrono::steady_clock::now();
          run_step(plan_, plan_.steps[i], frame, *this);
          const std::chrono::duration<double, std::micro> time =
              std::chrono::steady_clock::now() - start;
          times[i].microseconds = std::min(times[i].microseconds, time.count());
        }
      }
    });
    return times;
  }

 private:
  void share_constants() {
    for (Array& constant : plan_.constants) {
      shared_constants_.push_back(
          arena_->constants.find_or_make(constant, [&] { return constant; }));
      constant = *shared_constants_.back();
    }
  }

  // An output that serves as scratch must suit every element type, and the caller's may not.
  void* place_for(size_t position, const Array& output) {
    void* address = data_of(output);
    const auto host = stand_ins_.find(position);
    if (host == stand_ins_.end() || reinterpret_cast<uintptr_t>(address) % sizeof(double) == 0) {
      return address;
    }
    std::optional<Array>& stand_in = host->second;
    if (!stand_in) stand_in = pools_[position]->make_array();
    return data_of(*stand_in);
  }

  void run_plan(const Frame& frame) {
    try {
      run_steps(plan_, frame, *this);
    } catch (const std::bad_alloc&) {
      if (plan_.donors.empty()) throw;
      fail_with(absl::StatusCode::kDataLoss,
                "out of host memory.\nThe run had begun, so the donated inputs may be partly "
                "updated.");
    }
  }

  // Returns the outputs that `body` has written.
  template <class Body>
  std::vector<Array> with_frame(std::vector<Array> inputs, const Body& body) {
    std::vector<void*> addresses;
    for (Array& input : inputs) {
      input = on_host(input);
      addresses.push_back(data_of(input));
    }
    std::vector<Array> outputs;
    outputs.reserve(plan_.outputs.size());
    for (const std::shared_ptr<HostOutputPool>& pool : pools_) {
      const auto donor = plan_.donors.find(outputs.size());
      outputs.push_back(donor == plan_.donors.end() ? pool->make_array() : inputs[donor->second]);
      addresses.push_back(data_of(outputs.back()));
    }
    body(Frame{addresses, constants_, arena_->buffer->data()});
    return outputs;
  }

  void run(const Step& step, std::span<void*> arguments) override {
    if (const auto* gemm = step.as<Gemm>()) {
      run_gemm(*gemm, arguments[0], arguments[1], arguments[2], threads_, instructions_);
      return;
    }
    if (const auto* linalg = step.as<LinalgCall>()) {
      run_linalg_on_cpu(*linalg, arguments, threads_, instructions_);
      return;
    }
    if (const auto* fft = step.as<Fft>()) {
      fft->dtype == f64 ? run_fft<double>(*fft, arguments) : run_fft<float>(*fft, arguments);
      return;
    }
    if (const auto* call = step.as<CustomCall>()) {
      const BoundCustomOp& op = custom_ops_.at(step.id);
      op.run(op->cpu, *call->signature, arguments);
      return;
    }
    if (std::holds_alternative<Collective>(step.work)) {
      run_collective_step(plan_, step, arguments, *this, nullptr);
      return;
    }
    const std::optional<TiledKernel>& kernel = kernels_[step.id];
    if (!kernel) fail_internal("a plan for the CPU holds a call of cuDNN: ", step.description());
    if (const auto bad = kernel->run(arguments, threads_)) {
      fail_with(absl::StatusCode::kOutOfRange, plan_.index_errors[bad->site].message(bad->index));
    }
  }

  template <class T>
  void run_fft(const Fft& fft, std::span<void*> arguments) const {
    host_fft(
        fft.form, fft.batch, static_cast<const T*>(arguments[0]), static_cast<T*>(arguments[1]),
        [&](int64_t count, double cost, auto body) { parallel_for(count, cost, threads_, body); });
  }

  void copy(void* target, const void* source, size_t bytes) override {
    std::memcpy(target, source, bytes);
  }

  bool read_flag(const void* flag) override { return *static_cast<const uint8_t*>(flag) != 0; }

  Plan plan_;
  int threads_;
  InstructionSet instructions_;
  std::shared_ptr<Arena> arena_;
  std::vector<std::optional<TiledKernel>> kernels_;  // by a step's id
  std::map<size_t, BoundCustomOp> custom_ops_;       // likewise
  std::vector<std::shared_ptr<const Array>> shared_constants_;
  std::vector<void*> constants_;
  std::vector<std::shared_ptr<HostOutputPool>> pools_;  // by output
  std::map<size_t, std::optional<Array>> stand_ins_;  // by output, for those that serve as scratch
  std::vector<void*> addresses_;                      // kept, so that `run_into` allocates nothing
};

}  // namespace

std::unique_ptr<Executable> make_cpu_executable(Plan plan, int threads, InstructionSet instructions,
                                                const std::shared_ptr<Allocator>& allocator,
                                                SharedMemory* shared) {
  return std::make_unique<CpuExecutable>(std::move(plan), threads, instructions, allocator, shared);
}

}  // namespace plait::internal
