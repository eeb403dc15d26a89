#include "plait/interop/onnx/signature.h"

#include <map>
#include <optional>
#include <set>
#include <string>

#include "absl/strings/str_join.h"
#include "plait/graph/core/nearest_name.h"
#include "plait/graph/core/shape.h"
#include "plait/graph/io/scanner.h"
#include "plait/interop/onnx/axis_sizes.h"
#include "plait/interop/onnx/refusal.h"
#include "plait/interop/onnx/tensors.h"

namespace plait::internal::onnx {
namespace {

// Some exporters write -1 for a size that is open.
bool is_fixed(const file::Dimension& size) { return size.has_dim_value() && size.dim_value() >= 0; }

std::string size_name(const file::ValueInfo& value, int axis) {
  const std::string& name = value.type().tensor_type().shape().dim(axis).dim_param();
  return name.empty() || name == "?" ? absl::StrCat(value.name(), ":", axis) : name;
}

std::string declared_type(const file::ValueInfo& value) {
  const file::TensorType& type = value.type().tensor_type();
  std::vector<std::string> sizes;
  for (const file::Dimension& size : type.shape().dim()) {
    sizes.push_back(is_fixed(size)             ? absl::StrCat(size.dim_value())
                    : size.dim_param().empty() ? "?"
                                               : printable(size.dim_param()));
  }
  const std::optional<DType> dtype = find_dtype(type.elem_type());
  return absl::StrCat(dtype ? to_string(*dtype) : "",
                      type.has_shape() ? "[" + absl::StrJoin(sizes, ",") + "]" : "");
}

bool fits_declaration(const file::ValueInfo& value, const TensorType& type, bool check_sizes) {
  const file::TensorType& declared = value.type().tensor_type();
  if (declared.elem_type() != 0 && find_dtype(declared.elem_type()) != type.dtype) return false;
  if (!check_sizes || !declared.has_shape()) return true;
  return std::ranges::equal(declared.shape().dim(), type.shape,
                            [](const file::Dimension& size, int64_t actual) {
                              return !is_fixed(size) || size.dim_value() == actual;
                            });
}

// A constant fixes the symbolic sizes that it has, for the other inputs too.
void take_sizes(const file::ValueInfo& input, const Array& constant, DimValues& sizes) {
  if (!fits_declaration(input, constant.type(), /*check_sizes=*/true)) {
    fail("--const: the input ", quote(input.name()), " is ", declared_type(input), ", but ",
         to_string(constant.type()), " was given.");
  }
  const file::Shape& shape = input.type().tensor_type().shape();
  for (int axis = 0; axis < shape.dim_size(); ++axis) {
    if (is_fixed(shape.dim(axis))) continue;
    const auto entry = sizes.emplace(size_name(input, axis), constant.shape()[axis]).first;
    if (entry->second == constant.shape()[axis]) continue;
    fail("--const: ", quote(input.name()), " is ", to_string(constant.type()), ", but the size '",
         printable(entry->first), "' is ", entry->second, ".");
  }
}

}  // namespace

Signature read_signature(const file::Graph& graph, const ImportOptions& options) {
  std::set<std::string> input_names;
  std::set<std::string> labels;
  DimValues of_constants;
  for (const file::ValueInfo& input : graph.input()) {
    input_names.insert(input.name());
    const file::Shape& shape = input.type().tensor_type().shape();
    if (shape.dim_size() > kMaxRank) {
      fail("the input ", quote(input.name()), " has more than ", kMaxRank, " axes.");
    }
    for (int axis = 0; axis < shape.dim_size(); ++axis) {
      if (!is_fixed(shape.dim(axis))) labels.insert(size_name(input, axis));
    }
    const auto constant = options.constants.find(input.name());
    if (constant != options.constants.end()) take_sizes(input, constant->second, of_constants);
  }
  for (const auto& [name, array] : options.constants) {
    if (input_names.contains(name)) continue;
    fail("--const: the model has no input '", printable(name), "'.",
         did_you_mean(name, {input_names.begin(), input_names.end()}));
  }

  Signature signature = {{}, axis_sizes(labels, options, of_constants)};
  std::set<std::string_view> initialized;
  for (const file::Tensor& tensor : graph.initializer()) initialized.insert(tensor.name());
  for (const file::ValueInfo& input : graph.input()) {
    if (initialized.contains(input.name()) || options.constants.contains(input.name())) continue;
    const file::TensorType& declared = input.type().tensor_type();
    if (!declared.has_shape() || declared.elem_type() == 0) {
      refuse("the input ", quote(input.name()), " is not declared as a tensor with a shape.");
    }
    TensorType type = {supported_dtype(declared.elem_type())};
    for (int axis = 0; axis < declared.shape().dim_size(); ++axis) {
      const file::Dimension& size = declared.shape().dim(axis);
      type.shape.push_back(is_fixed(size) ? size.dim_value()
                                          : signature.sizes.at(size_name(input, axis)).code());
    }
    signature.inputs.push_back({input.name(), type});
  }
  return signature;
}

void check_output_type(const file::ValueInfo& declared, const TensorType& type, bool check_sizes) {
  if (fits_declaration(declared, type, check_sizes)) return;
  fail("the output ", quote(declared.name()), " is declared as ", declared_type(declared),
       ", but its nodes give ", to_string(type), ".");
}

}  // namespace plait::internal::onnx
