#include "plait/interop/onnx/operation.h"

#include <array>
#include <utility>

#include "absl/strings/str_join.h"
#include "plait/graph/core/buffer.h"
#include "plait/graph/core/element.h"
#include "plait/graph/io/scanner.h"
#include "plait/interop/onnx/model.pb.h"
#include "plait/interop/onnx/translator.h"

namespace plait::internal::onnx {

// With ONNX's numbers.
enum class Operation::Kind : uint8_t { real = 1, integer, text, tensor, graph, reals, ints, texts };

namespace {

constexpr std::array kKindNames = {
    "",        "a float",          "an integer",         "a string",         "a tensor",
    "a graph", "a list of floats", "a list of integers", "a list of strings"};
constexpr int64_t kElementsForAUnit = 16;

}  // namespace

Operation::Operation(Translator& translator, const Scope& scope, const file::Node& node,
                     Values inputs, AttributeMap attributes)
    : translator_(translator),
      scope_(scope),
      node_(node),
      inputs_(std::move(inputs)),
      attributes_(std::move(attributes)) {}

int64_t Operation::opset() const { return scope_.opset; }
Budget& Operation::budget() const { return translator_.budget(); }
KnownValues& Operation::known_values() const { return translator_.known_values(); }

bool Operation::has_input(size_t index) const {
  return index < inputs_.size() && !inputs_[index].is_absent();
}

const Value& Operation::value(size_t index) {
  if (!has_input(index)) fail("input ", index, " is missing.");
  read_inputs_.insert(index);
  return inputs_[index];
}

Tensor Operation::floats(size_t index) {
  Tensor tensor = input(index);
  if (!is_float(tensor.dtype())) {
    refuse("input ", index, " is ", to_string(tensor.type()), ", but only floats are supported.");
  }
  return tensor;
}

std::optional<Tensor> Operation::optional_input(size_t index) {
  return has_input(index) ? std::optional(input(index)) : std::nullopt;
}

Values Operation::values_from(size_t first) {
  Values values;
  for (size_t i = first; i < inputs_.size(); ++i) values.push_back(value(i));
  return values;
}

std::string Operation::name_of_input(size_t index) const {
  return quote(node_.input(static_cast<int>(index)));
}

void Operation::check_is_integers(size_t index) {
  if (const Tensor tensor = input(index); is_float(tensor.dtype())) {
    fail("input ", index, " is ", to_string(tensor.type()), ", but must be integers.");
  }
}

void Operation::check_is_one_number(size_t index) {
  if (const Tensor tensor = input(index); tensor.type().num_elements() != 1) {
    fail("input ", index, " is ", to_string(tensor.type()), ", but must be one number.");
  }
}

Array Operation::known(size_t index) {
  const Tensor tensor = input(index);
  Array array = known_values().require(tensor, name_of_input(index));
  budget().spend(tensor.type().num_elements() / kElementsForAUnit);
  return array;
}

Ints Operation::known_ints(size_t index) {
  check_is_integers(index);
  return value_or_throw(known(index).to_vector<int64_t>());
}

Reals Operation::known_reals(size_t index) {
  return value_or_throw(known(index).to_vector<double>());
}

Scalar Operation::known_scalar(size_t index) {
  check_is_one_number(index);
  const Array array = known(index);
  return read_element(data_of(array), array.dtype(), 0);
}

int64_t Operation::known_int(size_t index) {
  return std::get<int64_t>(convert(known_scalar(index), i64).value());
}

Ints Operation::moved_ints(std::string_view name, size_t index, int64_t opset) {
  if (scope_.opset < opset) return ints(name, Ints());
  // An empty tensor has no values to know.
  const bool is_empty = !has_input(index) || input(index).type().num_elements() == 0;
  return is_empty ? Ints() : known_ints(index);
}

Ints Operation::known_sizes(size_t index) {
  check_is_integers(index);
  const Tensor tensor = input(index);
  return known_values().is_sized(tensor)
             ? known_values().require_sizes(tensor, name_of_input(index))
             : known_ints(index);
}

Dim Operation::known_size(size_t index) {
  check_is_one_number(index);
  const Tensor tensor = input(index);
  return known_values().is_sized(tensor)
             ? known_values().require_sizes(tensor, name_of_input(index))[0]
             : known_int(index);
}

Ints Operation::moved_sizes(std::string_view name, size_t index, int64_t opset) {
  const bool is_sized =
      scope_.opset >= opset && has_input(index) && known_values().is_sized(input(index));
  return is_sized ? known_sizes(index) : moved_ints(name, index, opset);
}

size_t Operation::output_count() const { return node_.output_size(); }

bool Operation::wants_output(size_t index) const {
  return index < output_count() && !node_.output(static_cast<int>(index)).empty();
}

const file::Attribute* Operation::find(std::string_view name, Kind kind, bool is_required) {
  const auto entry = attributes_.find(name);
  if (entry == attributes_.end()) {
    if (is_required) fail("the attribute ", quote(name), " is missing.");
    return nullptr;
  }
  const file::Attribute& attribute = *entry->second;
  if (attribute.type() != static_cast<int>(kind)) {
    fail("the attribute ", quote(name), " must be ", kKindNames[static_cast<int>(kind)], ".");
  }
  ignore(name);
  budget().spend(attribute.strings_size() +
                 (attribute.ints_size() + attribute.floats_size() + std::ssize(attribute.s())) /
                     kElementsForAUnit);
  return &attribute;
}

int64_t Operation::integer(std::string_view name, std::optional<int64_t> fallback) {
  const file::Attribute* attribute = find(name, Kind::integer, !fallback);
  return attribute != nullptr ? attribute->i() : *fallback;
}

bool Operation::flag(std::string_view name, bool fallback) {
  return integer(name, fallback ? 1 : 0) != 0;
}

double Operation::real(std::string_view name, std::optional<float> fallback) {
  const file::Attribute* attribute = find(name, Kind::real, !fallback);
  return attribute != nullptr ? attribute->f() : *fallback;
}

Ints Operation::ints(std::string_view name, const std::optional<Ints>& fallback) {
  const file::Attribute* attribute = find(name, Kind::ints, !fallback);
  return attribute != nullptr ? Ints(attribute->ints().begin(), attribute->ints().end())
                              : *fallback;
}

Reals Operation::reals(std::string_view name) {
  const auto& values = find(name, Kind::reals)->floats();
  return {values.begin(), values.end()};
}

std::string Operation::text(std::string_view name) { return find(name, Kind::text)->s(); }

std::vector<std::string> Operation::texts(std::string_view name) {
  const auto& values = find(name, Kind::texts)->strings();
  return {values.begin(), values.end()};
}

std::string Operation::choice(std::string_view name, std::initializer_list<const char*> choices) {
  std::string given = has(name) ? text(name) : *choices.begin();
  if (std::ranges::find(choices, given) == choices.end()) {
    refuse("the attribute ", quote(name), " is ", quote(given),
           ", but only these are supported: ", absl::StrJoin(choices, ", "), ".");
  }
  return given;
}

DType Operation::dtype(std::string_view name, std::optional<DType> fallback) {
  return fallback && !has(name) ? *fallback : supported_dtype(integer(name));
}

Array Operation::array(std::string_view name) {
  return translator_.tensors().read(find(name, Kind::tensor)->t());
}

const file::Graph& Operation::graph(std::string_view name) { return find(name, Kind::graph)->g(); }

Values Operation::run(const file::Graph& graph, const Values& arguments) const {
  return translator_.run_subgraph(graph, arguments, scope_);
}

void Operation::check_all_was_read() const {
  for (const auto& [name, attribute] : attributes_) {
    if (read_attributes_.contains(name)) continue;
    refuse("the attribute ", quote(name), " is not supported in opset ", opset(), ".");
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (!has_input(i) || read_inputs_.contains(i)) continue;
    refuse("input ", i, ", ", name_of_input(i), ", is not supported in opset ", opset(), ".");
  }
}

}  // namespace plait::internal::onnx
