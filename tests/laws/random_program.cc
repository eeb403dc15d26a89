// Seeded chains of ops with shared intermediates, to put the fuser in situations nobody planned.
//
// Every op is continuous and keeps its values near 1, so that the tolerances of one op hold for the
// chain. No choice depends on an element type, so autocast sees the same program.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "plait/tests/laws/sample.h"
#include "plait/trace/ops.h"

namespace plait::test {
namespace {

constexpr int kSteps = 10;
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
  Generator(uint64_t seed, Tensors inputs) : random_(seed), values_(std::move(inputs)) {}

  Tensors generate() {
    Tensor latest = values_[0];
    for (int step = 0; step < kSteps; ++step) {
      latest = next_after(one_in(5) ? earlier() : latest);
      if (latest.rank() == 0) latest = latest * earlier();
      if (count_of(latest.shape()) > kMostElements) latest = mean(latest, longest_axis(latest));
      values_.push_back(latest);
    }
    return {latest, values_[values_.size() - 2 - random_.below(kSteps / 2)]};
  }

 private:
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
    const int64_t choice = random_.below(16);
    if (choice < 5) return view(x);
    if (choice < 7) return unary(x);
    if (choice < 10) return binary(x);
    if (choice < 13) return reduction(x);
    return choice < 15 ? product(x) : windowed(x);
  }

  Tensor view(const Tensor& x) {
    const int64_t axis = axis_of(x);
    const int64_t size = x.size(axis);
    switch (random_.below(8)) {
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
      default:
        return move_axis(x, axis, axis + 1 == x.rank() ? 0 : -1);
    }
  }

  Tensor unary(const Tensor& x) {
    switch (random_.below(5)) {
      case 0:
        return tanh(x);
      case 1:
        return relu(x + 0.3);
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
        return maximum(x, other);
      case 2:
        return x / (square(other) + 1);
      default:
        return x - 0.5 * other;
    }
  }

  Tensor reduction(const Tensor& x) {
    const int64_t axis = axis_of(x);
    switch (random_.below(6)) {
      case 0:
        return sum(x, axis, one_in(2)) / std::sqrt(x.size(axis));
      case 1:
        return amax(x, axis, one_in(2));
      case 2:
        return x - 0.5 * mean(x, axis, true);
      case 3:
        return x * rsqrt(mean(square(x), axis, true) + 1);
      case 4:
        return softmax(x, axis);
      default:
        return x.rank() > 2 ? mean(x, {0, 2}, true) : x * amin(x, axis, true);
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
    if (one_in(3)) return max_pool2d(image, 2, {.stride = stride, .padding = 1});
    const Tensor weight = fitted(earlier(), {3, image.size(1), 2, 2});
    return tanh(conv2d(image, weight, {.stride = stride, .padding = 1}) / 4);
  }

  Random random_;
  Tensors values_;
};

}  // namespace

Sample random_program(uint64_t seed) {
  const Shape shapes[] = {{2, 3, 4, 4}, {4, 33}, {3, 5, 8}, {40, 6}};
  const Shape& shape = shapes[seed % std::size(shapes)];
  return {"random_" + std::to_string(seed),
          {{shape}, {{shape.back(), 3}}},
          [seed](const Tensors& x) { return Generator(seed, x).generate(); }};
}

}  // namespace plait::test
