// What the laws' small and well-conditioned samples leave out: the sizes at which the back ends
// change their methods, hard matrices, and failures.
#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <string>

#include "plait/plait.h"
#include "plait/rewrite/padding/pad_graph.h"
#include "plait/tests/support/arrays.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"
#include "plait/tests/support/status.h"

namespace plait::test {
namespace {

using namespace linalg;  // NOLINT(google-build-using-namespace)
using Tensors = std::vector<Tensor>;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

Tensor turned(const Tensor& a) { return swap_axes(a, -1, -2); }

Tensor identity(Dim n, DType dtype) { return cast(unsqueeze(iota(n), 1) == iota(n), dtype); }

Tensor positive_definite(const Tensor& a) {
  return matmul(a, turned(a)) / a.dim(-1) + identity(a.dim(-2), a.dtype());
}

Tensor distance(const Tensor& a, const Tensor& b) { return amax(abs(a - b)); }

Tensor from_orthogonal(const Tensor& q) {
  return distance(matmul(turned(q), q), identity(q.size(-1), q.dtype()));
}

// How far the last axis is from rising.
Tensor disorder(const Tensor& values) { return distance(values, sort(values).values); }

Tensors svd_residuals(const Tensor& a) {
  Tensors residuals;
  for (const bool full : {false, true}) {
    const auto [u, values, vt] = svd(a, full);
    const int64_t k = values.size(-1);
    const Tensor product = matmul(slice(u, -1, 0, k) * unsqueeze(values, -2), slice(vt, -2, 0, k));
    residuals.insert(residuals.end(), {distance(product, a), from_orthogonal(u),
                                       from_orthogonal(turned(vt)), disorder(-values)});
  }
  return residuals;
}

Tensors qr_residuals(const Tensor& a) {
  Tensors residuals;
  for (const bool full : {false, true}) {
    const auto [q, r] = qr(a, full);
    residuals.insert(residuals.end(),
                     {distance(matmul(q, r), a), from_orthogonal(q), distance(r, triu(r))});
  }
  return residuals;
}

Tensors lu_residuals(const Tensor& a) {
  const LuFactors lu = lu_factor(a);
  const auto [p, l, u] = lu_unpack(lu.factors, lu.pivots);
  return {distance(matmul(p, matmul(l, u)), a), relu(amax(abs(l)) - 1)};
}

Tensors eigh_residuals(const Tensor& a) {
  const auto [values, v] = eigh(a);
  return {distance(matmul(v * unsqueeze(values, -2), turned(v)), a), from_orthogonal(v),
          disorder(values)};
}

class Linalg : public BackendTest {
 protected:
  // `fn` gives scalars that should be 0. The third run is the replay of a CUDA graph, if any is.
  template <class Fn>
  static void expect_zeros(const Fn& fn, const std::vector<Shape>& shapes, double units = 64) {
    for (size_t i = 0; i < shapes.size(); ++i) {
      const TensorType type{i % 2 == 0 ? f32 : f64, shapes[i]};
      SCOPED_TRACE(to_string(type));
      const auto stacked = [&](const Tensor& a) { return stack(fn(a)); };
      Program program = value_of(compile(value_of(capture(stacked, type)), {.device = device()}));
      const double side = std::sqrt(std::max(type.shape.back(), type.shape[type.rank() - 2]));
      for (uint64_t seed = 0; seed < (device() == cuda() ? 4U : 1U); ++seed) {
        const Array found = value_of(program.run({random_array(type, seed)}))[0];
        EXPECT_TRUE(is_within(value_of(to_device(found, cpu())), filled_array(found.type(), 0),
                              units * side * epsilon_of(type.dtype)))
            << "run " << seed;
      }
    }
  }

  template <class Fn>
  static absl::Status status_of(const Fn& fn, const Array& input) {
    Program program = value_of(compile(value_of(capture(fn, input)), {.device = device()}));
    const absl::StatusOr<Arrays> outputs = program.run({input});
    return outputs.ok() ? to_device((*outputs)[0], cpu()).status() : outputs.status();
  }
};

// They alternate between f32 and f64.
const std::vector<Shape> kSquares = {{70, 70}, {3, 33, 33}, {9, 5, 5}, {1, 1}};
const std::vector<Shape> kRectangles = {{45, 37}, {2, 35, 41}, {9, 3, 7}, {5, 6, 4}, {3, 17, 17}};

TEST_P(Linalg, CholeskyFactorsMultiplyBack) {
  expect_zeros(
      [](const Tensor& x) -> Tensors {
        const Tensor a = positive_definite(x);
        const Tensor l = cholesky(a);
        return {distance(matmul(l, turned(l)), a), distance(l, tril(l)),
                distance(matmul(a, cholesky_solve(l, x)), x)};
      },
      kSquares);
}

TEST_P(Linalg, TrianglesAreSolvedInEveryLayout) {
  expect_zeros(
      [](const Tensor& x) {
        // What a library call gives is in memory, so its transpose is read in place.
        const Tensor a = positive_definite(x) + matmul(x, x) / x.size(-1);
        const Tensor b = slice(x, -1, 0, 3);
        const Tensor one = identity(x.size(-1), x.dtype());
        Tensors residuals;
        for (int form = 0; form < 8; ++form) {
          const Tensor left = (form & 1) != 0 ? turned(a) : a;
          const Tensor right = (form & 2) != 0 ? turned(matmul(turned(b), a)) : matmul(a, b);
          const TriangleOptions how = {.lower = (form & 4) != 0, .unit_diagonal = form % 3 == 0};
          const Tensor part = how.lower ? tril(left) : triu(left);
          const Tensor read = how.unit_diagonal ? where(one == 1, 1, part) : part;
          residuals.push_back(distance(matmul(read, triangular_solve(left, right, how)), right));
        }
        return residuals;
      },
      {{70, 70}, {3, 33, 33}, {2, 65, 65}, {1, 1}});
}

TEST_P(Linalg, LuFactorsMultiplyBack) { expect_zeros(lu_residuals, kRectangles); }

// The CPU halves these, and its products have several tiles.
TEST_P(Linalg, LargeFactorsMultiplyBack) {
  if (device() == reference()) GTEST_SKIP() << "Its products are too slow.";
  expect_zeros(lu_residuals, {{517, 517}, {3, 65, 301}, {301, 64}});
  expect_zeros(
      [](const Tensor& x) -> Tensors {
        const Tensor a = positive_definite(x);
        const Tensor l = cholesky(a);
        const Tensor column = slice(x, -1, 0, 1);
        return {distance(matmul(l, turned(l)), a), distance(l, tril(l)),
                distance(matmul(a, cholesky_solve(l, x)), x),
                distance(matmul(a, solve(a, column)), column)};
      },
      {{531, 401}, {3, 97, 200}});
}

TEST_P(Linalg, InfoCountsFromTheStartOfALargeMatrix) {
  const auto infos = [](const Tensor& place) -> Tensors {
    const Tensor a = identity(150, f32) * cast(iota(150) != place, f32);
    const auto [factor, info] = cholesky_ex(a);
    return {info, inv_ex(a).info, all(is_nan(factor))};
  };
  for (const double place : {0, 79, 80, 149}) {
    const Arrays found = run(infos, make_array({i64, {}}, {place}));
    EXPECT_TRUE(is_identical(found[0], make_array({i32, {}}, {place + 1})));
    EXPECT_TRUE(is_identical(found[1], make_array({i32, {}}, {place + 1})));
    EXPECT_TRUE(is_identical(found[2], make_array({boolean, {}}, {1})));
  }
}

TEST_P(Linalg, InversesMultiplyToOne) {
  expect_zeros(
      [](const Tensor& x) -> Tensors {
        const Tensor a = flip(positive_definite(x), -2);
        return {distance(matmul(a, inv(a)), identity(x.size(-1), x.dtype()))};
      },
      kSquares);
}

TEST_P(Linalg, QrFactorsMultiplyBack) { expect_zeros(qr_residuals, kRectangles); }

TEST_P(Linalg, EigenvectorsMultiplyBack) {
  expect_zeros([](const Tensor& x) { return eigh_residuals(x + turned(x)); }, kSquares);
}

TEST_P(Linalg, SingularVectorsMultiplyBack) { expect_zeros(svd_residuals, kRectangles); }

TEST_P(Linalg, MatricesOfLowRankHaveWholeBases) {
  expect_zeros(
      [](const Tensor& x) {
        Tensors residuals;
        // Zeros, rank 1, and columns of very different sizes.
        const Tensor grades = pow(0.01, cast(iota(x.size(-1)) & 7, x.dtype()));
        const Tensor a = stack({x * 0, x * 0 + 1, x * grades});
        for (const Tensors& part : {svd_residuals(a), qr_residuals(a), lu_residuals(a),
                                    eigh_residuals(matmul(turned(a), a) / x.size(-2))}) {
          residuals.insert(residuals.end(), part.begin(), part.end());
        }
        return residuals;
      },
      {{6, 6}, {50, 50}, {24, 24}, {24, 24}});
}

TEST_P(Linalg, ElementsMayHaveSquaresOutOfRange) {
  expect_zeros(
      [](const Tensor& x) -> Tensors {
        const double large = x.dtype() == f32 ? 0x1p80 : 0x1p600;
        const Tensor a = positive_definite(x);
        Tensors residuals;
        for (const double scale : {large, 1 / large}) {
          const auto [q, r] = qr(a * scale);
          residuals.insert(residuals.end(),
                           {distance(matmul(q, r / scale), a), from_orthogonal(q),
                            distance(eigh(a * scale).values / scale, eigh(a).values),
                            distance(svd(a * scale).values / scale, svd(a).values)});
        }
        return residuals;
      },
      {{3, 6, 6}, {3, 6, 6}, {40, 40}});
}

TEST_P(Linalg, BackEndsGiveTheSameSignsAndValues) {
  const auto fn = [](const Tensor& x) -> Tensors {
    const Tensor a = positive_definite(x);
    return {qr(x).q,           qr(a).r, eigh(a).vectors,    svd(x).vt, eigh(2 * a).values,
            svd(2 * x).values, det(a),  lu_factor(x).pivots};
  };
  for (const Shape& shape : {Shape{3, 4, 6}, Shape{34, 40}}) {
    const Array x = random_array({f64, shape}, 1);
    EXPECT_TRUE(is_close(run(fn, x), run_on(reference(), fn, x), {.scale = 1000}));
  }
}

TEST_P(Linalg, ABatchMayBeLongerThanAGrid) {
  if (device() != cuda()) GTEST_SKIP() << "Only CUDA cuts a batch.";
  expect_zeros(
      [](const Tensor& x) -> Tensors {
        const Tensor a = positive_definite(x);
        return {distance(cholesky_solve(cholesky(a), x), solve(a, x)), qr_residuals(x)[0],
                eigh_residuals(a)[0], svd_residuals(x)[0]};
      },
      {{70001, 2, 2}});
}

TEST_P(Linalg, AFailureNamesItsLine) {
  const Array a = make_array({f32, {2, 2, 2}}, {2, 0, 0, 2, 1, 2, 2, 4});
  const std::string line = "linalg_test.cc:" + std::to_string(__LINE__ + 1);
  const auto factor = [](const Tensor& x) { return cholesky(x); };
  EXPECT_TRUE(fails_with(status_of(factor, a), {line, "not positive definite"}));
  EXPECT_TRUE(
      fails_with(status_of([](const Tensor& x) { return inv(x); }, a), {"inv", "singular"}));
  const auto loss = [](const Tensor& x) { return sum(solve(x, ones({2}))); };
  EXPECT_TRUE(fails_with(status_of(grad(loss), a), {"solve", "singular"}));
}

TEST_P(Linalg, InfoSaysWhichPivotFailed) {
  const auto infos = [](const Tensor& x) -> Tensors {
    return {cholesky_ex(x).info, inv_ex(x).info, cholesky_ex(select(x, 0, 1)).info,
            cholesky_ex(select(x, 0, 3)).info, cholesky_ex(x).result};
  };
  const Arrays found = run(
      infos, make_array({f32, {4, 2, 2}}, {4, kNan, 0, 4, 1, 2, 2, 4, 0, 1, 0, 1, 1, 0, 0, kNan}));
  EXPECT_TRUE(is_identical(found[0], make_array({i32, {4}}, {0, 2, 1, 2})));
  EXPECT_TRUE(is_identical(found[1], make_array({i32, {4}}, {0, 2, 1, 0})));
  EXPECT_TRUE(is_identical(found[2], make_array({i32, {}}, {2})));
  EXPECT_TRUE(is_identical(found[3], make_array({i32, {}}, {2})));
  std::vector<double> factors(16, kNan);
  std::ranges::copy(std::vector<double>{2, 0, 0, 2}, factors.begin());
  EXPECT_TRUE(is_identical(found[4], make_array({f32, {4, 2, 2}}, factors)));
}

TEST_P(Linalg, ASingularMatrixHasADeterminantAndItsGradient) {
  // Of rank 2, rank 2 without a pivot in its first column, and rank 1.
  const Array a = make_array({f64, {3, 3, 3}}, {1, 2, 3, 2, 4, 6, 1, 0, 1,  //
                                                0, 1, 0, 0, 0, 1, 0, 0, 0,  //
                                                1, 1, 1, 1, 1, 1, 1, 1, 1});
  const auto total = [](const Tensor& x) { return sum(det(x)); };
  const Arrays found = run(
      [&](const Tensor& x) -> Tensors {
        return {det(x), slogdet(x).sign, exp(slogdet(x).log_abs), det(select(x, 0, 1)),
                grad(total)(x)};
      },
      a);
  for (int i = 0; i < 4; ++i) EXPECT_TRUE(is_identical(found[i], filled_array(found[i].type(), 0)));
  EXPECT_TRUE(is_close(found[4], make_array(a.type(), {4, 4, -4, -2, -2, 2, 0, 0, 0,  //
                                                       0, 0, 0,  0,  0,  0, 1, 0, 0,  //
                                                       0, 0, 0,  0,  0,  0, 0, 0, 0})));
}

TEST_P(Linalg, EqualValuesHaveAGradient) {
  const auto loss = [](const Tensor& x) {
    return sum(square(eigh(x).values)) + sum(svd(x).values) + sum(pinv(x) * identity(2, f32));
  };
  EXPECT_TRUE(is_close(run(grad(loss), make_array({f32, {2, 2}}, {2, 0, 0, 2}))[0],
                       make_array({f32, {2, 2}}, {4.75, 0, 0, 4.75})));
}

TEST_P(Linalg, ANanStaysInItsMatrix) {
  const Arrays found =
      run([](const Tensor& x) -> Tensors { return {eigh(x).values, svd(x).values, svd(x).u}; },
          make_array({f32, {2, 2, 2}}, {1, 0, kNan, 1, 3, 0, 0, 2}));
  EXPECT_TRUE(is_close(found[0], make_array({f32, {2, 2}}, {kNan, kNan, 2, 3})));
  EXPECT_TRUE(is_close(found[1], make_array({f32, {2, 2}}, {kNan, kNan, 3, 2})));
  EXPECT_TRUE(
      is_close(found[2], make_array({f32, {2, 2, 2}}, {kNan, kNan, kNan, kNan, 1, 0, 0, 1})));
}

TEST_P(Linalg, AMatrixWithoutColumnsHasTheIdentityForABasis) {
  const Arrays found =
      run([](const Tensor& x) -> Tensors { return {qr(x, true).q, svd(x, true).u}; },
          make_array({f32, {2, 0}}, {}));
  for (const Array& basis : found)
    EXPECT_TRUE(is_identical(basis, make_array({f32, {2, 2}}, {1, 0, 0, 1})));
}

TEST_P(Linalg, TheExponentialOfALargeGeneratorIsARotation) {
  const auto fn = [](const Tensor& x) { return matrix_exp(x); };
  const double c = std::cos(100);
  const double s = std::sin(100);
  EXPECT_TRUE(is_close(run(fn, make_array({f64, {2, 2, 2}}, {0, -100, 100, 0, 0, 0, 0, 0}))[0],
                       make_array({f64, {2, 2, 2}}, {c, -s, s, c, 1, 0, 0, 1})));
  EXPECT_TRUE(
      fails_with(status_of(fn, make_array({f64, {1, 1}}, {-1e7})), {"matrix_exp", "1-norm"}));
}

TEST_P(Linalg, PaddingIsNeitherSingularNorRead) {
  const auto loss = [](const Tensor& x) {
    const Tensor a = positive_definite(x);
    return sum(cholesky_solve(cholesky(a), x)) + sum(solve(a, x)) + sum(slogdet(a).log_abs);
  };
  const Graph graph = value_of(capture(grad(loss), TensorType{f64, {Dim("b"), Dim("n"), 2}}));
  const Graph padded(internal::pad_graph(graph.data(), {{"b", 4}, {"n", 8}}));
  const Array x = random_array({f64, {3, 5, 2}}, 1);
  std::vector<double> values = values_of(x);
  values.resize(64, kNan);
  const Arrays inputs =
      internal::with_sizes({make_array({f64, {4, 8, 2}}, values)}, {{"b", 3}, {"n", 5}});
  values = values_of(run_graph(padded, inputs)[0]);
  values.resize(30);
  EXPECT_TRUE(is_close(make_array(x.type(), values), run_on(reference(), grad(loss), x)[0]));
}

PLAIT_INSTANTIATE_ON_BACKENDS(Linalg);

TEST(LinalgInput, BadOperandsAreNamed) {
  const auto status = [](const auto& fn, const TensorType& type) {
    return capture(fn, type).status();
  };
  const TensorType tall{f32, {3, 2}};
  EXPECT_TRUE(fails_with(status([](const Tensor& x) { return cholesky(x); }, tall),
                         {"cholesky", "square", "f32[3,2]"}));
  EXPECT_TRUE(
      fails_with(status([](const Tensor& x) { return det(x); }, {i32, {2, 2}}), {"floats"}));
  EXPECT_TRUE(fails_with(status([](const Tensor& x) { return solve(x, ones({3})); }, {f32, {2, 2}}),
                         {"solve", "rows differ"}));
  EXPECT_TRUE(fails_with(status(grad([](const Tensor& x) { return sum(qr(x, true).q); }), tall),
                         {"not unique"}));
}

}  // namespace
}  // namespace plait::test
