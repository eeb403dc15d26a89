// The elementwise ops that table_ops.cc leaves out, and the ops that make tensors.
#include "plait/python/extension/bindings.h"
#include "plait/python/extension/op_binder.h"
#include "plait/rewrite/training/secure_noise.h"
#include "plait/trace/ops.h"

namespace plait::python {
namespace {

using namespace nb::literals;

void bind_creation(const OpBinder& def) {
  def("constant", +[](const Array& value) { return constant(value); }, "value"_a);
  def(
      "full",
      +[](const Sizes& shape, Scalar value, DType dtype) {
        return full(shape_of(shape), value, dtype);
      },
      "shape"_a, "value"_a, "dtype"_a = "f32");
  def(
      "full",
      +[](const Sizes& shape, Dim value, DType dtype) {
        return full(shape_of(shape), value.code(), dtype);
      },
      "shape"_a, "value"_a, "dtype"_a = "f32");
  def(
      "zeros", +[](const Sizes& shape, DType dtype) { return zeros(shape_of(shape), dtype); },
      "shape"_a, "dtype"_a = "f32");
  def(
      "ones", +[](const Sizes& shape, DType dtype) { return ones(shape_of(shape), dtype); },
      "shape"_a, "dtype"_a = "f32");
  def("zeros_like", zeros_like, "x"_a);
  def("ones_like", ones_like, "x"_a);
  def(
      "iota", +[](const Size& size, DType dtype) { return iota(code_of(size), dtype); }, "size"_a,
      "dtype"_a = "i64");
}

template <auto Draw, class Option>
Tensor drawn(const Tensor& key, const Sizes& shape, Option option) {
  return Draw(key, shape_of(shape), option);
}

void bind_random(const OpBinder& def) {
  def(
      "random_split",
      +[](const Tensor& key, const Size& count) { return random_split(key, code_of(count)); },
      "key"_a, "count"_a = 2);
  def("reuse_key", reuse_key, "key"_a);
  def(
      "random_bits",
      +[](const Tensor& key, const Sizes& shape) { return random_bits(key, shape_of(shape)); },
      "key"_a, "shape"_a);
  def("random_uniform", drawn<random_uniform, DType>, "key"_a, "shape"_a, "dtype"_a = "f32");
  def("random_normal", drawn<random_normal, DType>, "key"_a, "shape"_a, "dtype"_a = "f32");
  def("random_bernoulli", drawn<random_bernoulli, const Operand&>, "key"_a, "shape"_a,
      "probability"_a);
  def(
      "random_integers",
      +[](const Tensor& key, const Sizes& shape, const Size& low, const Size& high, DType dtype) {
        return random_integers(key, shape_of(shape), code_of(low), code_of(high), dtype);
      },
      "key"_a, "shape"_a, "low"_a, "high"_a, "dtype"_a = "i64");
  def("dropout", dropout, "x"_a, "rate"_a, "key"_a);
  def("add_secure_noise", internal::add_secure_noise_flat, "tensors"_a, "deviation"_a, "key"_a);
}

}  // namespace

void bind_elementwise_ops(nb::module_& ops) {
  const OpBinder def(ops);
  def("cast", plait::cast, "x"_a, "dtype"_a);
  def("where", where, "condition"_a, "if_true"_a, "if_false"_a);
  def(
      "tap", +[](const TensorArg& x, const std::string& name) { return tap(x, name); }, "x"_a,
      "name"_a);
  def("check", checked, "value"_a, "condition"_a, "message"_a);
  def("clamp", clamp, "x"_a, "low"_a, "high"_a);
  bind_creation(def);
  bind_random(def);
}

}  // namespace plait::python
