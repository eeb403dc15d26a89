// Public functions that are made of other ops, and so are not in the op table.
#include "plait/rewrite/per_sample/clipped_grad.h"
#include "plait/rewrite/sharding/data_parallel.h"
#include "plait/rewrite/training/optimizers.h"
#include "plait/tests/laws/sample.h"
#include "plait/trace/ops.h"
#include "plait/trace/trace.h"

namespace plait::test {
namespace {

Tensors clipped_gradient(const Tensors& x) {
  const auto loss = [](const Tensor& w, const Tensor& row) { return sum(sin(w * row)); };
  const auto [total, losses, norms] = clipped_grad(loss, {.max_norm = 0.9})(x[0], x[1]);
  return {total, losses, norms};
}

// `dropout` draws its own mask, which no other system can reproduce.
Tensors dropout_with_mask(const Tensors& x) {
  const internal::Call call("dropout", TensorArg(x[0]));
  return {internal::record(internal::Op::dropout, {x[0], x[1]}, {{"rate", 0.25}})};
}

// The parameter after a step with each row of x[1] as its gradient.
template <class Optimizer>
Function two_steps_of(const Optimizer& optimizer) {
  return [optimizer](const Tensors& x) -> Tensors {
    const Tensor rate = full({}, 0.125, x[0].dtype());
    const auto [parameter, state] =
        optimizer.update(x[0], select(x[1], 0, 0), optimizer.initial_state(x[0]), rate);
    return {optimizer.update(parameter, select(x[1], 0, 1), state, rate).first};
  };
}

// x[0] is sharded, x[1] is read whole, and x[2] by this rank's part.
Tensors on_one_rank(const Tensors& x) {
  const auto total = [](const Tensor& a, const Tensor& w, const Tensor& mask) {
    return sum(tanh(a * w) * mask, 0);
  };
  return {data_parallel(total, {.ranks = 1, .in_axes = {0, none, none}})(x[0], x[1], x[2])};
}

}  // namespace

Samples function_samples() {
  return {
      {"einsum",
       {{{2, 3, 4}}, {{4, 3}}},
       PLAIT_RESULTS(einsum("bij,jk,lk->lib", {x[0], x[1], x[1]}), einsum("...ij,ji", x))},
      {"einsum_diagonals", {{{3, 2, 3}}}, PLAIT_RESULTS(einsum("iji->ji", x), einsum("iji", x))},
      {"embedding_with_padding",
       {indices({2, 4}, 3), {{3, 2}}},
       PLAIT_RESULTS(embedding(x[1], x[0], {.padding_id = -2}), one_hot(x[0], 3, x[1].dtype())),
       /*has_exact_gradient=*/false},
      {"arg_extrema",
       {{{2, 3, 4}}, indices({2, 5}, 2)},
       PLAIT_RESULTS(argmax(x[0], 1), argmin(x[0]), argmax(x[1], 1, true), argmin(x[1], 1))},
      {"triangles", {{{2, 3, 4}}}, PLAIT_RESULTS(tril(x[0]), triu(x[0], 2), tril(x[0], -1))},
      {"axis_helpers",
       {{{2, 1, 3, 2}}},
       PLAIT_RESULTS(squeeze(x[0]), flatten(x[0], 1, 2), move_axis(x[0], 0, 2),
                     ones_like(x[0]) - zeros_like(x[0]))},
      {"checked", {{{2, 3}}, {{4}}}, PLAIT_RESULTS(sin(checked(x[0], x[1] < 1e4, "too large")))},
      {"tap", {{{2, 3}}}, PLAIT_RESULTS(sin(tap(x[0] * 2, "twice")))},
      {"clipped_grad", {{{3}}, {{4, 3}}}, clipped_gradient},
      {"dropout_with_mask", {{{2, 4}}, bools({2, 4})}, dropout_with_mask},
      {"sgd",
       {{{3}}, {{2, 3}}},
       two_steps_of(Sgd{.momentum = 0.9, .nesterov = true, .weight_decay = 0.1})},
      {"adamw", {{{3}}, positive({2, 3})}, two_steps_of(AdamW{.weight_decay = 0.1})},
      // One rank needs no communicator. tests/parallel has the laws for several.
      {"collectives",
       {{{2, 3}}, {{2, 3}}},
       PLAIT_RESULTS(all_reduce(sin(x[0]), 1), all_gather(x[0] * x[1], 1, 1),
                     reduce_scatter(cos(x[1]), 1))},
      {"data_parallel", {{{2, 3}}, {{3}}, {{2, 3}}}, on_one_rank},
  };
}

}  // namespace plait::test
