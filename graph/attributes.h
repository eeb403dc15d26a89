// The compile-time parameters of a node, such as axes and strides.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "plait/graph/core/array.h"
#include "plait/graph/core/scalar.h"
#include "plait/graph/core/shape.h"
#include "plait/graph/core/type.h"
#include "plait/graph/graph.h"

namespace plait::internal {

// An Array here is on the CPU and is never written.
using Attribute = std::variant<bool, int64_t, double, Ints, std::string, DType, Array, Graph>;

Attribute to_attribute(Scalar value);

// Sorted by name. The getters fail on an attribute that is missing or of another kind.
class Attributes {
 public:
  using Entry = std::pair<std::string, Attribute>;

  Attributes() = default;
  Attributes(std::initializer_list<Entry> entries);

  void set(const std::string& name, Attribute value);
  Attributes with(const std::string& name, Attribute value) const;
  Attributes without(std::string_view name) const;
  const Attribute* find(std::string_view name) const;

  bool flag(std::string_view name) const;
  int64_t integer(std::string_view name) const;
  double real(std::string_view name) const;
  Scalar scalar(std::string_view name) const;
  const Ints& ints(std::string_view name) const;
  const std::string& text(std::string_view name) const;
  DType dtype(std::string_view name) const;
  const Array& array(std::string_view name) const;
  const Graph& graph(std::string_view name) const;

  bool empty() const { return entries_.empty(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

  // Numbers compare by their bits: 0.0 differs from -0.0, and NaN equals NaN.
  bool operator==(const Attributes& other) const;
  size_t hash() const;

 private:
  template <class T>
  const T& get(std::string_view name, const char* kind) const;

  std::vector<Entry> entries_;
};

// Whether it is a named size, or a list with one.
bool holds_a_name(const Attribute& value);

}  // namespace plait::internal
