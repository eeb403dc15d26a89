#include "plait/exec/cpu/cpu_executable.h"

#include <cstddef>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "plait/exec/cpu/gemm.h"
#include "plait/exec/cpu/thread_pool.h"
#include "plait/exec/cpu/tiled_kernel.h"
#include "plait/graph/buffer.h"
#include "plait/graph/fail.h"

namespace plait::internal {
namespace {

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(Plan plan, int threads)
      : plan_(std::move(plan)), threads_(threads > 0 ? threads : count_cores()) {
    for (const Step& step : plan_.steps) {
      if (const auto* kernel = std::get_if<Kernel>(&step.work)) {
        work_.emplace_back(TiledKernel(*kernel));
      } else if (const auto* gemm = std::get_if<Gemm>(&step.work)) {
        work_.emplace_back(*gemm);
      } else {
        fail_internal("a plan for the CPU holds a library convolution: ", step.label);
      }
    }
    arena_ = allocate_host_buffer(plan_.arena_bytes);
  }

  std::vector<Array> run(const std::vector<Array>& inputs) override {
    std::vector<Array> host_inputs;
    host_inputs.reserve(inputs.size());
    for (const Array& input : inputs) host_inputs.push_back(on_host(input));
    std::vector<Array> outputs;
    outputs.reserve(plan_.outputs.size());
    for (const NamedType& output : plan_.outputs) {
      outputs.push_back(allocate_host_array(output.type));
    }

    std::vector<void*> arguments;
    for (size_t i = 0; i < work_.size(); ++i) {
      arguments.clear();
      for (const Argument& argument : plan_.steps[i].arguments) {
        const PlannedBuffer& buffer = plan_.buffers[argument.buffer];
        arguments.push_back(static_cast<std::byte*>(address_of(buffer, host_inputs, outputs)) +
                            argument.offset * size_of(buffer.dtype));
      }
      if (const auto* gemm = std::get_if<Gemm>(&work_[i])) {
        run_gemm(*gemm, arguments[0], arguments[1], arguments[2], threads_);
      } else if (const auto bad = std::get<TiledKernel>(work_[i]).run(arguments, threads_)) {
        fail_with(absl::StatusCode::kOutOfRange, plan_.index_errors[bad->site], bad->index, ".");
      }
    }
    return outputs;
  }

 private:
  void* address_of(const PlannedBuffer& buffer, const std::vector<Array>& inputs,
                   const std::vector<Array>& outputs) const {
    switch (buffer.kind) {
      case PlannedBuffer::Kind::input:
        return data_of(inputs[buffer.position]);
      case PlannedBuffer::Kind::output:
        return data_of(outputs[buffer.position]);
      case PlannedBuffer::Kind::constant:
        return data_of(plan_.constants[buffer.position]);
      case PlannedBuffer::Kind::arena:
        break;
    }
    return static_cast<std::byte*>(arena_->data()) + buffer.position;
  }

  Plan plan_;
  int threads_;
  std::vector<std::variant<TiledKernel, Gemm>> work_;  // for each step
  std::shared_ptr<Buffer> arena_;
};

}  // namespace

std::unique_ptr<Executable> make_cpu_executable(Plan plan, int threads) {
  return std::make_unique<CpuExecutable>(std::move(plan), threads);
}

}  // namespace plait::internal
