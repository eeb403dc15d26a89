#include "plait/graph/core/dim.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/tuple.h>

#include <functional>

#include "plait/graph/core/size_terms.h"
#include "plait/graph/named_sizes.h"
#include "plait/python/extension/bindings.h"

namespace plait::python {

using namespace nb::literals;

namespace {

// In any of Python's kinds of integers, such as PyTorch's symbolic ones.
nb::object evaluated(Dim dim, const nb::callable& value_of, const nb::callable& maximum) {
  using Kind = internal::SizeEntry::Kind;
  const internal::SizeEntry* entry = internal::find_entry(dim);
  if (entry == nullptr) return nb::int_(dim.code());
  const auto part = [&](Dim inner) { return evaluated(inner, value_of, maximum); };
  if (entry->kind == Kind::name) return value_of(dim);
  if (entry->kind == Kind::positive_part) return maximum(part(entry->first), 0);
  if (entry->kind == Kind::quotient) return part(entry->first).floor_div(part(entry->second));
  nb::object sum = nb::int_(0);
  for (const auto& [monomial, coefficient] : entry->terms) {
    nb::object term = nb::int_(coefficient);
    for (const internal::SizeEntry* factor : monomial) term = term * part(factor->code);
    sum = sum + term;
  }
  return sum;
}

DimValues sizes_in(const std::vector<std::tuple<std::string, Sizes, Shape>>& inputs) {
  std::vector<NamedType> expected;
  std::vector<TensorType> given;
  for (const auto& [name, sizes, shape] : inputs) {
    expected.push_back({name, {f32, shape_of(sizes)}});
    given.push_back({f32, shape});
  }
  return internal::value_or_throw(infer_sizes(expected, given));
}

void bind_size_functions(nb::module_& core) {
  core.def("min_size",
           [](const Size& a, const Size& b) { return size_of(min(code_of(a), code_of(b))); });
  core.def("max_size",
           [](const Size& a, const Size& b) { return size_of(max(code_of(a), code_of(b))); });
  core.def(
      "same_shape", [](const Sizes& a, const Sizes& b) { return shape_of(a) == shape_of(b); },
      "Whether they are the same expressions. Unlike ==, it always has an answer.");
  core.def(
      "evaluate_size", evaluated, "size"_a, "value_of_name"_a, "maximum"_a,
      nb::sig(
          "def evaluate_size(size: Dim, value_of_name: object, maximum: object) -> typing.Any"));
  core.def("infer_sizes", sizes_in, "inputs"_a);
}

}  // namespace

void bind_dim(nb::module_& core) {
  bind_size_functions(core);
  nb::class_<Dim> dim(core, "Dim",
                      "A size with a name and bounds, or an expression in such sizes.");
  dim.def(
      "__init__",
      [](Dim* self, const std::string& name, int64_t min, int64_t max) {
        new (self) Dim(name, {min, max}, {});
      },
      "name"_a, nb::kw_only(), "min"_a = DimBounds().min, "max"_a = DimBounds().max);
  dim.def_prop_ro("min", [](Dim self) { return self.bounds().min; });
  dim.def_prop_ro("max", [](Dim self) { return self.bounds().max; });
  dim.def("__repr__", [](Dim self) { return to_string(self); });
  dim.def("__hash__", [](Dim self) { return self.code(); });
  dim.def("__bool__", [](Dim self) { return self != 0; });
  dim.def("__neg__", [](Dim self) { return -self; });
  dim.def(
      "__eq__",
      [](Dim self, nb::handle other) {
        Size size;
        return nb::try_cast(other, size) && self == code_of(size);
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
