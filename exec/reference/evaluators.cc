// Which function evaluates which op.
#include "plait/exec/reference/evaluation.h"

namespace plait::internal {

Evaluator evaluator_of(Op op) {
  switch (op) {
    case Op::fold:
    case Op::convolution:
    case Op::convolution_backward_input:
    case Op::convolution_backward_weight:
    case Op::conv_transpose:
    case Op::max_pool:
    case Op::avg_pool:
      return evaluate_window;
    case Op::mean:
    case Op::norm2:
    case Op::softmax:
    case Op::log_softmax:
    case Op::group_norm:
    case Op::layer_norm:
    case Op::instance_norm:
    case Op::batch_norm:
    case Op::cross_entropy:
      return evaluate_statistic;
    case Op::prod:
    case Op::cumsum:
    case Op::cumprod:
    case Op::argsort:
    case Op::upsample_nearest:
    case Op::upsample_linear:
    case Op::adaptive_avg_pool:
      return evaluate_lines;
    case Op::fft:
      return evaluate_fft;
    case Op::random_bits:
      return evaluate_random_bits;
    default:
      if (info(op).family == Family::composite) return nullptr;
      return info(op).family == Family::view ? evaluate_view : evaluate_basic;
  }
}

}  // namespace plait::internal
