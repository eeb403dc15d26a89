// Samples of special functions, of ops on segments and grids, and of the narrow signed integers.
#include "plait/tests/laws/sample.h"
#include "plait/trace/ops.h"

namespace plait::test {
namespace {

Tensors narrow_arithmetic(const Tensors& x) {
  const Tensor divisor = x[1] | 1;
  return {x[0] + x[1],
          x[0] - x[1],
          x[0] * x[1],
          floor_divide(x[0], divisor),
          remainder(x[0], divisor),
          -x[0],
          abs(x[0]),
          square(x[0]),
          x[0] ^ x[1],
          x[0] < x[1],
          maximum(x[0], x[1]),
          amin(x[0], 1),
          sum(x[0], 1),
          sort(x[0]).values,
          cast(x[0], f64),
          x[0] * cast(x[1], u8)};
}

Tensors scatter_each_way(const Tensors& x) {
  const ScatterReduceOptions alone = {.include_self = false};
  return {scatter_reduce(x[0], 1, x[2], x[1], Combiner::mean, alone),
          scatter_reduce(x[0], 1, x[2], x[1], Combiner::prod),
          scatter_reduce(x[0], 1, x[2], x[1], Combiner::max),
          scatter_reduce(x[0], 1, x[2], x[1], Combiner::min, alone)};
}

Tensors bags(const Tensors& x) {
  const Tensor offsets = minimum(iota(3) * 3, x[2].dim(0));
  return {embedding_bag(x[0], x[2], offsets, {.padding_id = 1}),
          embedding_bag(x[0], x[2], offsets, {.combiner = Combiner::sum, .weights = x[1]}),
          embedding_bag(x[0], x[2], offsets, {.combiner = Combiner::max})};
}

Tensors alignments(const Tensors& x) {
  const Tensor durations = maximum(x[0].dim(0) - x[2], 0);
  const Tensor counts = minimum(minimum(x[2] + 1, x[1].dim(1)), durations);
  return {ctc_loss(log_softmax(x[0]), x[1], durations, counts)};
}

}  // namespace

Samples special_samples() {
  const Input radii = {{5}, 0.3, 6};
  return {
      {"gammas",
       {{{5}, 0.2, 20}, {{5}, -1.8, -1.2}},
       PLAIT_RESULTS(lgamma(x[0]), lgamma(x[1]), polygamma(x[0], 2))},
      {"igamma",
       {{{2, 1}, 0.5, 16}, {{3}, 0.5, 16}},
       PLAIT_RESULTS(igamma(x[0], x[1]), igamma(x[0], x[1], true))},
      {"zeta", {{{2, 1}, 2, 5}, positive({3})}, PLAIT_RESULTS(zeta(x[0], x[1]))},
      {"normal_tails",
       {{{5}, -2, 4}, {{5}, 0.05, 0.95}},
       PLAIT_RESULTS(erfcx(x[0]), log_ndtr(-x[0]), ndtri(x[1]), sinc(x[0]))},
      {"bessel_j", {radii}, PLAIT_RESULTS(bessel_j(x[0], 1))},
      {"bessel_y", {radii}, PLAIT_RESULTS(bessel_y(x[0]))},
      {"modified_bessel", {radii}, PLAIT_RESULTS(bessel_i(x[0], 1, true), bessel_k(x[0]))},
      {"running_extremes",
       {{{2, 5}}},
       PLAIT_RESULTS(cummax(x[0], 1).values, cummin(x[0], 0).indices, logcumsumexp(x[0], -1))},
      {"searchsorted",
       {positive({2, 5}), {{2, 3}, 0, 7}},
       PLAIT_RESULTS(searchsorted(cumsum(x[0], 1), x[1]),
                     searchsorted(iota(6), floor(x[1]), {.right = true}))},
      {"scatter_reduce", {{{2, 3}}, {{2, 5}}, indices({2, 5}, 3)}, scatter_each_way},
      {"embedding_bag", {{{4, 2}}, {{5}}, indices({5}, 4)}, bags},
      {"grid_sample",
       {{{1, 2, 3, 4}}, {{1, 5, 2}, -1.4, 1.4}},
       PLAIT_RESULTS(grid_sample(x[0], x[1]),
                     grid_sample(x[0], x[1], {Interpolation::nearest, Outside::reflection, true}))},
      {"ctc_loss", {{{6, 3, 4}}, {{3, 2}, 1, 4, i64}, indices({3}, 2)}, alignments},
      {"i16_arithmetic", {{{2, 5}, -32768, 32768, i16}, {{5}, -300, 300, i16}}, narrow_arithmetic},
      {"i8_arithmetic", {{{2, 5}, -128, 128, i8}, {{5}, -128, 128, i8}}, narrow_arithmetic},
      {"narrow_integers",
       {{{2, 3}, -128, 128, i8}, {{2, 5}, -99999, 99999, i32}, indices({2, 5}, 3, i8)},
       PLAIT_RESULTS(scatter_add(x[0], 1, x[2], cast(x[1], i8)),
                     scatter_add(cast(x[0], i16), 1, x[2], cast(x[1], i16)),
                     cast(cast(x[1], f32) / 512, i8), cast(cast(x[1], f32) / 2, i16),
                     matmul(x[0], transpose(x[0], {1, 0})))},
  };
}

}  // namespace plait::test
