#include "plait/exec/codegen/cuda_source.h"

#include <limits>
#include <map>

#include "absl/strings/str_join.h"
#include "plait/exec/codegen/expression.h"
#include "plait/exec/codegen/kernel_body.h"
#include "plait/exec/codegen/prelude.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/core/interrupt.h"

namespace plait::internal {
namespace {

// Starting NVRTC has a fixed cost, while separate modules compile in parallel.
constexpr size_t kModuleBytes = 24 << 10;

std::string parameter_list(const Kernel& kernel, const std::vector<Argument>& arguments) {
  std::vector<std::string> parameters(arguments.size());
  for (const Instruction& access : kernel.instructions) {
    if (access.kind != Instruction::Kind::load && !access.writes()) continue;
    parameters[access.argument] =
        absl::StrCat(arguments[access.argument].is_written ? "" : "const ",
                     memory_type(access.dtype), "* __restrict__ p", access.argument);
  }
  if (takes_error_record(kernel)) parameters.emplace_back("i64* error");
  return absl::StrJoin(parameters, ", ");
}

KernelBody write_body(const Kernel& kernel, const Target& target) {
  if (const std::optional<MatmulSchedule> matmul = choose_matmul_schedule(kernel, target)) {
    return write_matmul_kernel(kernel, *matmul);
  }
  const std::optional<TransposeSchedule> transpose = choose_transpose_schedule(kernel);
  return transpose ? write_transpose_kernel(kernel, *transpose)
                   : write_row_kernel(kernel, choose_row_schedule(kernel, target));
}

}  // namespace

CudaSource generate_cuda_source(const Plan& plan) {
  CudaSource source;
  std::map<std::string, CudaLaunch> known;  // by text
  for_each_step(plan, [&](const Routine&, const Step& step) {
    const Kernel* kernel = std::get_if<Kernel>(&step.work);
    if (kernel == nullptr) {
      source.launches.emplace_back();
      return;
    }
    poll_interrupt();
    const KernelBody body = write_body(*kernel, plan.target);
    if (body.shared_bytes > plan.target.shared_bytes) {
      fail_internal(step.description(), ": the kernel needs more shared memory than the GPU has.");
    }
    if (body.blocks > std::numeric_limits<int32_t>::max()) {
      fail_with(absl::StatusCode::kResourceExhausted, step.description(), ": ", kernel->rows,
                " rows are too many for one CUDA launch.");
    }
    const std::string text = absl::StrCat(
        "(", parameter_list(*kernel, step.arguments), ") {\n",
        kernel->halts_on_error ? "  if (*error != 0) return;\n" : "", body.text, "}\n");
    const auto [entry, is_new] = known.try_emplace(text);
    if (is_new) {
      if (source.modules.empty() || source.modules.back().size() > kModuleBytes) {
        source.modules.emplace_back();
      }
      entry->second = {source.modules.size() - 1, absl::StrCat("kernel_", known.size() - 1)};
      absl::StrAppend(&source.modules.back(), "\nextern \"C\" __global__ void __launch_bounds__(",
                      body.threads,
                      body.resident_blocks > 0 ? absl::StrCat(", ", body.resident_blocks) : "",
                      ") ", entry->second.name, text);
    }
    CudaLaunch launch = entry->second;
    launch.blocks = static_cast<uint32_t>(body.blocks);
    launch.threads = static_cast<uint32_t>(body.threads);
    launch.shared_bytes = static_cast<uint32_t>(body.shared_bytes);
    source.launches.emplace_back(std::move(launch));
  });
  for (std::string& module : source.modules) module.insert(0, cuda_prelude(module));
  return source;
}

}  // namespace plait::internal
