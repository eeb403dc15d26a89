#include "plait/trace/ops/einsum.h"

#include "plait/tests/cases/checks.h"

namespace plait::test {
namespace {

struct Known {
  const char* equation;
  std::vector<Shape> shapes;
  Shape result_shape;
  std::vector<double> result;
};

// From numpy.einsum, on the operands that `operands_for` makes.
std::vector<Known> known_results() {
  return {
      {"bij,bjk->bik", {{2, 1, 3}, {2, 3, 2}}, {2, 1, 2}, {16, -3, 5, -10}},
      {"ij,jk", {{2, 3}, {3, 2}}, {2, 2}, {16, -3, -10, 3}},
      {"ba", {{2, 3}}, {3, 2}, {-2, 0, 1, 3, 4, -1}},
      {"aB", {{2, 3}}, {3, 2}, {-2, 0, 1, 3, 4, -1}},
      {"ii", {{3, 3}}, {}, {2}},
      {"iji->ji", {{2, 3, 2}}, {3, 2}, {-2, -2, 4, 4, 3, 3}},
      {"iii->i", {{2, 2, 2}}, {2}, {-2, -2}},
      {"ijij->j", {{2, 3, 2, 3}}, {3}, {-4, -4, -4}},
      {"ij->", {{2, 3}}, {}, {5}},
      {"i,j", {{2}, {3}}, {2, 3}, {2, -4, 4, -1, 2, -2}},
      {"ij,ij->ji", {{2, 3}, {2, 3}}, {3, 2}, {2, 0, 2, 12, -8, 0}},
      {",i", {{}, {3}}, {3}, {2, -4, 4}},
      {" i j , k -> i ", {{2, 3}, {4}}, {2}, {0, 0}},
      {"ijk,kj->i", {{2, 3, 4}, {4, 3}}, {2}, {23, 13}},
      {"ij,jk,kl->li", {{2, 3}, {3, 4}, {4, 2}}, {2, 2}, {42, -46, 29, 42}},
      {"i,i,i", {{3}, {3}, {3}}, {}, {14}},
      {"...j,...j", {{2, 1, 3}, {3, 3}}, {2, 3}, {-4, 2, 1, 8, 12, -5}},
      {"i...j->j...", {{2, 3, 2}}, {2, 3}, {0, 5, 3, -1, 4, 2}},
      {"ij,jk->ik", {{2, 1}, {3, 2}}, {2, 2}, {-2, -6, 1, 3}},
      {"ij,ij->ij", {{1, 3}, {2, 1}}, {2, 3}, {2, -1, -4, -4, 2, 8}},
      {"ii,ij->j", {{1, 1}, {3, 2}}, {2}, {-2, -6}},
      {"ij,jk", {{2, 0}, {0, 2}}, {2, 2}, {0, 0, 0, 0}},
      {"ii->i", {{0, 0}}, {0}, {}},
  };
}

// Small integers, so that every type computes exactly.
Arrays operands_for(const Known& known, DType dtype, const Shape& batch = {}) {
  Arrays operands;
  for (const Shape& shape : known.shapes) {
    const TensorType type = {dtype, internal::joined(batch, shape)};
    const int64_t size = internal::product(shape);
    std::vector<double> values(type.num_elements());
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      values[i] = static_cast<double>((i % size * 3 + std::ssize(operands)) % 7 - 2);
    }
    operands.push_back(make_array(type, values));
  }
  return operands;
}

Function function_for(const Known& known) {
  return [equation = known.equation](const Tensors& x) { return einsum(equation, x); };
}

class Einsum : public BackendTest {};

TEST_P(Einsum, MatchesNumPy) {
  for (const Known& known : known_results()) {
    for (const DType dtype : {f32, i32}) {
      EXPECT_TRUE(holds(run(function_for(known), operands_for(known, dtype))[0],
                        {dtype, known.result_shape}, known.result))
          << known.equation;
    }
  }
}

TEST_P(Einsum, UnderVmap) {
  for (const Known& known : known_results()) {
    std::vector<double> twice = known.result;
    twice.insert(twice.end(), known.result.begin(), known.result.end());
    EXPECT_TRUE(holds(run(vmap(function_for(known)), operands_for(known, f32, {2}))[0],
                      {f32, internal::joined({2}, known.result_shape)}, twice))
        << known.equation;
  }
}

// An einsum is linear in each operand, so <x, df/dx> = f for each of them.
TEST_P(Einsum, UnderGrad) {
  for (const Known& known : known_results()) {
    const Function loss = [&](const Tensors& x) {
      const Tensor y = einsum(known.equation, x);
      return sum(y * stop_gradient(y));
    };
    const Function inner_products = [&](const Tensors& x) {
      const auto inner = [](const Tensor& a, const Tensor& b) { return sum(a * b); };
      return stack(tree_map(inner, x, grad(loss)(x)));
    };
    double expected = 0;
    for (const double value : known.result) expected += value * value;
    EXPECT_TRUE(is_identical(run(inner_products, operands_for(known, f32))[0],
                             filled_array({f32, {std::ssize(known.shapes)}}, expected)))
        << known.equation;
  }
}

TEST_P(Einsum, AutocastLowersEveryProduct) {
  for (const Known& known : known_results()) {
    if (known.shapes.size() < 2) continue;
    Arrays operands = operands_for(known, f32);
    operands[0] = converted(operands[0], f16);
    EXPECT_TRUE(holds(run(autocast(function_for(known), f16), operands)[0],
                      {f16, known.result_shape}, known.result))
        << known.equation;
  }
}

PLAIT_INSTANTIATE_ON_BACKENDS(Einsum);

TEST(BadEinsum, NamesTheMistake) {
  const auto x = [] { return zeros({2, 3}); };
  EXPECT_REJECTED(einsum("ij,jk", {x()}), "einsum:", "2 operands", "holds 1");
  EXPECT_REJECTED(einsum("", {}), "einsum:", "holds 0");
  EXPECT_REJECTED(einsum("i", {x()}), "einsum:", "f32[2,3]", "\"i\"");
  EXPECT_REJECTED(einsum("ijk...", {x()}), "einsum:", "f32[2,3]", "\"ijk...\"");
  EXPECT_REJECTED(einsum("i1", {x()}), "einsum:", "\"i1\"", "only letters");
  EXPECT_REJECTED(einsum("...i...", {x()}), "einsum:", "one \"...\"");
  EXPECT_REJECTED(einsum("ij->i->j", {x()}), "einsum:", "only letters");
  EXPECT_REJECTED(einsum("ij->k", {x()}), "einsum:", "'k'", "no operand");
  EXPECT_REJECTED(einsum("ij->ii", {x()}), "einsum:", "'i' twice");
  EXPECT_REJECTED(einsum("...j->j", {x()}), "einsum:", "no \"...\"");
  EXPECT_REJECTED(einsum("ii", {x()}), "einsum:", "f32[2,3]", "diagonal");
  EXPECT_REJECTED(einsum("ij,jk", {x(), x()}), "einsum:", "'j' has size 3", "size 2");
  EXPECT_REJECTED(einsum("ij,j", {x(), zeros({3}, f16)}), "einsum:", "f32[2,3]", "f16[3]");
  EXPECT_REJECTED(einsum("ij,j", {x(), Tensor()}), "einsum:", "before anything was assigned");
}

}  // namespace
}  // namespace plait::test
