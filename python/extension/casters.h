// How Plait's parameter types look in Python. Every source of the extension includes this, so that
// all of them agree.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <string_view>

#include "plait/graph/core/dim.h"
#include "plait/graph/core/scalar.h"
#include "plait/graph/core/type.h"
#include "plait/trace/ops/int_list.h"
#include "plait/trace/ops/loss.h"
#include "plait/trace/tensor.h"

namespace plait::python {

namespace nb = nanobind;

// Each leaves `value` empty if `object` is not of that kind.
void convert(nb::handle object, std::optional<DType>& value);
void convert(nb::handle object, std::optional<IntList>& value);
void convert(nb::handle object, std::optional<Operand>& value);
void convert(nb::handle object, std::optional<Reduction>& value);
void convert(nb::handle object, std::optional<Scalar>& value);
void convert(nb::handle object, std::optional<TensorArg>& value);

// For a type that only comes from Python, and may have no default constructor.
template <class T>
struct ParameterCaster {
  using Value = T;
  template <class>
  using Cast = T&&;
  template <class>
  static constexpr bool can_cast() {
    return true;
  }

  bool from_python(nb::handle object, uint32_t /*flags*/, nb::detail::cleanup_list*) noexcept {
    value.reset();
    convert(object, value);
    return value.has_value();
  }
  explicit operator T&&() { return *std::move(value); }

  std::optional<T> value;
};

// Python never sees the code of a named size as a number.
using Size = std::variant<int64_t, Dim>;
using Sizes = std::vector<Size>;
Size size_of(int64_t code);
int64_t code_of(const Size& size);
Shape shape_of(const Sizes& sizes);

using ShapeTuple = nb::typed<nb::tuple, nb::any, nb::ellipsis>;
ShapeTuple shape_tuple(const Shape& shape);

// Paths and names from C++, and messages that quote them, need not be UTF-8.
nb::str lenient_text(std::string_view text);

}  // namespace plait::python

#define PLAIT_PARAMETER_CASTER(Type, annotation)                                           \
  template <>                                                                              \
  struct nanobind::detail::type_caster<Type> : plait::python::ParameterCaster<Type> {      \
    static constexpr auto Name = const_name(annotation); /* NOLINT(*-identifier-naming) */ \
  }

PLAIT_PARAMETER_CASTER(plait::DType, "str");
PLAIT_PARAMETER_CASTER(plait::IntList, "int | collections.abc.Sequence[int]");
PLAIT_PARAMETER_CASTER(plait::Operand, "plait._core.Tensor | plait._core.Dim | float");
PLAIT_PARAMETER_CASTER(plait::Reduction, "str");
PLAIT_PARAMETER_CASTER(plait::Scalar, "float");
PLAIT_PARAMETER_CASTER(plait::TensorArg, "plait._core.Tensor");

#undef PLAIT_PARAMETER_CASTER
