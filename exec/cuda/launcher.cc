#include "plait/exec/cuda/launcher.h"

#include "absl/container/inlined_vector.h"
#include "plait/exec/parallel/collective_step.h"

namespace plait::internal::cuda {

void Launcher::run(const Step& step, std::span<void*> arguments) {
  const CompiledPlan::Code& code = compiled_.code[step.id];
  if (const auto* call = std::get_if<PreparedCall>(&code)) {
    call->launch(arguments, workspace_, stream_);
  } else if (step.as<Collective>() != nullptr) {
    run_collective_step(compiled_.plan, step, arguments, *this, stream_);
  } else {
    launch(std::get<LoadedKernel>(code), step, arguments);
  }
}

void Launcher::launch(const LoadedKernel& kernel, const Step& step, std::span<void*> arguments) {
  absl::InlinedVector<void*, 32> parameters;
  for (void*& argument : arguments) parameters.push_back(static_cast<void*>(&argument));
  if (kernel.takes_error_record) parameters.push_back(static_cast<void*>(&error_record_));
  const cudaError_t error = launch_kernel(kernel.kernel, kernel.blocks, kernel.threads,
                                          parameters.data(), kernel.shared_bytes, stream_);
  if (error != cudaSuccess) {
    check(error, ("launching the kernel for " + step.description()).c_str());
  }
}

void Launcher::copy(void* target, const void* source, size_t bytes) {
  check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDeviceToDevice, stream_),
        "copying a loop's value");
}

bool Launcher::read_flag(const void* flag) {
  constexpr char kWhat[] = "reading a predicate";
  uint8_t value = 0;
  check(cudaMemcpyAsync(&value, flag, 1, cudaMemcpyDeviceToHost, stream_), kWhat);
  check(cudaStreamSynchronize(stream_), kWhat);
  return value != 0;
}

}  // namespace plait::internal::cuda
