#include "plait/python/extension/casters.h"
#include "plait/graph/core/fail.h"

#include "plait/graph/core/element.h"

namespace plait::python {
namespace {

bool is_text(nb::handle object, const std::string& text) {
  return PyUnicode_Check(object.ptr()) &&
         PyUnicode_CompareWithASCIIString(object.ptr(), text.c_str()) == 0;
}

}  // namespace

void convert(nb::handle object, std::optional<DType>& value) {
  for (const DType dtype : internal::kAllDTypes) {
    if (is_text(object, to_string(dtype))) value = dtype;
  }
}

void convert(nb::handle object, std::optional<IntList>& value) {
  if (int64_t one = 0; nb::try_cast(object, one)) {
    value.emplace(one);
  } else if (std::vector<int64_t> several; nb::try_cast(object, several)) {
    value.emplace(std::move(several));
  }
}

void convert(nb::handle object, std::optional<Operand>& value) {
  if (nb::isinstance<Tensor>(object)) {
    value.emplace(nb::cast<Tensor>(object));
    return;
  }
  if (nb::isinstance<Dim>(object)) {
    value.emplace(nb::cast<Dim>(object));
    return;
  }
  std::optional<Scalar> number;
  convert(object, number);
  if (number) value.emplace(*number);
}

void convert(nb::handle object, std::optional<Reduction>& value) {
  if (is_text(object, "mean")) value = Reduction::mean;
  if (is_text(object, "sum")) value = Reduction::sum;
  if (is_text(object, "none")) value = Reduction::none;
}

// The kind decides promotion, so no kind of number is taken for another.
void convert(nb::handle object, std::optional<Scalar>& value) {
  if (PyBool_Check(object.ptr())) {
    value.emplace(object.is(Py_True));
  } else if (PyFloat_Check(object.ptr())) {
    value.emplace(PyFloat_AsDouble(object.ptr()));
  } else if (int64_t integer = 0; PyLong_Check(object.ptr()) && nb::try_cast(object, integer)) {
    value.emplace(integer);
  }
}

void convert(nb::handle object, std::optional<TensorArg>& value) {
  if (nb::isinstance<Tensor>(object)) value.emplace(nb::cast<Tensor>(object));
}

Size size_of(int64_t code) {
  return Dim(code).is_named() ? Size(std::in_place_type<Dim>, code) : Size(code);
}

int64_t code_of(const Size& size) {
  if (const auto* named = std::get_if<Dim>(&size)) return named->code();
  const int64_t number = std::get<int64_t>(size);
  if (Dim(number).is_named()) internal::fail("the size ", number, " is too large.");
  return number;
}

Shape shape_of(const Sizes& sizes) {
  Shape shape;
  for (const Size& size : sizes) shape.push_back(code_of(size));
  return shape;
}

ShapeTuple shape_tuple(const Shape& shape) {
  Sizes sizes;
  for (const int64_t code : shape) sizes.push_back(size_of(code));
  return nb::tuple(nb::cast(sizes));
}

nb::str lenient_text(std::string_view text) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it is given the size
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

}  // namespace plait::python
