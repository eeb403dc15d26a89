// Seeded chains of ops with shared intermediates, to put the fuser in situations nobody planned.
//
// Every op is continuous and keeps its values near 1, so that the tolerances of one op hold for the
// chain. No choice depends on an element type, so autocast sees the same program.
#include "plait/tests/laws/random_program.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <numeric>
#include <utility>

#include "plait/rewrite/subgraphs/checkpoint.h"
#include "plait/trace/control_flow.h"
#include "plait/trace/ops.h"

namespace plait::test {
namespace {

constexpr int kStepsInABody = 2;
constexpr int kDeepestBody = 2;
constexpr int64_t kMostElements = 600;

int64_t count_of(const Shape& shape) { return TensorType{f32, shape}.num_elements(); }

// The elements of `x` in `shape`, cut short or repeated.
Tensor fitted(const Tensor& x, const Shape& shape) {
  const int64_t given = count_of(x.shape());
  const int64_t wanted = count_of(shape);
  if (given == wanted) return reshape(x, shape);
  const Tensor repeated = broadcast_to(reshape(x, {given}), {(wanted + given - 1) / given, given});
  return reshape(slice(flatten(repeated), 0, 0, wanted), shape);
}

class Generator {
 public:
  Generator(uint64_t seed, const ProgramOptions& options, Tensors inputs)
      : random_(seed), options_(options), values_(std::move(inputs)) {}

  Tensors generate() {
    const Tensor last = chain(values_[0], options_.steps);
    return {last, values_[values_.size() - 2 - random_.below((options_.steps + 1) / 2)]};
  }

 private:
  Tensor chain(Tensor latest, int steps) {
    for (int step = 0; step < steps; ++step) {
      latest = next_after(one_in(5) ? earlier() : latest);
      if (latest.rank() == 0) latest = latest * earlier();
      while (count_of(latest.shape()) > kMostElements) {
        latest = mean(latest, longest_axis(latest), /*keep_axes=*/latest.rank() == 1);
      }
      values_.push_back(latest);
    }
    return latest;
  }

  bool one_in(int64_t chances) { return random_.below(chances) == 0; }
  int64_t axis_of(const Tensor& x) { return random_.below(x.rank()); }
  Tensor earlier() { return values_[random_.below(std::ssize(values_))]; }

  static int64_t longest_axis(const Tensor& x) {
    return std::ranges::max_element(x.shape()) - x.shape().begin();
  }

  // An earlier value that broadcasts with `x`.
  Tensor partner_of(const Tensor& x) {
    for (int attempt = 0; attempt < 4; ++attempt) {
      Tensor other = earlier();
      if (other.shape() == x.shape()) return other;
    }
    Shape shape = x.shape();
    for (int64_t& size : shape) size = one_in(3) ? 1 : size;
    return fitted(earlier(), shape);
  }

  Tensor next_after(const Tensor& x) {
    const int64_t choice = random_.below(depth_ < kDeepestBody ? 20 : 18);
    if (choice < 5) return view(x);
    if (choice < 7) return unary(x);
    if (choice < 10) return binary(x);
    if (choice < 13) return reduction(x);
    if (choice < 15) return product(x);
    if (choice < 16) return windowed(x);
    return choice < 18 ? layer(x) : control_flow(x);
  }

  Tensor view(const Tensor& x) {
    const int64_t axis = axis_of(x);
    const int64_t size = x.size(axis);
    switch (random_.below(9)) {
      case 0:
        return flip(x, axis);
      case 1: {
        const int64_t start = random_.below((size + 1) / 2);
        return slice(x, axis, start, size, 1 + random_.below(2));
      }
      case 2: {
        std::vector<std::pair<int64_t, int64_t>> widths(x.rank());
        widths[axis] = {random_.below(3), random_.below(2)};
        return pad(x, widths, one_in(2) ? 0 : 0.25);
      }
      case 3:
        return concat({x, broadcast_to(partner_of(x), x.shape())}, axis);
      case 4: {
        const int64_t count = count_of(x.shape());
        const int64_t first = std::gcd(count, 2 + random_.below(11));
        const int64_t last = std::gcd(count / first, 2 + random_.below(11));
        return reshape(x, {first, -1, last});
      }
      case 5:
        return take(x, axis, remainder(iota(size + 1) * 2, size));
      case 6:
        return roll(x, 1 + random_.below(3), axis);
      default:
        return move_axis(x, axis, axis + 1 == x.rank() ? 0 : -1);
    }
  }

  Tensor unary(const Tensor& x) {
    switch (random_.below(5)) {
      case 0:
        return tanh(x);
      case 1:
        return options_.smooth ? gelu(x) : relu(x + 0.3);
      case 2:
        return exp(-square(x));
      case 3:
        return sin(x);
      default:
        return 0.7 - x;
    }
  }

  Tensor binary(const Tensor& x) {
    const Tensor other = partner_of(x);
    switch (random_.below(4)) {
      case 0:
        return x * other;
      case 1:
        return options_.smooth ? x * sigmoid(other) : maximum(x, other);
      case 2:
        return x / (square(other) + 1);
      default:
        return x - 0.5 * other;
    }
  }

  Tensor largest(const Tensor& x, int64_t axis, bool keep_axis) const {
    return options_.smooth ? tanh(logsumexp(x, axis, keep_axis) / 4) : amax(x, axis, keep_axis);
  }

  Tensor reduction(const Tensor& x) {
    const int64_t axis = axis_of(x);
    switch (random_.below(6)) {
      case 0:
        return sum(x, axis, one_in(2)) / std::sqrt(x.size(axis));
      case 1:
        return largest(x, axis, one_in(2));
      case 2:
        return x - 0.5 * mean(x, axis, true);
      case 3:
        return x * rsqrt(mean(square(x), axis, true) + 1);
      case 4:
        return softmax(x, axis);
      default:
        return x.rank() > 2 ? mean(x, {0, 2}, true) : x * largest(-x, axis, true);
    }
  }

  Tensor product(const Tensor& x) {
    const int64_t terms = x.size(-1);
    if (x.rank() > 1 && one_in(3)) return matmul(x, swap_axes(x, -1, -2)) / terms;
    const Shape shape = {terms, 1 + random_.below(8)};
    return tanh(matmul(x, fitted(earlier(), shape)) / std::sqrt(terms));
  }

  Tensor windowed(const Tensor& x) {
    const Tensor image = x.rank() == 4 ? x : fitted(x, {2, 2, 4, 3});
    const int64_t stride = 1 + random_.below(2);
    if (one_in(3)) {
      const PoolOptions window = {.stride = stride, .padding = 1};
      return options_.smooth ? avg_pool2d(image, 2, window) : max_pool2d(image, 2, window);
    }
    const Tensor weight = fitted(earlier(), {3, image.size(1), 2, 2});
    return tanh(conv2d(image, weight, {.stride = stride, .padding = 1}) / 4);
  }

  // A large epsilon keeps a norm from magnifying the rounding errors of nearly equal elements.
  Tensor layer(const Tensor& x) {
    const int64_t axis = axis_of(x);
    switch (random_.below(7)) {
      case 0:
        return layer_norm(x, fitted(earlier(), {x.size(-1)}), std::nullopt, 1);
      case 1:
        return rms_norm(x, std::nullopt, 1);
      case 2: {
        const Tensor statistic = fitted(earlier(), {3});
        const Tensor rows = fitted(x, {4, 3, 2});
        return batch_norm_train(rows, statistic, statistic, statistic, statistic, {.epsilon = 1})
            .output;
      }
      case 3:
        return cumsum(x, axis) / x.size(axis);
      case 4:
        if (options_.smooth) return silu(x);
        return top_k(x, 1 + random_.below(x.size(axis)), {.axis = axis}).values;
      case 5:
        return upsample_linear(x, {1 + random_.below(9)});
      default: {
        const Tensor keys = fitted(earlier(), {1, 4, 8});
        const Tensor values = fitted(earlier(), {1, 4, 8});
        return attention(fitted(x, {2, 3, 8}), keys, values, {.causal = one_in(2)});
      }
    }
  }

  // A short chain that keeps its argument's shape, and may capture earlier values.
  std::function<Tensor(const Tensor&)> body() {
    Generator inner(random_.bits(), options_, values_);
    inner.depth_ = depth_ + 1;
    return [inner](const Tensor& x) {
      return fitted(Generator(inner).chain(x, kStepsInABody), x.shape());
    };
  }

  // The sign of an input, which no rounding changes.
  Tensor flag() {
    return select(flatten(values_[0]), 0, random_.below(count_of(values_[0].shape()))) > 0;
  }

  Tensor control_flow(const Tensor& x) {
    const auto first = body();
    switch (random_.below(options_.with_while_loops ? 4 : 3)) {
      case 0:
        return checkpoint(first)(x);
      case 1: {
        const auto second = body();
        return cond(flag(), first, second, x);
      }
      case 2: {
        const auto step = [&](const Tensor& carry, const Tensor& row) {
          return std::pair(tanh(first(carry) + row), carry * row);
        };
        const Tensor start = fitted(earlier(), {2, 5});
        const auto [last, rows] = scan(step, start, fitted(x, {3, 2, 5}), {.reverse = one_in(2)});
        return rows - 0.5 * last;
      }
      default: {
        using Carry = std::pair<Tensor, Tensor>;  // the steps that are left, and the value
        const auto step = [&](const Carry& carry) {
          return Carry(carry.first - 1, tanh(first(carry.second)));
        };
        const auto goes_on = [](const Carry& carry) { return carry.first > 0; };
        const Tensor steps = cast(flag(), i32);
        return while_loop(goes_on, step, Carry(2 * steps + flag(), x)).second;
      }
    }
  }

  Random random_;
  ProgramOptions options_;
  Tensors values_;
  int depth_ = 0;
};

}  // namespace

Sample random_program(uint64_t seed, const ProgramOptions& options) {
  const Shape shapes[] = {{2, 3, 4, 4}, {4, 33}, {3, 5, 8}, {40, 6}};
  const Shape& shape = shapes[seed % std::size(shapes)];
  return {"random_program_" + std::to_string(seed),
          {{shape}, {{shape.back(), 3}}},
          [=](const Tensors& x) { return Generator(seed, options, x).generate(); }};
}

uint64_t seed_count(const char* variable, uint64_t usual) {
  const char* count = std::getenv(variable);
  return count == nullptr ? usual : std::stoull(count);
}

}  // namespace plait::test
