#include "plait/exec/codegen/cuda_source.h"

#include <limits>
#include <map>

#include "absl/strings/str_join.h"
#include "plait/exec/codegen/builtins/builtins.h"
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

std::string parameter_list(const CustomSignature& call) {
  std::vector<std::string> parameters;
  for (const auto& [types, qualifier] :
       {std::pair(call.operands, "const "), std::pair(call.results, "")}) {
    for (const TensorType& type : types) {
      parameters.push_back(
          absl::StrCat(qualifier, memory_type(type.dtype), "* __restrict__ p", parameters.size()));
    }
  }
  return absl::StrJoin(parameters, ", ");
}

KernelBody write_builtin(const CustomCall& call, const Target& target) {
  if (call.name == "plait.attention") return write_attention(*call.signature);
  if (call.name == "plait.depthwise") return write_depthwise(*call.signature, target);
  if (call.name == "plait.sort_tiles") return write_sort_tiles(*call.signature);
  if (call.name == "plait.merge_runs") return write_merge_runs(*call.signature);
  if (call.name == "plait.scan_segments") return write_scan_segments(*call.signature);
  fail_internal("there is no kernel '", call.name, "'.");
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
    if (!is_generated(step)) {
      source.launches.emplace_back();
      return;
    }
    const auto* kernel = step.as<Kernel>();
    const auto* builtin = step.as<CustomCall>();
    poll_interrupt();
    const KernelBody body =
        kernel != nullptr ? write_body(*kernel, plan.target) : write_builtin(*builtin, plan.target);
    if (body.shared_bytes > plan.target.shared_bytes) {
      fail_internal(step.description(), ": the kernel needs more shared memory than the GPU has.");
    }
    if (body.blocks > std::numeric_limits<int32_t>::max()) {
      fail_with(absl::StatusCode::kResourceExhausted, step.description(), ": ", body.blocks,
                " blocks are too many for one CUDA launch.");
    }
    const std::string text = absl::StrCat(
        "(",
        kernel != nullptr ? parameter_list(*kernel, step.arguments)
                          : parameter_list(*builtin->signature),
        ") {\n", kernel != nullptr && kernel->halts_on_error ? "  if (*error != 0) return;\n" : "",
        body.text, "}\n");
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
