// Elementwise ops and activations, and the ops that make tensors.
#include "plait/python/extension/bindings.h"
#include "plait/python/extension/op_binder.h"
#include "plait/rewrite/training/clipping.h"
#include "plait/trace/ops.h"

namespace plait::python {
namespace {

using namespace nb::literals;

void bind_activations(const OpBinder& def) {
  def("gelu", gelu, "x"_a);
  def("gelu_tanh", gelu_tanh, "x"_a);
  def("silu", silu, "x"_a);
  def("log_sigmoid", log_sigmoid, "x"_a);
  def("softplus", softplus, "x"_a, "beta"_a = 1.0);
  def("elu", elu, "x"_a, "alpha"_a = 1.0);
  def("leaky_relu", leaky_relu, "x"_a, "slope"_a = 0.01);
}

void bind_creation(const OpBinder& def) {
  def("constant", +[](const Array& value) { return constant(value); }, "value"_a);
  def(
      "full",
      +[](const Shape& shape, Scalar value, DType dtype) { return full(shape, value, dtype); },
      "shape"_a, "value"_a, "dtype"_a = "f32");
  def(
      "zeros", +[](const Shape& shape, DType dtype) { return zeros(shape, dtype); }, "shape"_a,
      "dtype"_a = "f32");
  def(
      "ones", +[](const Shape& shape, DType dtype) { return ones(shape, dtype); }, "shape"_a,
      "dtype"_a = "f32");
  def("zeros_like", zeros_like, "x"_a);
  def("ones_like", ones_like, "x"_a);
  def(
      "iota", +[](int64_t size, DType dtype) { return iota(size, dtype); }, "size"_a,
      "dtype"_a = "i64");
}

void bind_random(const OpBinder& def) {
  def("random_split", random_split, "key"_a, "count"_a = 2);
  def("random_bits", random_bits, "key"_a, "shape"_a);
  def("random_uniform", random_uniform, "key"_a, "shape"_a, "dtype"_a = "f32");
  def("random_normal", random_normal, "key"_a, "shape"_a, "dtype"_a = "f32");
  def("random_bernoulli", random_bernoulli, "key"_a, "shape"_a, "probability"_a);
  def("random_integers", random_integers, "key"_a, "shape"_a, "low"_a, "high"_a, "dtype"_a = "i64");
  def("dropout", dropout, "x"_a, "rate"_a, "key"_a);
}

}  // namespace

void bind_elementwise_ops(nb::module_& ops) {
  const OpBinder def(ops);
#define PLAIT_UNARY(name, ...) def(#name, plait::name, "x"_a);
#define PLAIT_BINARY(name, ...) def(#name, plait::name, "a"_a, "b"_a);
#include "plait/graph/elementwise.def"
#undef PLAIT_UNARY
#undef PLAIT_BINARY
  def("cast", plait::cast, "x"_a, "dtype"_a);
  def("where", where, "condition"_a, "if_true"_a, "if_false"_a);
  def("check", checked, "value"_a, "condition"_a, "message"_a);
  def(
      "clip_and_sum",
      +[](const std::vector<Tensor>& gradients, double max_norm) {
        return clip_and_sum(gradients, max_norm);
      },
      "gradients"_a, "max_norm"_a);
  def("clamp", clamp, "x"_a, "low"_a, "high"_a);
  bind_activations(def);
  bind_creation(def);
  bind_random(def);
}

}  // namespace plait::python
