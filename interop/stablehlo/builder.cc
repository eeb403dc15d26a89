#include "plait/interop/stablehlo/builder.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "plait/graph/core/element.h"
#include "plait/trace/trace.h"

namespace plait::internal::stablehlo {

Types types_of(const Values& values) {
  Types types;
  for (const Value& value : values) types.push_back(value.type);
  return types;
}

std::string name_list(const Values& values) {
  return absl::StrJoin(values, ", ", [](std::string* out, const Value& v) { *out += v.name; });
}

std::string declarations(const Values& values) {
  return absl::StrJoin(values, ", ", [](std::string* out, const Value& value) {
    absl::StrAppend(out, value.name, ": ", type_text(value.type));
  });
}

void Builder::locate(const Provenance& provenance, const std::string& name) {
  std::string text = string_text(join_scopes(provenance.scope, name));
  if (!provenance.file.empty()) {
    absl::StrAppend(&text, "(", string_text(provenance.file), ":", std::max(provenance.line, 0),
                    ":0)");
  }
  const size_t alias = module_.locations.try_emplace(text, module_.locations.size()).first->second;
  location_ = absl::StrCat(" loc(#loc", alias, ")");
}

void Builder::line(const std::string& text) {
  absl::StrAppend(&text_, indent_, text, location_, "\n");
}

void Builder::terminate(const char* op, const Values& results) {
  line(results.empty()
           ? op
           : absl::StrCat(op, " ", name_list(results), " : ", type_list(types_of(results))));
}

Value Builder::parameter(const TensorType& type) {
  return {absl::StrCat("%", next_value_++), type};
}

Values Builder::emit(const Types& results, const std::string& text) {
  Values values;
  for (const TensorType& type : results) values.push_back(parameter(type));
  line(absl::StrCat(name_list(values), " = ", text));
  return values;
}

Values Builder::typed(const std::string& head, const Values& operands, const Types& results) {
  const std::string given = type_list(results);
  return emit(results, absl::StrCat(head, " : (", type_list(types_of(operands)), ") -> ",
                                    results.size() == 1 ? given : "(" + given + ")"));
}

Values Builder::generic(const char* op, const Values& operands, const std::string& attributes,
                        const std::vector<std::string>& regions, const Types& results) {
  std::string head = absl::StrCat("\"stablehlo.", op, "\"(", name_list(operands), ")");
  if (!attributes.empty()) absl::StrAppend(&head, " <{", attributes, "}>");
  if (!regions.empty()) absl::StrAppend(&head, " (", absl::StrJoin(regions, ", "), ")");
  return typed(head, operands, results);
}

std::string Builder::region(const Types& parameters,
                            const std::function<Values(const Values&)>& body) {
  Values values;
  for (const TensorType& type : parameters) values.push_back(parameter(type));
  std::string outer = std::exchange(text_, "{\n");
  if (!values.empty()) absl::StrAppend(&text_, indent_, "^bb0(", declarations(values), "):\n");
  const std::string outer_indent = std::exchange(indent_, indent_ + "  ");
  terminate("stablehlo.return", body(values));
  indent_ = outer_indent;
  return absl::StrCat(std::exchange(text_, std::move(outer)), indent_, "}");
}

std::string Builder::combiner(const char* op, DType dtype) {
  return region({{dtype}, {dtype}}, [&](const Values& pair) { return Values{apply(op, pair)}; });
}

std::string Builder::finish(const Values& results) {
  location_.clear();
  terminate("return", results);
  return std::move(text_);
}

Value Builder::full(const TensorType& type, Scalar value) {
  const TensorType scalar = {type.dtype};
  const std::string text = absl::StrCat("stablehlo.constant dense<",
                                        element_text(value, type.dtype), "> : ", type_text(scalar));
  return broadcast(emit({scalar}, text)[0], type.shape);
}

Value Builder::iota(const TensorType& type, int64_t axis) {
  return emit({type}, absl::StrCat("stablehlo.iota dim = ", axis, " : ", type_text(type)))[0];
}

Value Builder::apply(const char* op, const Values& operands) {
  const TensorType& type = operands[0].type;
  return emit({type},
              absl::StrCat("stablehlo.", op, " ", name_list(operands), " : ", type_text(type)))[0];
}

Value Builder::compare(const char* direction, const Value& a, const Value& b) {
  return typed(absl::StrCat("stablehlo.compare ", direction, ", ", name_list({a, b})), {a, b},
               {{boolean, a.shape()}})[0];
}

Value Builder::compare(const char* direction, const Value& a, Scalar b) {
  return compare(direction, a, like(a, b));
}

Value Builder::select(const Value& condition, const Value& if_true, const Value& if_false) {
  return emit({if_true.type},
              absl::StrCat("stablehlo.select ", name_list({condition, if_true, if_false}), " : ",
                           type_list({condition.type, if_true.type})))[0];
}

Value Builder::convert(const Value& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return typed("stablehlo.convert " + x.name, {x}, {{dtype, x.shape()}})[0];
}

Value Builder::widen(const Value& x) { return convert(x, accumulator_type(x.dtype())); }

Value Builder::reshaping(const char* op, const Value& x, const std::string& attributes,
                         Shape shape) {
  return typed(absl::StrCat("stablehlo.", op, " ", x.name, attributes), {x},
               {{x.dtype(), std::move(shape)}})[0];
}

Value Builder::reshape(const Value& x, const Shape& shape) {
  return x.shape() == shape ? x : reshaping("reshape", x, "", shape);
}

Value Builder::transpose(const Value& x, const Ints& permutation) {
  if (std::ranges::is_sorted(permutation)) return x;
  return reshaping("transpose", x, ", dims = " + list(permutation), picked(x.shape(), permutation));
}

Value Builder::broadcast(const Value& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  const int64_t rank = std::ssize(shape);
  return reshaping("broadcast_in_dim", x, ", dims = " + list(range(rank - x.type.rank(), rank)),
                   shape);
}

Value Builder::reverse(const Value& x, const Ints& axes) {
  if (axes.empty()) return x;
  return emit({x.type}, absl::StrCat("stablehlo.reverse ", x.name, ", dims = ", list(axes), " : ",
                                     type_text(x.type)))[0];
}

Value Builder::slice(const Value& x, const Ints& start, const Ints& stop, const Ints& step) {
  Shape shape;
  std::vector<std::string> ranges;
  for (size_t axis = 0; axis < start.size(); ++axis) {
    shape.push_back(ceil_div(stop[axis] - start[axis], step[axis]));
    ranges.push_back(absl::StrCat(start[axis], ":", stop[axis]));
    if (step[axis] != 1) absl::StrAppend(&ranges.back(), ":", step[axis]);
  }
  if (shape == x.shape()) return x;
  return reshaping("slice", x, absl::StrCat(" [", absl::StrJoin(ranges, ", "), "]"), shape);
}

Value Builder::reduce(const char* op, const Value& x, Scalar neutral, const Ints& axes) {
  if (axes.empty()) return x;
  const Value start = full({x.dtype()}, neutral);
  return typed(absl::StrCat("stablehlo.reduce(", x.name, " init: ", start.name,
                            ") applies stablehlo.", op, " across dimensions = ", list(axes)),
               {x, start}, {{x.dtype(), without(x.shape(), axes)}})[0];
}

void Builder::require(const Value& condition) {
  const Value everywhere = reduce("and", condition, true, range(condition.type.rank()));
  in_range_ = in_range_ ? apply("and", {*in_range_, everywhere}) : everywhere;
}

}  // namespace plait::internal::stablehlo
