// Complex numbers and Fourier transforms.
#include "plait/python/extension/bindings.h"
#include "plait/python/extension/op_binder.h"
#include "plait/trace/ops/fft.h"

namespace plait::python {
namespace {

using namespace nb::literals;
using Z = const Complex<>&;

template <class Result, class... Others>
void bind_method(nb::class_<Complex<>>& type, const char* method, const char* op,
                 Result (*function)(Z, Others...)) {
  type.def(method, [op, function](Z self, Others... others) {
    const PythonCall call(op);
    return function(self, others...);
  });
}

template <class Other>
void bind_arithmetic(nb::class_<Complex<>>& type) {
  bind_method(type, "__add__", "add", +[](Z a, const Other& b) { return a + b; });
  bind_method(type, "__sub__", "subtract", +[](Z a, const Other& b) { return a - b; });
  bind_method(type, "__mul__", "multiply", +[](Z a, const Other& b) { return a * b; });
  bind_method(type, "__truediv__", "divide", +[](Z a, const Other& b) { return a / b; });
}

void bind_complex(nb::module_& core) {
  nb::class_<Complex<>> type(core, "Complex");
  type.def_prop_ro("real", [](Z z) { return z.real; })
      .def_prop_ro("imag", [](Z z) { return z.imag; })
      .def("__repr__", [](Z z) { return "complex " + to_string(z.real.type()); });
  bind_arithmetic<Complex<>>(type);
  bind_arithmetic<Operand>(type);
  bind_method(type, "__radd__", "add", +[](Z a, const Operand& b) { return b + a; });
  bind_method(type, "__rsub__", "subtract", +[](Z a, const Operand& b) { return b - a; });
  bind_method(type, "__rmul__", "multiply", +[](Z a, const Operand& b) { return b * a; });
  bind_method(type, "__rtruediv__", "divide", +[](Z a, const Operand& b) { return b / a; });
  bind_method(type, "__matmul__", "matmul", +[](Z a, Z b) { return matmul(a, b); });
  bind_method(type, "__neg__", "negate", +[](Z z) { return -z; });
  bind_method(type, "abs", "abs", +[](Z z) { return abs(z); });
  bind_method(type, "angle", "angle", +[](Z z) { return angle(z); });
  bind_method(type, "conj", "conj", +[](Z z) { return conj(z); });
  bind_method(type, "exp", "exp", +[](Z z) { return exp(z); });
  bind_method(type, "log", "log", +[](Z z) { return log(z); });
  bind_method(type, "sqrt", "sqrt", +[](Z z) { return sqrt(z); });
}

FftNorm norm_named(const std::string& name) {
  if (name == "backward") return FftNorm::backward;
  if (name == "ortho") return FftNorm::ortho;
  if (name == "forward") return FftNorm::forward;
  internal::Trace::current().fail_here("the norm must be 'backward', 'ortho' or 'forward', not '",
                                       name, "'.");
}

template <class Input, auto Transform>
void bind_fft(const OpBinder& def, const char* name) {
  def(
      name,
      +[](const Input& x, const IntList& axes, const std::optional<Sizes>& lengths,
          const std::string& norm) {
        return Transform(x, {axes.values(), shape_of(lengths.value_or(Sizes())), norm_named(norm)});
      },
      "x"_a, "axes"_a = -1, "lengths"_a = nb::none(), "norm"_a = "backward");
}

}  // namespace

void bind_complex_ops(nb::module_& core, nb::module_& ops) {
  bind_complex(core);
  const OpBinder def(ops);
  def("make_complex", make_complex, "real"_a, "imag"_a = 0);
  def("polar", polar, "magnitude"_a, "phase"_a);
  def("view_as_complex", view_as_complex, "pairs"_a);
  def("view_as_real", +[](Z z) { return view_as_real(z); }, "z"_a);
  def(
      "complex_einsum",
      +[](const std::string& equation, Z a, Z b) { return einsum(equation, a, b); }, "equation"_a,
      "a"_a, "b"_a);
  bind_fft<Complex<>, fft>(def, "fft");
  bind_fft<Complex<>, ifft>(def, "ifft");
  bind_fft<Tensor, rfft>(def, "rfft");
  bind_fft<Complex<>, irfft>(def, "irfft");
}

}  // namespace plait::python
