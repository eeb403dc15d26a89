#include "plait/exec/plan/ir/step_work.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "plait/graph/builtin_calls.h"
#include "plait/graph/custom_signature.h"

namespace plait::internal {
namespace {

double count(const Ints& sizes) { return static_cast<double>(product(sizes)); }

void add_arithmetic(const Step& step, StepTime& time) {
  const auto* fused = step.as<FusedGemm>();
  const auto* kernel = step.as<Kernel>();
  const auto builtin = [&](const char* name) {
    const auto* call = step.as<CustomCall>();
    const bool matches = call != nullptr && call->name == std::string(kBuiltinPrefix) + name;
    return matches ? call->signature.get() : nullptr;
  };
  if (const Gemm* gemm = fused != nullptr ? &fused->gemm : step.as<Gemm>()) {
    time.flops = 2 * count({gemm->batch, gemm->m, gemm->n, gemm->k});
    time.dtype = gemm->dtype;
  } else if (const auto* convolution = step.as<Convolution>()) {
    time.flops = 2 * count(convolution->output) * count(without(convolution->weight, {0}));
    time.dtype = convolution->dtype;
  } else if (const auto* call = step.as<Attention>()) {
    time.flops = (call->backward ? 4 : 2) * (call->causal ? 0.5 : 1) *
                 count({call->batch, call->heads, call->queries, call->keys,
                        call->width + call->value_width});
    time.dtype = call->dtype;
  } else if (const auto* linalg = step.as<LinalgCall>()) {
    time.flops = count({linalg->batch}) * linalg->flops();
    time.dtype = linalg->dtype;
  } else if (const auto* fft = step.as<Fft>()) {
    const double points = count(fft->form.lengths);
    time.flops = (fft->form.is_real ? 2.5 : 5) * count({fft->batch}) * points * std::log2(points);
    time.dtype = fft->dtype;
  } else if (const CustomSignature* weighted = builtin("weighted_matmul")) {
    time.flops = 2 * count(joined(head(weighted->operands[0].shape, 2),
                                  tail(weighted->results[0].shape, 2)));
    time.dtype = weighted->operands[0].dtype;
  } else if (const CustomSignature* own = builtin("attention")) {
    // Each of the two backward kernels does as much as the forward one. Tokens come before heads.
    const std::vector<TensorType>& x = own->operands;
    time.flops = (own->attribute<bool>("causal") ? 1 : 2) *
                 count(joined(head(x[0].shape, 3), {x[1].shape[1], x[0].shape[3] + x[2].shape[3]}));
    time.dtype = x[0].dtype;
  } else if (kernel != nullptr && kernel->matmul) {
    time.flops = 2 * count({kernel->rows, kernel->columns});
    time.dtype = kernel->matmul->dtype;
  }
}

// A kernel may take only a slice of a buffer, or a few rows of a table.
int64_t least_bytes(const Routine& routine, const Step& step) {
  const auto* kernel = step.as<Kernel>();
  if (kernel == nullptr) return bytes_touched(routine, step);
  std::map<int, int64_t> accessed;  // elements, by buffer
  for (const Instruction& one : kernel->instructions) {
    if (one.kind != Instruction::Kind::load && !one.writes()) continue;
    accessed[step.arguments[one.argument].buffer] += kernel->rows * kernel->columns;
  }
  int64_t bytes = 0;
  for (const auto& [id, elements] : accessed) {
    bytes += std::min(elements, routine.buffers[id].elements) * size_of(routine.buffers[id].dtype);
  }
  return bytes;
}

}  // namespace

std::vector<StepTime> untimed_steps(const Routine& routine) {
  std::vector<StepTime> times;
  for (const Step& step : routine.steps) {
    times.push_back({step.description(), std::numeric_limits<double>::max(), step.lines});
    if (step.as<Control>() != nullptr) continue;
    times.back().bytes = static_cast<double>(least_bytes(routine, step));
    add_arithmetic(step, times.back());
  }
  return times;
}

}  // namespace plait::internal
