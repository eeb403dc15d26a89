#include "plait/graph/attributes.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "absl/hash/hash.h"
#include "plait/graph/core/buffer.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/ir.h"

namespace plait::internal {
namespace {

uint64_t canonical_bits(double value) {
  return std::isnan(value) ? ~uint64_t{0} : std::bit_cast<uint64_t>(value);
}

template <class T>
bool same(const T& a, const T& b) {
  return a == b;
}
bool same(double a, double b) { return canonical_bits(a) == canonical_bits(b); }
bool same(const Array& a, const Array& b) { return same_bits(a, b); }
bool same(const Graph& a, const Graph& b) { return same_nodes(a.data(), b.data()); }

template <class T>
size_t hash_of(const T& value) {
  return absl::HashOf(value);
}
size_t hash_of(double value) { return absl::HashOf(canonical_bits(value)); }
size_t hash_of(const Graph& graph) { return absl::HashOf(graph.num_nodes()); }
size_t hash_of(const Array& array) {
  // The first bytes tell most constants apart, without reading all of a model's weights.
  const std::string_view start(static_cast<const char*>(data_of(array)),
                               std::min<int64_t>(array.type().num_bytes(), 256));
  return absl::HashOf(array.shape(), start);
}

}  // namespace

Attribute to_attribute(Scalar value) {
  return std::visit([](auto number) { return Attribute(number); }, value.value());
}

Attributes::Attributes(std::initializer_list<Entry> entries) {
  entries_.reserve(entries.size());
  for (const auto& [name, value] : entries) set(name, value);
}

void Attributes::set(const std::string& name, Attribute value) {
  const auto place = std::ranges::lower_bound(entries_, name, {}, &Entry::first);
  if (place != entries_.end() && place->first == name) {
    place->second = std::move(value);
  } else {
    entries_.emplace(place, name, std::move(value));
  }
}

Attributes Attributes::with(const std::string& name, Attribute value) const {
  Attributes copy = *this;
  copy.set(name, std::move(value));
  return copy;
}

Attributes Attributes::without(std::string_view name) const {
  Attributes copy = *this;
  std::erase_if(copy.entries_, [&](const Entry& entry) { return entry.first == name; });
  return copy;
}

const Attribute* Attributes::find(std::string_view name) const {
  const auto entry = std::ranges::find(entries_, name, &Entry::first);
  return entry == entries_.end() ? nullptr : &entry->second;
}

template <class T>
const T& Attributes::get(std::string_view name, const char* kind) const {
  const T* value = std::get_if<T>(find(name));
  if (value == nullptr) fail("needs the attribute '", std::string(name), "', which is ", kind, ".");
  return *value;
}

bool Attributes::flag(std::string_view name) const { return get<bool>(name, "true or false"); }
int64_t Attributes::integer(std::string_view name) const {
  return get<int64_t>(name, "an integer");
}
double Attributes::real(std::string_view name) const { return get<double>(name, "a float"); }
const Ints& Attributes::ints(std::string_view name) const {
  return get<Ints>(name, "a list of integers");
}
const std::string& Attributes::text(std::string_view name) const {
  return get<std::string>(name, "a string");
}
DType Attributes::dtype(std::string_view name) const { return get<DType>(name, "an element type"); }
const Array& Attributes::array(std::string_view name) const { return get<Array>(name, "an array"); }
const Graph& Attributes::graph(std::string_view name) const { return get<Graph>(name, "a graph"); }

Scalar Attributes::scalar(std::string_view name) const {
  if (const bool* value = std::get_if<bool>(find(name))) return *value;
  if (const int64_t* value = std::get_if<int64_t>(find(name))) return *value;
  return get<double>(name, "a number");
}

bool Attributes::operator==(const Attributes& other) const {
  return std::ranges::equal(entries_, other.entries_, [](const Entry& a, const Entry& b) {
    const auto same_value = [&]<class T>(const T& value) {
      return same(value, std::get<T>(b.second));
    };
    return a.first == b.first && a.second.index() == b.second.index() &&
           std::visit(same_value, a.second);
  });
}

size_t Attributes::hash() const {
  size_t result = 0;
  for (const auto& [name, value] : entries_) {
    result = absl::HashOf(result, std::visit([](const auto& v) { return hash_of(v); }, value));
  }
  return result;
}

bool holds_a_name(const Attribute& value) {
  const auto* one = std::get_if<int64_t>(&value);
  const auto* several = std::get_if<Ints>(&value);
  return one != nullptr ? is_named(*one) : several != nullptr && any_named(*several);
}

}  // namespace plait::internal
