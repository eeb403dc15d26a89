// Views, reductions and indexing.
#include "plait/tests/laws/sample.h"
#include "plait/trace/ops.h"
#include "plait/trace/trace.h"

namespace plait::test {
namespace {

using internal::Ints;
using internal::Op;

// These three ops have no public function, since only decompositions and the planner make them.
Tensors unfold_and_fold(const Tensors& x) {
  const internal::Call call("unfold", TensorArg(x[0]));
  const internal::Attributes steps = {{"dilation", Ints{1, 2}}, {"stride", Ints{2, 1}}};
  const Tensor patches = internal::record(Op::unfold, {x[0]}, steps.with("window", Ints{3, 2}));
  return {patches, internal::record(Op::fold, {sin(patches)}, steps.with("size", Ints{6, 4}))};
}

Tensors check_indices(const Tensors& x) {
  const internal::Call call("check_index", TensorArg(x[0]));
  return {internal::record(Op::check_index, {x[0]}, {{"size", int64_t{5}}})};
}

Function reduce_over(const Ints& axes, bool keep_axes = false) {
  return PLAIT_RESULTS(sum(x[0], axes, keep_axes), mean(x[0], axes, keep_axes),
                       amax(x[0], axes, keep_axes), amin(x[0], axes, keep_axes),
                       norm2(x[0], axes, keep_axes));
}

}  // namespace

Samples shape_samples() {
  const Input block = {{2, 3, 4}};
  return {
      {"reshape", {block}, PLAIT_RESULTS(reshape(x[0], {4, 6}), unsqueeze(x[0], 1), x[0])},
      {"transpose",
       {block},
       PLAIT_RESULTS(transpose(x[0], {2, 0, 1}), reshape(swap_axes(x[0], 0, 1), {4, 6}))},
      {"broadcast", {{{3, 1}}}, PLAIT_RESULTS(broadcast_to(x[0], {2, 3, 4}))},
      {"slice",
       {{{3, 7}}},
       PLAIT_RESULTS(slice(x[0], 1, 1, 7, 2), select(x[0], 0, 2), slice(x[0], 1, 3, 3))},
      {"pad",
       {{{2, 3}}},
       PLAIT_RESULTS(pad(x[0], {{1, 0}, {2, 1}}), exp(pad(sin(x[0]), {{0, 2}, {0, 0}}, 0.5)))},
      {"flip", {block}, PLAIT_RESULTS(flip(x[0], {0, 2}), x[0] * flip(x[0], 1))},
      {"concat",
       {{{2, 3}}, {{2, 1}}, {{2, 0}}},
       PLAIT_RESULTS(concat({x[0], x[2], exp(x[1]), x[0]}, 1), stack({x[1], -x[1]}))},
      {"integer_views",
       {indices({2, 3}, 256, u8), bools({3, 2})},
       PLAIT_RESULTS(pad(flip(x[0], 1), {{1, 0}, {0, 1}}, 7),
                     concat({swap_axes(x[1], 0, 1), x[0] > 99}))},
      {"empty_views",
       {{{0, 3}}},
       PLAIT_RESULTS(swap_axes(x[0], 0, 1), pad(x[0], {{1, 1}, {0, 0}}, 2), flip(x[0], 0))},
      {"unfold_and_fold", {{{2, 6, 4}}}, unfold_and_fold},
      {"reduce_last_axis", {block}, reduce_over({2})},
      {"reduce_outer_axes", {block}, reduce_over({0, 2}, true)},
      {"reduce_all_axes", {{{3, 4}}}, reduce_over({0, 1})},
      {"reduce_unit_axis", {{{3, 1}}}, reduce_over({1})},
      {"reduce_no_axes", {{{3}}}, reduce_over({})},
      {"reduce_empty",
       {{{0, 3}}},
       PLAIT_RESULTS(sum(x[0], 0), sum(x[0], 1), amax(x[0], 1), norm2(x[0], 0))},
      {"reduce_integers",
       {{{3, 4}, -2e9, 2e9, i32}, bools({3, 2})},
       PLAIT_RESULTS(sum(x[0], 1), amax(x[0], 0), amin(x[0]), sum(x[1]), any(x[1], 1), all(x[1], 1),
                     amax(x[1], 0))},
      {"dependent_reductions",
       {{{3, 5}}},
       PLAIT_RESULTS(mean(square(x[0] - mean(x[0], 1, true)), 1), x[0] / norm2(x[0], 0))},
      {"check_index", {indices({2, 3}, 5, i32)}, check_indices},
      {"gather", {{{2, 5}}, indices({2, 7}, 5)}, PLAIT_RESULTS(gather(x[0], 1, x[1]))},
      {"gather_broadcasting",
       {{{4, 1, 3}}, indices({5, 2, 1}, 4, i32)},
       PLAIT_RESULTS(gather(exp(x[0]), 0, x[1]))},
      {"gather_nothing", {{{2, 5}}, indices({2, 0}, 5)}, PLAIT_RESULTS(gather(x[0], 1, x[1]))},
      {"embedding", {indices({2, 3}, 5, u8), {{5, 4}}}, PLAIT_RESULTS(take(x[1], 0, x[0]))},
      {"scatter_add",
       {{{2, 3}}, indices({2, 5}, 3), {{2, 5}}},
       PLAIT_RESULTS(scatter_add(x[0], 1, x[1], x[2]))},
      {"scatter_add_broadcasting",
       {{{3, 4}}, indices({5, 1}, 3, u32), {{4}}},
       PLAIT_RESULTS(tanh(scatter_add(x[0], 0, x[1], x[2])), x[0] + 1)},
      {"index_integers",
       {{{4}, -9, 9, i32}, indices({6}, 4)},
       PLAIT_RESULTS(scatter_add(x[0], 0, x[1], gather(x[0], 0, x[1])))},
  };
}

}  // namespace plait::test
