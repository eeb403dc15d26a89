#include "plait/tests/plan/random_cases.h"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "plait/tests/support/status.h"

namespace plait::test {
namespace {

using Ints = std::vector<int64_t>;
using Tensors = std::vector<Tensor>;

// A tensor with one example at each position of `axis`.
struct Batch {
  Tensor x;
  int64_t axis = 0;

  int64_t size() const { return x.size(axis); }
  Tensor along(int64_t where, const Tensor& vector) const {
    Shape shape(x.rank(), 1);
    shape[where] = x.size(where);
    return reshape(cast(vector, x.dtype()), shape);
  }
  Ints other_axes() const {
    Ints axes(x.rank());
    std::iota(axes.begin(), axes.end(), 0);
    axes.erase(axes.begin() + axis);
    return axes;
  }
};

Tensor weighted(Dice& dice, const Batch& batch, int64_t axis, const Tensor& weights) {
  Tensor w = batch.along(axis, weights);
  if (dice.one_in(4)) w = broadcast_to(w, batch.x.shape());
  return dice.one_in(3) ? batch.x / w : dice.one_in(2) ? batch.x * w : w * batch.x;
}

// Keeps the shape. Some of these must stop a match.
Tensor scaled(Dice& dice, const Batch& batch) {
  const int64_t axis = dice.one_in(5) ? dice.below(batch.x.rank()) : batch.axis;
  if (dice.one_in(3)) return dice.one_in(2) ? batch.x * 0.75 : batch.x / 1.5;
  return weighted(dice, batch, axis, dice.input({f32, {batch.x.size(axis)}}, 0.5, 1.5));
}

Batch disguised(Dice& dice, Batch batch) {
  for (int64_t left = dice.below(3); left > 0; --left) {
    auto& [x, axis] = batch;
    const int64_t choice = dice.below(12);
    if (choice < 3) {
      const Ints order = dice.permutation(x.rank());
      batch = {transpose(x, order), std::ranges::find(order, axis) - order.begin()};
    } else if (choice < 5) {
      batch = {reshape(move_axis(x, axis, 0), {batch.size(), -1}), 0};
    } else if (choice == 5) {
      const int64_t where = dice.below(x.rank() + 1);
      batch = {unsqueeze(x, where), axis + (where <= axis ? 1 : 0)};
    } else if (choice == 6) {
      batch = {reshape(x, {-1, batch.size()}), 1};  // may mix the examples
    } else if (choice == 7) {
      x = cast(x, dice.pick({f32, f32, f64, bf16}));
    } else {
      x = scaled(dice, batch);
    }
  }
  return batch;
}

Tensor squares_of(Dice& dice, const Batch& batch) {
  const Tensor& x = batch.x;
  if (dice.one_in(4)) return square(norm2(x, batch.other_axes()));
  const Batch squares = {dice.one_in(2)   ? x * x
                         : dice.one_in(2) ? square(x)
                                          : pow(x, 2),
                         batch.axis};
  const Batch last = dice.one_in(4) ? disguised(dice, squares) : squares;
  return sum(last.x, last.other_axes());
}

Tensor total_of(Dice& dice, const Batch& batch, const Tensor& weights) {
  if (dice.one_in(5)) {
    return matmul(move_axis(batch.x, batch.axis, -1), cast(weights, batch.x.dtype()));
  }
  const Batch last = disguised(dice, {weighted(dice, batch, batch.axis, weights), batch.axis});
  if (dice.one_in(4)) return mean(last.x, last.axis);
  return sum(last.x, dice.one_in(12) ? dice.below(last.x.rank()) : last.axis, dice.one_in(4));
}

Tensors sums_of(Dice& dice, const std::vector<Batch>& batches) {
  Tensor squares = ones({batches[0].size()});
  Tensors results;
  for (const Batch& batch : batches) {
    results.push_back(squares_of(dice, disguised(dice, batch)));
    squares += cast(results.back(), f32);
  }
  const Tensor weights = 1 + 1 / sqrt(squares);
  for (const Batch& batch : batches) {
    if (!dice.one_in(8)) results.push_back(total_of(dice, batch, weights));
    if (dice.one_in(8)) results.push_back(sum(batch.x, batch.axis));
    if (dice.one_in(16)) results.push_back(batch.x);
  }
  return results;
}

// `h` is [tokens, width]. `p` has two square weights, a table, a bias and a filter.
Tensor layer(Dice& dice, const Tensors& p, const Tensor& h, const Tensor& ids) {
  const Tensor& w = p[dice.below(2)];
  const int64_t width = h.size(1);
  switch (dice.below(9)) {
    case 0:
      return linear(h, w, p[3]);
    case 1:
      return matmul(h, w);
    case 2:
      return h + embedding(p[2], flip(ids, 0));
    case 3:
      return matmul(sin(linear(h, p[2])), p[2]);
    case 4:
      return h + take(dice.one_in(2) ? w : swap_axes(w, 0, 1), 0, ids);
    case 5:
      return swap_axes(
          conv1d(swap_axes(h, 0, 1), p[4], {.padding = 1, .groups = width / p[4].size(1)}), 0, 1);
    case 6:
      return concat({linear(h, slice(w, 0, 0, 8)), linear(sin(h), slice(w, 0, 8))}, 1);
    case 7:
      return h + matmul(w, select(h, 0, 0));
    default:
      return linear(h, reshape(swap_axes(reshape(w, {2, -1, width}), 0, 1), {width, width}));
  }
}

// [batch, groups, rows, columns]
Tensor term(Dice& dice, const Shape& shape, DType dtype) {
  const auto [b, g, r, c] = std::tuple(shape[0], shape[1], shape[2], shape[3]);
  const int64_t t = dice.one_in(20) ? 0 : 1 + dice.below(3);
  const auto factor = [&](const Shape& own) { return dice.input({dtype, own}); };
  const int64_t choice = dice.below(8);
  if (choice < 3) {
    const auto axis = dice.pick<int64_t>({2, 2, 2, 2, 3, 3, 0});
    Shape updates = shape;
    updates[axis] = t;
    Shape ids = {dice.one_in(4) ? 1 : b, dice.one_in(4) ? g : 1, 1, dice.one_in(16) ? c : 1};
    ids[axis] = t;
    const auto limit = static_cast<double>(std::min<int64_t>(shape[axis], 4));
    const Tensor rows = dice.input({dice.pick({i64, i32}), ids}, 0, limit);
    return scatter_add(full(shape, dice.one_in(16) ? 1 : 0, dtype), axis, rows, factor(updates));
  }
  const Tensor left = factor({b, g, t, r});
  if (dice.one_in(16)) return einsum("bgtr,gtc->bgrc", {left, factor({g, t, c})});
  if (choice == 4) return einsum("tcgb,bgtr->bgrc", {factor({t, c, g, b}), left});
  if (choice == 5) return einsum("bgtr,btc->bgrc", {left, factor({b, t, c})});
  return einsum("bgtr,bgtc->bgrc", {left, factor({b, g, t, c})});
}

// Keeps the type, and values of about 1.
Tensor updated(Dice& dice, const Tensors& pool, int depth) {
  Tensor a = dice.one_in(2) ? pool.back() : pool[dice.below(std::ssize(pool))];
  const Tensor& b = pool[dice.below(std::ssize(pool))];
  const int64_t n = a.size(0);
  const auto product = [&] { return matmul(a, b / n); };
  const auto ids = [&] { return dice.input({i64, {n}}, 0, static_cast<double>(n)); };
  const auto inner = [&](const Tensor& x, const Tensor& y) {
    return updated(dice, {x, y, a}, depth + 1);
  };
  using Pair = std::pair<Tensor, Tensor>;
  switch (dice.below(depth < 2 ? 21 : 17)) {
    case 0:
      return swap_axes(a, 0, 1);
    case 1:
      return flip(a, dice.below(2)) * b;
    case 2:
      return product();
    case 3:
      return swap_axes(product(), 0, 1);
    case 4:
      return product() + (dice.one_in(2) ? select(b, dice.below(2), n - 1) : slice(b, 1, 0, 1));
    case 5:
      return softmax(a, dice.below(2)) + b / 2;
    case 6:
      return a - mean(b, dice.below(2), dice.one_in(2));
    case 7:
      return index_add(dice.one_in(2) ? a : product(), dice.below(2), ids(), b / 4);
    case 8:
      return a + index_add(zeros_like(a), 0, ids(), b / 4);
    case 9:
      return take(a, dice.below(2), ids());
    case 10: {
      const int64_t cut = dice.below(n + 1);
      const int64_t next = std::min(n, cut + dice.below(2));
      return pad(slice(a, 0, 0, cut), {{0, n - cut}, {0, 0}}) +
             pad(slice(b, 0, next), {{next, 0}, {0, 0}}, dice.one_in(4) ? 1 : 0);
    }
    case 11:
      return a;
    case 12:
      return constant(random_array(a.type(), 1));
    case 13:
      return grad([&](const Tensor& x) {
        return sum(checkpoint([&](const Tensor& y) { return sin(matmul(y, b / n)); })(x));
      })(a);
    case 14:
      return sin(a);
    case 15:
      return (a + b) / 2;
    case 16:
      return a * b;
    case 17:
      return cond(
          dice.input({f32, {}}) > 0, [&] { return inner(a, b); }, [&] { return inner(b, b); });
    case 18: {
      const auto step = [&](const Pair& c) {
        return std::pair(Pair(c.second, inner(c.first, c.second)), inner(c.first, b));
      };
      const auto [last, all] = scan(step, Pair(a, b), ScanOptions{.length = 1 + dice.below(3)});
      return dice.pick({last.first, last.second, select(all, 0, -1)});
    }
    case 19: {
      const auto step = [&](const Tensor& c, const Tensor& row) { return Pair(c * row, c); };
      return scan(step, select(a, 0, 0), b, {.reverse = dice.one_in(2)}).second;
    }
    default: {
      const Tensor rounds = dice.input({i32, {}}, 0, 4);
      return while_loop([&](const Pair& c) { return c.first < rounds; },
                        [&](const Pair& c) { return Pair(c.first + 1, inner(c.second, b)); },
                        Pair(zeros({}, i32), a))
          .second;
    }
  }
}

Tensors updates_of(Dice& dice, const TensorType& type) {
  Tensors pool = {dice.input(type), dice.input(type), dice.input(type)};
  for (int64_t left = 2 + dice.below(10); left > 0; --left) pool.push_back(updated(dice, pool, 0));
  Tensors results = {pool.back()};
  for (int64_t left = dice.below(5); left > 0; --left) {
    const Tensor& x = pool[dice.below(std::ssize(pool))];
    results.push_back(dice.one_in(2) ? x : pool[dice.below(3)] - x / 2);
  }
  return results;
}

}  // namespace

Ints Dice::permutation(int64_t size) {
  Ints order;
  for (int64_t i = 0; i < size; ++i) order.insert(order.begin() + below(i + 1), i);
  return order;
}

Tensor Dice::input(const TensorType& type, double low, double high) {
  const uint64_t seed = random_.bits();
  if (arguments_ != nullptr) return arguments_->at(next_++);
  arrays_.push_back(random_array(type, seed, low, high));
  return zeros(type.shape, type.dtype);
}

RandomCase::RandomCase(Recipe recipe, uint64_t seed) {
  Dice rehearsal(seed, nullptr);
  value_of(capture([&] { return recipe(rehearsal); }));
  inputs = rehearsal.arrays();
  const auto program = [&](const Tensors& arguments) {
    Dice dice(seed, &arguments);
    return recipe(dice);
  };
  graph = value_of(capture(program, inputs));
}

Tensors per_sample_model(Dice& dice) {
  const auto width = dice.pick<int64_t>({32, 48});
  const auto tokens = dice.pick<int64_t>({1, 2, 3});
  const auto size = dice.pick<int64_t>({1, 2, 2, 3, 3, 5});
  const DType dtype = dice.pick({f32, f32, f32, f64});
  const AutocastOptions precision = {.dtype = dice.pick({bf16, bf16, f16}),
                                     .enabled = dice.one_in(3)};
  Tensors params;
  for (const Shape& shape : {Shape{width, width},
                             {width, width},
                             {48, width},
                             {width},
                             {width, width / dice.pick({1, 2}), 3}}) {
    params.push_back(dice.input({dtype, shape}, -0.2, 0.2));
  }
  const auto loss = [&](const Tensors& p, const Tensor& ids) {
    Tensor h = 4 * embedding(p[2], ids);
    for (int64_t left = 1 + dice.below(3); left > 0; --left) h = tanh(layer(dice, p, h, ids));
    return sum(sin(h));
  };
  const auto per_sample = [&](const Tensors& p, const Tensor& ids) {
    const int axis = dice.pick({0, 0, 1});
    std::vector<Batch> batches;
    for (const Tensor& g : vmap(grad(autocast(loss, precision)),
                                {.in_axes = {none, 0}, .out_axes = {axis}})(p, ids)) {
      batches.push_back({g, axis});
    }
    return sums_of(dice, batches);
  };
  if (!dice.one_in(5)) return per_sample(params, dice.input({i64, {size, tokens}}, 0, 5));
  return vmap(per_sample, {.in_axes = {none, 0}})(params,
                                                  dice.input({i64, {2, size, tokens}}, 0, 5));
}

Tensors batched_terms(Dice& dice) {
  const int64_t size = dice.one_in(10) ? 32 : 2 + dice.below(2);
  const auto length = [&] { return dice.one_in(12) ? 1 : dice.pick<int64_t>({32, 32, 40}); };
  const Shape shape = {size, dice.one_in(5) ? 2 : 1, length(), length()};
  const DType dtype = dice.pick({f32, f32, f32, f64, bf16, f16});
  Tensors terms;
  for (int64_t left = 1 + dice.below(3); left > 0; --left) {
    Tensor x =
        cast(term(dice, shape, dice.one_in(8) ? dice.pick({bf16, bf16, f16}) : dtype), dtype);
    if (dice.one_in(8) && !terms.empty()) x = terms[0];
    if (dice.one_in(shape[2] == shape[3] ? 5 : 20)) x = reshape(swap_axes(x, 2, 3), shape);
    if (dice.one_in(8) && size == shape[2]) x = swap_axes(x, 0, 2);
    terms.push_back(dice.one_in(10) ? scaled(dice, {x}) : x);
  }
  return sums_of(dice, {{std::accumulate(terms.begin() + 1, terms.end(), terms[0])}});
}

Tensors matrix_updates(Dice& dice) {
  const auto n = dice.pick<int64_t>({1, 3, 8, 16, 72});
  return updates_of(dice, {dice.pick({f32, f32, f64, bf16}), {n, n}});
}

Tensors large_matrix_updates(Dice& dice) {
  constexpr int64_t kSize = 92;
  const TensorType type = {f64, {kSize, kSize}};
  const Tensors early = updates_of(dice, type);
  // Outputs that are written late, and have room for two.
  Tensors results;
  Tensor x = dice.input(type);
  for (const Tensor& next : early) x = cos(matmul(x, next / kSize));
  for (int64_t left = 1 + dice.below(3); left > 0; --left) {
    x = updated(dice, {early[0], x}, 0);
    results.push_back(dice.one_in(2) ? x : stack({x, sin(x)}));
  }
  return results;
}

Tensors packed_attention(Dice& dice) {
  const auto batch = dice.pick<int64_t>({1, 2, 3});
  const auto heads = dice.pick<int64_t>({1, 2, 3});
  const auto tokens = dice.pick<int64_t>({1, 3, 8});
  const auto width = dice.pick<int64_t>({8, 16});
  // The axes of the projection: part, batch, head, token and width, in this order in memory.
  Ints order = dice.permutation(dice.one_in(10) ? 5 : 4);
  order.resize(5, 4);
  const Shape logical = {3, batch, heads, tokens, width};
  Shape packed;
  Ints back(5);
  for (const int64_t axis : order) {
    back[axis] = std::ssize(packed);
    packed.push_back(logical[axis]);
  }
  AttentionOptions options = {.causal = dice.one_in(2)};
  if (dice.one_in(3)) {
    const Shape mask = {dice.pick<int64_t>({1, batch}), dice.pick<int64_t>({1, heads}), 1, tokens};
    options.mask = dice.input({bf16, mask});
  }
  const auto loss = [&](const Tensors& p) {
    const Tensor qkv = reshape(linear(p[0], p[1], p[2]), packed);
    const Ints parts = dice.one_in(2)   ? Ints{0, 1, 2}
                       : dice.one_in(4) ? Ints{0, 1, 1}
                                        : dice.permutation(3);
    const bool selects_first = dice.one_in(3);
    const auto part = [&](int64_t i) {
      if (!selects_first) return select(transpose(qkv, back), 0, parts[i]);
      return squeeze(transpose(slice(qkv, back[0], parts[i], parts[i] + 1), back), 0);
    };
    const int64_t key_heads = dice.one_in(8) ? 1 : heads;
    const Tensor mixed = attention(part(0), slice(part(1), 1, 0, key_heads),
                                   slice(part(2), 1, 0, key_heads), options);
    return sum(sin(cast(dice.one_in(2) ? flatten(swap_axes(mixed, 1, 2), 2) : mixed, f32)));
  };
  // So deep a product goes to cuBLASLt.
  const int64_t features = 3 * heads * width;
  const Tensors params = {dice.input({bf16, {batch * tokens, 264}}),
                          dice.input({bf16, {features, 264}}, -0.05, 0.05),
                          dice.input({bf16, {features}}, -0.5, 0.5)};
  return grad(loss)(params);
}

}  // namespace plait::test
