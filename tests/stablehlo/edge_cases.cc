#include <cmath>
#include <limits>
#include <stdexcept>

#include "plait/graph/core/buffer.h"
#include "plait/graph/core/element.h"
#include "plait/plait.h"
#include "plait/tests/laws/variants.h"
#include "plait/tests/stablehlo/cases.h"
#include "plait/tests/support/backends.h"
#include "plait/trace/trace.h"

namespace plait::test {
namespace {

using internal::Op;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

Trial trial(const std::string& name, const Arrays& inputs, const Function& fn) {
  return {name, value_of(capture(fn, inputs)), inputs};
}

// Wraps or saturates, as `cast` does.
template <class T>
Array cast_values(const TensorType& type, const std::vector<T>& values) {
  Array array = internal::allocate_host_array(type);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    internal::write_element(internal::data_of(array), type.dtype, i, values[i]);
  }
  return array;
}

template <class T>
Array list_of(DType dtype, const std::vector<T>& values) {
  return cast_values({dtype, {std::ssize(values)}}, values);
}

Array special_values(DType dtype) {
  if (is_float(dtype)) {
    return list_of<double>(dtype,
                           {0,    -0.0,  1, -1, 0.5, -0.5, 1.5,    2.5,       -2.5,       0.1,
                            1e-3, 0.999, 3, -7, 8,   1000, -60000, kInfinity, -kInfinity, kNan});
  }
  const int64_t lowest = internal::float_to_integer(-kInfinity, dtype);
  const int64_t highest = internal::float_to_integer(kInfinity, dtype);
  return list_of<int64_t>(dtype, {0, 1, -1, 2, -2, 3, 7, -7, lowest, lowest + 1, highest});
}

// The op on each value, or on each pair of values.
Trial on_special_values(const internal::OpInfo& op, DType dtype) {
  return trial(absl::StrCat(op.name, " in ", to_string(dtype)), {special_values(dtype)},
               [&](const Tensors& x) -> Tensors {
                 const internal::Call call(op.name, std::source_location::current());
                 if (op.operands == "d") return {internal::record(op.op, {x[0]})};
                 return {internal::record(op.op, {unsqueeze(x[0], 1), x[0]})};
               });
}

Tensors in_every_type(const Tensors& x) {
  Tensors results;
  for (const DType dtype : internal::kAllDTypes) results.push_back(cast(x[0], dtype));
  return results;
}

Case exact(const std::string& name, const Arrays& inputs, const Function& fn) {
  return {trial(name, inputs, fn), Accuracy::exact};
}

Tensors order_and_extremes(const Tensors& x) {
  return {argsort(x[0]), argsort(x[0], {.descending = true}), top_k(x[0], 3).indices,    amax(x[0]),
          amin(x[0]),    amax(slice(x[0], 0, 2, 3)),          amin(slice(x[0], 0, 3, 4))};
}

// Summed in its own type, each of these would stop at 256 or 2048.
Tensors long_sums(const Tensors& x) {
  const Tensor image = reshape(x[0], {1, 1, -1});
  return {
      sum(x[0]),
      dot(x[0], x[0]),
      matmul(broadcast_to(image, {2, 2, x[0].size(0)}), reshape(stack({x[0], x[0]}), {2, -1, 1})),
      conv1d(image, image),
      avg_pool1d(image, x[0].size(0)),
      select(cumsum(x[0], 0), 0, -1),
      scatter_add(zeros({1}, x[0].dtype()), 0, cast(x[0] - 1, i32), x[0])};
}

// XLA's CPU cannot multiply these in bf16 into f32. x[0] is [2, 8, 8].
Tensors transposed_products(const Tensors& x) {
  const Tensor across = swap_axes(slice(select(x[0], 0, 0), 1, 0, 3), 0, 1);
  const auto layer = [](const Tensor& a, const Tensor& w) { return linear(a, w, sum(w, 1)); };
  return {einsum("bki,bkj->bij", {x[0], slice(x[0], 2, 0, 2)}),
          einsum("ik,bkj->ibj", {across, x[0]}), vmap(layer, {.in_axes = {none, 0}})(across, x[0]),
          vmap(layer)(swap_axes(x[0], 1, 2), x[0]), layer(across, select(x[0], 0, 1))};
}

Tensors from_nothing(const Tensors& x) {
  const auto add_up = [](const Tensor& total, const Tensor& row) {
    return std::pair(total + row, total);
  };
  const Tensor across = swap_axes(x[0], 0, 1);
  return {sum(x[0], 0),
          matmul(across, x[0]),
          linear(across, across, x[1]),
          pad(x[0], {{1, 1}, {0, 0}}, 2),
          concat({x[0], unsqueeze(x[1], 0), x[0]}, 0),
          index_add(x[1], 0, zeros({0}, i64), sum(x[0], 1)),
          scan(add_up, x[1], x[0]).first,
          scan(add_up, zeros({0}), across).second,
          conv1d(reshape(x[0], {1, 0, 3}), zeros({2, 0, 2}))};
}

// Of a general matrix, a huge one, one of rank 1 and zeros. The last two have many bases.
Tensors factors_of_hard_matrices(const Tensors& x) {
  const Tensor scales = reshape(constant(make_array({f64, {4}}, {1, 1e200, 1, 1})), {4, 1, 1});
  const Tensor outer = slice(x[0], 1, 0, 1) * slice(x[0], 0, 0, 1);
  const Tensor a = stack({x[0], x[0], outer, zeros_like(outer)}) * scales;
  const auto gram = [](const Tensor& q) { return matmul(swap_axes(q, 1, 2), q); };
  const auto [u, singular_values, vt] = linalg::svd(a);
  const auto [eigenvalues, vectors] = linalg::eigh(a);
  const auto [q, r] = linalg::qr(a);
  const Tensor values = unsqueeze(singular_values, 1) / scales;
  const Tensor rising = unsqueeze(eigenvalues, 1) / scales;
  const linalg::LuFactors lu = linalg::lu_factor(x[0]);
  return {values,     gram(u),        matmul(u * values, vt),
          rising,     gram(vectors),  matmul(vectors * rising, swap_axes(vectors, 1, 2)),
          gram(q),    lu.pivots,      matmul(q, r / scales),
          lu.factors, select(r, 0, 0)};
}

// x[0] is a table of 3 rows, and x[1] holds 2 indices.
std::vector<std::pair<std::string, Function>> readers_of_indices() {
  const auto row = [](const Tensors& x, const Tensor& index) { return sum(take(x[0], 0, index)); };
  const auto index_at = [](const Tensors& x, const Tensor& i) {
    return take(x[1], 0, minimum(i, 1));
  };
  return {
      {"take", PLAIT_RESULTS(take(x[0], 0, x[1]), x[1], x[1] > 0, cast(x[1], u32))},
      {"take of bools", PLAIT_RESULTS(take(x[0] > 0, 0, x[1]))},
      {"checked", PLAIT_RESULTS(checked(x[0], logical_and(x[1] >= 0, x[1] < 3), "out of range."))},
      {"index_add", PLAIT_RESULTS(index_add(x[0], 0, x[1], slice(x[0], 0, 1)))},
      {"cross_entropy", PLAIT_RESULTS(cross_entropy(slice(x[0], 0, 1), x[1]))},
      {"cond", PLAIT_RESULTS(cond(
                   sum(x[0]) < 100, [&] { return row(x, x[1]); }, [&] { return sum(x[0]); }))},
      {"scan",
       [=](const Tensors& x) -> Tensors {
         const auto step = [&](const Tensor& total, const Tensor& index) {
           return std::pair(total + row(x, index), total);
         };
         return {scan(step, zeros({}), x[1]).second};
       }},
      {"while_body",
       [=](const Tensors& x) -> Tensors {
         const auto step = [&](const Tensor& i) {
           return i + cast(row(x, index_at(x, i)) < 100, i64);
         };
         return {while_loop([](const Tensor& i) { return i < 2; }, step, zeros({}, i64))};
       }},
      {"while_condition",
       [=](const Tensors& x) -> Tensors {
         const auto goes_on = [&](const Tensor& i) {
           return logical_and(row(x, index_at(x, i)) < 100, i < 1);
         };
         return {while_loop(goes_on, [](const Tensor& i) { return i + 1; }, zeros({}, i64))};
       }},
  };
}

Case failing(const Trial& bad) {
  const Program program = value_of(compile(bad.graph, {.device = reference()}));
  if (!absl::IsOutOfRange(program.run(bad.inputs).status())) {
    throw std::logic_error(bad.name + " does not fail on the reference");
  }
  Case result = {bad, Accuracy::exact};
  bool has_nan = false;
  for (const auto& [name, type] : bad.graph.outputs()) {
    has_nan = has_nan || is_float(type.dtype);
    const double whole = type.dtype == i64 || type.dtype == i32 ? -kInfinity : kInfinity;
    result.expected.push_back(
        cast_values(type, std::vector(type.num_elements(), is_float(type.dtype) ? kNan : whole)));
  }
  if (!has_nan) result.expected.push_back(filled_array({boolean, {}}, 1));  // "plait.failed"
  return result;
}

}  // namespace

Batches special_value_cases() {
  Batches batches;
  for (const DType dtype : internal::kAllDTypes) {
    Batch& batch = batches.emplace_back();
    for (const internal::OpInfo& op : internal::all_ops()) {
      const bool is_formula = op.family == internal::Family::elementwise && op.op < Op::constant;
      if (!is_formula || !in_domain(dtype, op.domain)) continue;
      batch.push_back({on_special_values(op, dtype), Accuracy::each_element});
    }
    batch.push_back(exact("order and extremes", {special_values(dtype)}, order_and_extremes));
  }
  return batches;
}

Batches cast_cases() {
  // The limits of each type, and numbers that two roundings would take for ties.
  const std::vector<double> reals = {0,
                                     -0.0,
                                     0.9,
                                     -0.9,
                                     255.5,
                                     256,
                                     65519,
                                     65520,
                                     3e-8,
                                     6e-8,
                                     0x1p31,
                                     -0x1p31,
                                     3e9,
                                     0x1p32,
                                     0x1p31 - 128,
                                     0x1p63,
                                     -0x1p63,
                                     -1e19,
                                     1e39,
                                     -1e300,
                                     kNan,
                                     -kInfinity,
                                     kInfinity,
                                     0x1.00200000001p0,
                                     0x1.0100000001p0,
                                     -0x1.02ffffffffp0};
  const std::vector<int64_t> integers = {
      0,         -1,        255,        256,           2049,       65520,
      0x1010001, 0x102ffff, 0x7fffffff, -0x80000000LL, 0xffffffff, 0x1000001000000001};
  Batch batch;
  for (const DType dtype : internal::kAllDTypes) {
    const std::string name = " " + to_string(dtype);
    const Array values = is_float(dtype) ? list_of(dtype, reals) : list_of(dtype, integers);
    batch.push_back(exact("casts from" + name, {values}, in_every_type));
    batch.push_back(exact("constants in" + name, {}, [&](const Tensors&) {
      Tensors numbers;
      for (int64_t i = 0; i < values.shape()[0]; ++i) {
        const Scalar number = is_float(dtype) ? Scalar(reals[i]) : Scalar(integers[i]);
        numbers.push_back(full({1}, internal::convert(number, dtype), dtype));
      }
      return Tensors{constant(values), concat(numbers, 0), iota(2, dtype)};
    }));
  }
  for (const DType half : {f16, bf16}) {
    batch.push_back(exact("roundings to " + to_string(half), {random_array({f32, {64}}, 1)},
                          [&](const Tensors& x) -> Tensors {
                            const Tensor low = cast(x[0], half);
                            return {cast(low, f32) - x[0], low * low * low, (low + 8) * low};
                          }));
  }
  return {batch};
}

Batches structure_cases() {
  Batch batch = {
      exact("sums in f16", {filled_array({f16, {4096}}, 1)}, long_sums),
      exact("sums in bf16", {filled_array({bf16, {4096}}, 1)}, long_sums),
      exact("transposed products", {converted(random_array({i32, {2, 8, 8}}, 1, -60, 60), bf16)},
            transposed_products),
      exact("empty tensors", {filled_array({f32, {0, 3}}, 0), random_array({f32, {3}}, 1)},
            from_nothing),
      exact("pooling NaN", {special_values(f32)},
            PLAIT_RESULTS(max_pool1d(x[0], 2, {.padding = 1}))),
      exact("u8 indices", {random_array({f32, {300}}, 1), make_array({u8, {2}}, {255, 44})},
            PLAIT_RESULTS(take(x[0], 0, x[1]), index_add(x[0], 0, x[1], ones({2})))),
      exact("u8 products", {random_array({u8, {4, 4}}, 1, 0, 256)},
            PLAIT_RESULTS(matmul(x[0], x[0]))),
  };
  for (const DType dtype : {f32, f64}) {
    std::vector<double> twos;
    for (int exponent = -120; exponent <= 120; ++exponent) twos.push_back(std::ldexp(1, exponent));
    batch.push_back(exact("logarithms of powers",
                          {list_of(dtype, twos), list_of<double>(dtype, {1, 10, 1e3, 1e6, 1e9})},
                          PLAIT_RESULTS(log2(x[0]), log10(x[1]))));
  }
  // Padding beyond the window, and a stride that leaves a rest, give negative padding in XLA.
  for (const int64_t groups : {1, 2, 4}) {
    const ConvOptions options = {
        .stride = {3, 2}, .padding = {4, 0}, .dilation = {1, 2}, .groups = groups};
    const Sample layer = {absl::StrCat("overhanging convolution in ", groups),
                          {{{2, 4, 7, 8}}, {{4, 4 / groups, 2, 3}}},
                          PLAIT_RESULTS(conv2d(x[0], x[1], options))};
    batch.push_back({trial_of(gradient_of(layer))});
    batch.push_back({trial_of(vmapped(gradient_of(layer), {.axes = {0, 0, 0}}))});
  }
  for (const int64_t size : {1, 7, 12}) {
    batch.push_back({trial(absl::StrCat("hard matrices of ", size),
                           {random_array({f64, {size, size}}, 1)}, factors_of_hard_matrices)});
  }
  return {batch};
}

Batches bad_index_cases() {
  const Array table = random_array({f32, {3, 3}}, 1);
  Batches batches(1);
  int64_t count = 0;
  for (const auto& [name, fn] : readers_of_indices()) {
    batches[0].push_back({trial(name, {table, make_array({i64, {2}}, {2, 0})}, fn)});
    const double bad = ++count % 2 == 0 ? 3 : -1;
    batches.push_back({failing(trial(name, {table, make_array({i64, {2}}, {0, bad})}, fn))});
  }
  batches[0].push_back(
      {trial("a branch that is not taken", {table, make_array({i64, {}}, {3})},
             PLAIT_RESULTS(cond(
                 x[1] < 3, [&] { return take(x[0], 0, x[1]); }, [&] { return sum(x[0], 0); })))});
  return batches;
}

}  // namespace plait::test
