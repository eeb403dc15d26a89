// An ONNX node as its converter sees it. It notes which inputs and attributes are read, and any
// other is refused by name. So a converter cannot drop one by oversight.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "plait/interop/onnx/known_values.h"
#include "plait/interop/onnx/value.h"

namespace plait::internal::onnx {
namespace file {
class Attribute;
class Graph;
class Node;
}  // namespace file

class Translator;
struct Scope;

using Reals = std::vector<double>;
using AttributeMap = std::map<std::string_view, const file::Attribute*>;

class Operation {
 public:
  Operation(Translator& translator, const Scope& scope, const file::Node& node, Values inputs,
            AttributeMap attributes);

  int64_t opset() const;
  Budget& budget() const;
  KnownValues& known_values() const;

  size_t input_count() const { return inputs_.size(); }
  bool has_input(size_t index) const;
  const Value& value(size_t index);
  Tensor input(size_t index) { return value(index).as_tensor(); }
  Tensor floats(size_t index);
  std::optional<Tensor> optional_input(size_t index);
  Values values_from(size_t first);
  void ignore_input(size_t index) { read_inputs_.insert(index); }

  // Inputs that have to be known at import.
  Ints known_ints(size_t index);
  Reals known_reals(size_t index);
  Scalar known_scalar(size_t index);
  int64_t known_int(size_t index);
  // A list that was an attribute until `opset` made it an input. Empty if it is absent.
  Ints moved_ints(std::string_view name, size_t index, int64_t opset);
  // The same for numbers that may be named sizes. Arithmetic on them needs a Dim.
  Ints known_sizes(size_t index);
  Dim known_size(size_t index);
  Ints moved_sizes(std::string_view name, size_t index, int64_t opset);

  size_t output_count() const;
  bool wants_output(size_t index) const;

  // An attribute without a fallback is required.
  bool has(std::string_view name) const { return attributes_.contains(name); }
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = std::nullopt);
  bool flag(std::string_view name, bool fallback = false);
  // ONNX's floats have 32 bits, defaults included.
  double real(std::string_view name, std::optional<float> fallback = std::nullopt);
  Ints ints(std::string_view name, const std::optional<Ints>& fallback = std::nullopt);
  Reals reals(std::string_view name);
  std::string text(std::string_view name);
  std::vector<std::string> texts(std::string_view name);
  // One of `choices`, by default the first.
  std::string choice(std::string_view name, std::initializer_list<const char*> choices);
  DType dtype(std::string_view name, std::optional<DType> fallback = std::nullopt);
  Array array(std::string_view name);
  const file::Graph& graph(std::string_view name);
  // For an attribute that has no effect on the result.
  void ignore(std::string_view name) { read_attributes_.emplace(name); }

  // Applies a graph of this node, which may use the values around it.
  Values run(const file::Graph& graph, const Values& arguments) const;

  void check_all_was_read() const;

 private:
  enum class Kind : uint8_t;

  // Null if it is absent and not required.
  const file::Attribute* find(std::string_view name, Kind kind, bool is_required = true);
  Array known(size_t index);
  std::string name_of_input(size_t index) const;
  void check_is_one_number(size_t index);
  void check_is_integers(size_t index);

  Translator& translator_;
  const Scope& scope_;
  const file::Node& node_;
  Values inputs_;
  AttributeMap attributes_;
  std::set<size_t> read_inputs_;
  std::set<std::string, std::less<>> read_attributes_;
};

}  // namespace plait::internal::onnx
