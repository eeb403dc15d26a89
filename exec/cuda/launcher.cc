#include "plait/exec/cuda/launcher.h"

#include <array>

#include "absl/container/inlined_vector.h"
#include "plait/exec/cuda/libraries/driver_api.h"
#include "plait/exec/parallel/collective_step.h"

namespace plait::internal::cuda {
namespace {

CUtensorMap tensor_map(const TensorMapShape& shape, void* address) {
  constexpr std::array<uint32_t, 3> kEveryElement = {1, 1, 1};
  CUtensorMap map;
  check(driver_api().cuTensorMapEncodeTiled(
            &map, CU_TENSOR_MAP_DATA_TYPE_UINT16, shape.extents.size(), address,
            shape.extents.data(), shape.byte_strides.data(), shape.box.data(), kEveryElement.data(),
            CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
            CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "describing a matmul's factor");
  return map;
}

}  // namespace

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
  const CudaLaunch& launch = kernel.launch;
  std::array<CUtensorMap, 2> maps;  // NOLINT: most launches have none
  for (size_t i = 0; i < launch.tensor_maps.size(); ++i) {
    maps.at(i) = tensor_map(launch.tensor_maps[i], arguments[i]);
    parameters[i] = &maps.at(i);
  }
  if (kernel.takes_error_record) parameters.push_back(static_cast<void*>(&error_record_));
  const cudaError_t error = launch_kernel(kernel.kernel, launch.blocks, launch.threads,
                                          parameters.data(), launch.shared_bytes, stream_);
  if (error != cudaSuccess) {
    check(error, ("launching the kernel for " + step.description()).c_str());
  }
}

void Launcher::copy(void* target, const void* source, size_t bytes) {
  check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDeviceToDevice, stream_),
        "copying a loop's value");
}

void Launcher::run_body(const Routine& body, const Frame& frame) {
  const auto launch = [&](size_t step) { run_step(body, body.steps[step], frame, *this); };
  if (branches_ == nullptr || !branches_->capture_body(body, stream_, launch))
    run_steps(body, frame, *this);
}

bool Launcher::read_flag(const void* flag) {
  constexpr char kWhat[] = "reading a predicate";
  uint8_t value = 0;
  check(cudaMemcpyAsync(&value, flag, 1, cudaMemcpyDeviceToHost, stream_), kWhat);
  check(cudaStreamSynchronize(stream_), kWhat);
  return value != 0;
}

}  // namespace plait::internal::cuda
