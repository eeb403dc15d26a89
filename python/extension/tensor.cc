// The proxy of a traced function, with Python's operators.
#include "plait/python/extension/bindings.h"
#include "plait/python/extension/op_binder.h"
#include "plait/trace/ops.h"

namespace plait::python {
namespace {

using namespace nb::literals;
using Binary = Tensor (*)(const Operand&, const Operand&);

struct Operator {
  const char* method;
  const char* reflected;  // Python turns a comparison round by itself.
  const char* op;
  Binary function;
};

// One that Python finds no overload for is an error. As an operator, == would give False.
void bind_operators(nb::class_<Tensor>& tensor) {
  for (const Operator& one : std::initializer_list<Operator>{
           {"__add__", "__radd__", "add", add},
           {"__sub__", "__rsub__", "subtract", subtract},
           {"__mul__", "__rmul__", "multiply", multiply},
           {"__truediv__", "__rtruediv__", "divide", divide},
           {"__floordiv__", "__rfloordiv__", "floor_divide", floor_divide},
           {"__mod__", "__rmod__", "remainder", plait::remainder},
           {"__pow__", "__rpow__", "pow", plait::pow},
           {"__and__", "__rand__", "bitwise_and", bitwise_and},
           {"__or__", "__ror__", "bitwise_or", bitwise_or},
           {"__xor__", "__rxor__", "bitwise_xor", bitwise_xor},
           {"__eq__", nullptr, "equal", equal},
           {"__ne__", nullptr, "not_equal", not_equal},
           {"__lt__", nullptr, "less", less},
           {"__le__", nullptr, "less_equal", less_equal},
           {"__gt__", nullptr, "greater", greater},
           {"__ge__", nullptr, "greater_equal", greater_equal}}) {
    for (const char* method : {one.method, one.reflected}) {
      if (method == nullptr) continue;
      tensor.def(method, [op = one.op, function = one.function, swaps = method == one.reflected](
                             const Tensor& self, const Operand& other) {
        const PythonCall call(op);
        return swaps ? function(other, self) : function(self, other);
      });
    }
  }
  tensor.def("__matmul__", [](const Tensor& self, const Tensor& other) {
    const PythonCall call("matmul");
    return matmul(self, other);
  });
  tensor.def("__neg__", [](const Tensor& self) {
    const PythonCall call("negate");
    return -self;
  });
  tensor.def("__invert__", [](const Tensor& self) {
    const PythonCall call("logical_not");
    return !self;
  });
}

}  // namespace

void bind_tensor(nb::module_& core) {
  nb::class_<Tensor> tensor(core, "Tensor");
  tensor.def_prop_ro("dtype", [](const Tensor& self) { return to_string(self.dtype()); })
      .def_prop_ro("shape", [](const Tensor& self) { return shape_tuple(self.dims()); })
      .def_prop_ro("rank", &Tensor::rank)
      .def("__repr__", [](const Tensor& self) { return to_string(self.type()); })
      .def("__bool__", [](const Tensor& self) -> bool {
        internal::fail("a traced ", to_string(self.type()),
                       " has no value to branch on. Use plait.ops.where.");
      });
  bind_operators(tensor);
  tensor.def("__hash__", [](const Tensor& self) { return std::hash<const Tensor*>()(&self); });
  // Otherwise NumPy would take `array * tensor` for its own, and make an array of tensors.
  tensor.attr("__array_ufunc__") = nb::none();
}

}  // namespace plait::python
