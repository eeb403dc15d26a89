#include "plait/exec/cuda/library_calls.h"

#include <numeric>
#include <string>
#include <thread>

#include "plait/exec/cuda/fallback_log.h"
#include "plait/exec/cuda/libraries/cublas/gemm.h"
#include "plait/exec/cuda/libraries/device_scope.h"
#include "plait/exec/cuda/libraries/platform.h"
#include "plait/graph/core/fail.h"

namespace plait::internal::cuda {
namespace {

int64_t alignment_of(const Routine& routine, const Argument& argument) {
  const DType dtype = routine.buffers[argument.buffer].dtype;
  return std::gcd(kBufferAlignment, argument.offset * size_of(dtype));
}

AttentionTensors attention_tensors(const Attention& call, std::span<void*> arguments) {
  AttentionTensors tensors = {.query = arguments[0],
                              .key = arguments[1],
                              .value = arguments[2],
                              .output = arguments[3],
                              .log_sum_exp = arguments[4],
                              .bias = call.bias.empty() ? nullptr : arguments.back()};
  if (call.backward) {
    tensors.query_gradient = arguments[5];
    tensors.key_gradient = arguments[6];
    tensors.value_gradient = arguments[7];
    tensors.output_gradient = arguments[8];
  }
  return tensors;
}

}  // namespace

// cuDNN compiles a kernel for each attention, which takes about a second.
CallPreparer::CallPreparer(const Plan& plan, const PlanOptions& options,
                           std::unique_ptr<Cudnn>& cudnn)
    : options_(options), cudnn_(cudnn) {
  const int device = current_device();
  for_each_step(plan, [&](const Routine&, const Step& step) {
    const auto* call = step.as<Attention>();
    if (call == nullptr || attentions_.contains(*call)) return;
    const bool has_room = attentions_.size() < std::thread::hardware_concurrency();
    attentions_[*call] = std::async(has_room ? std::launch::async : std::launch::deferred,
                                    [device, call, &library = this->cudnn()] {
                                      const DeviceScope scope(device);
                                      return AttentionPlan::make(library, *call);
                                    });
  });
}

Cudnn& CallPreparer::cudnn() {
  if (cudnn_ == nullptr) cudnn_ = std::make_unique<Cudnn>();
  return *cudnn_;
}

std::optional<PreparedCall> CallPreparer::prepare(const Routine& routine, const Step& step) {
  return std::visit([&](const auto& call) { return this->prepare(call, routine, step); },
                    std::get<LibraryCall>(step.work));
}

std::optional<PreparedCall> CallPreparer::prepare(const Gemm& call, const Routine& routine,
                                                  const Step& step) const {
  try {
    const GemmPlan plan(call, {.allow_tf32 = options_.allow_tf32,
                               .deterministic = options_.deterministic,
                               .lhs_alignment = alignment_of(routine, step.arguments[0]),
                               .rhs_alignment = alignment_of(routine, step.arguments[1]),
                               .result_alignment = alignment_of(routine, step.arguments[2])});
    return PreparedCall{
        plan.workspace_bytes(), [plan](std::span<void*> at, void* workspace, cudaStream_t stream) {
          plan.run(at[0], at[1], at[2], workspace, stream, at.size() > 3 ? at[3] : nullptr);
        }};
  } catch (const Error& error) {
    if (error.code() != absl::StatusCode::kUnimplemented) throw;
    log_fallback((call.adds_bias ? "a bias is added separately: " : "a product is generated: ") +
                 std::string(error.what()));
    return std::nullopt;
  }
}

std::optional<PreparedCall> CallPreparer::prepare(const Convolution& call, const Routine&,
                                                  const Step&) {
  const auto [entry, is_new] = convolutions_.try_emplace(call);
  std::optional<ConvolutionPlan>& made = entry->second;
  if (is_new) {
    made = ConvolutionPlan::make(
        cudnn(), call,
        {.allow_tf32 = options_.allow_tf32, .deterministic = options_.deterministic});
  }
  if (!made) {
    log_fallback("a convolution is unfolded: cuDNN has no exact engine for " +
                 bracketed(call.input) + " * " + bracketed(call.weight));
    return std::nullopt;
  }
  return PreparedCall{made->workspace_bytes(),
                      [plan = *made, &library = cudnn()](std::span<void*> at, void* workspace,
                                                         cudaStream_t stream) {
                        plan.run(library, at[0], at[1], at[2], workspace, stream);
                      }};
}

std::optional<PreparedCall> CallPreparer::prepare(const Attention& call, const Routine&,
                                                  const Step&) {
  const std::optional<AttentionPlan>& made = attentions_.at(call).get();
  if (!made) {
    log_fallback("attention is decomposed: " + AttentionPlan::refusal(cudnn(), call));
    return std::nullopt;
  }
  return PreparedCall{made->workspace_bytes(),
                      [plan = *made, call, &library = cudnn()](std::span<void*> at, void* workspace,
                                                               cudaStream_t stream) {
                        plan.run(library, attention_tensors(call, at), workspace, stream);
                      }};
}

}  // namespace plait::internal::cuda
