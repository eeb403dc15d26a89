#include "plait/graph/core/dim.h"

#include <functional>

#include "plait/python/extension/bindings.h"

namespace plait::python {

using namespace nb::literals;

void bind_dim(nb::module_& core) {
  nb::class_<Dim> dim(core, "Dim",
                      "A size with a name and bounds, or an expression in such sizes.");
  dim.def(
      "__init__",
      [](Dim* self, const std::string& name, int64_t min, int64_t max) {
        new (self) Dim(name, {min, max});
      },
      "name"_a, nb::kw_only(), "min"_a = DimBounds().min, "max"_a = DimBounds().max);
  dim.def_prop_ro("min", [](Dim self) { return self.bounds().min; });
  dim.def_prop_ro("max", [](Dim self) { return self.bounds().max; });
  dim.def("__repr__", [](Dim self) { return to_string(self); });
  dim.def("__hash__", [](Dim self) { return self.code(); });
  dim.def("__bool__", [](Dim self) { return self != 0; });
  // Shapes are compared as tuples, so two Dims are equal if they are the same expression.
  dim.def(
      "__eq__",
      [](Dim self, nb::handle other) {
        int64_t number = 0;
        if (nb::try_cast(other, number)) return self == code_of(number);
        return nb::isinstance<Dim>(other) && nb::cast<Dim>(other).code() == self.code();
      },
      nb::arg().none(), nb::sig("def __eq__(self, other: object, /) -> bool"));
  const auto compare = [&](const char* name, auto relation) {
    dim.def(
        name, [=](Dim self, const Size& other) { return relation(self, code_of(other)); },
        nb::is_operator());
  };
  compare("__lt__", std::less<>());
  compare("__le__", std::less_equal<>());
  compare("__gt__", std::greater<>());
  compare("__ge__", std::greater_equal<>());
  const auto compute = [&](const char* name, const char* reflected, auto operation) {
    dim.def(
        name,
        [=](Dim self, const Size& other) {
          return size_of(operation(self, code_of(other)).code());
        },
        nb::is_operator());
    dim.def(
        reflected,
        [=](Dim self, int64_t other) { return size_of(operation(code_of(other), self).code()); },
        nb::is_operator());
  };
  compute("__add__", "__radd__", std::plus<>());
  compute("__sub__", "__rsub__", std::minus<>());
  compute("__mul__", "__rmul__", std::multiplies<>());
  compute("__floordiv__", "__rfloordiv__", std::divides<>());
  compute("__mod__", "__rmod__", std::modulus<>());
}

}  // namespace plait::python
