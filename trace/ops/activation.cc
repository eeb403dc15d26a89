#include "plait/trace/ops/activation.h"

#include <utility>

#include "plait/trace/trace.h"

namespace plait {
namespace {

using internal::Op;

Tensor activate(Op op, const TensorArg& x, internal::Attributes attributes = {}) {
  const internal::Call call(internal::info(op).name, x);
  return internal::record(op, {x}, std::move(attributes));
}

}  // namespace

Tensor gelu(const TensorArg& x) { return activate(Op::gelu, x); }
Tensor gelu_tanh(const TensorArg& x) { return activate(Op::gelu_tanh, x); }
Tensor silu(const TensorArg& x) { return activate(Op::silu, x); }
Tensor log_sigmoid(const TensorArg& x) { return activate(Op::log_sigmoid, x); }

Tensor softplus(const TensorArg& x, double beta) {
  return activate(Op::softplus, x, {{"beta", beta}});
}

Tensor elu(const TensorArg& x, double alpha) { return activate(Op::elu, x, {{"alpha", alpha}}); }

Tensor leaky_relu(const TensorArg& x, double slope) {
  return activate(Op::leaky_relu, x, {{"slope", slope}});
}

}  // namespace plait
