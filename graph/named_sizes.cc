#include "plait/graph/named_sizes.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/core/nearest_name.h"
#include "plait/graph/custom_signature.h"
#include "plait/graph/ir.h"

namespace plait {
namespace internal {
namespace {

void collect_sizes(const GraphData& graph, std::set<int64_t>& codes) {
  const auto note = [&](int64_t size) {
    if (is_named(size)) codes.insert(size);
  };
  for (const TensorType& type : graph.types) std::ranges::for_each(type.shape, note);
  for (const Node& node : graph.nodes) {
    for (const auto& [name, value] : node.attributes) {
      if (const auto* one = std::get_if<int64_t>(&value)) note(*one);
      if (const auto* several = std::get_if<Ints>(&value)) std::ranges::for_each(*several, note);
      if (const auto* inner = std::get_if<Graph>(&value)) collect_sizes(inner->data(), codes);
    }
  }
}

class Specializer {
 public:
  explicit Specializer(const DimValues& values) : values_(values) {}

  GraphData run(GraphData graph) {
    for (TensorType& type : graph.types) {
      std::ranges::for_each(type.shape, [&](int64_t& size) { size = value_of(size); });
    }
    std::vector<NodeId> new_ids;
    for (Node& node : std::exchange(graph.nodes, {})) {
      new_ids.push_back(static_cast<NodeId>(graph.nodes.size()));
      NodeId& forward = node.provenance.forward;
      if (forward != kNoNode) forward = new_ids[forward];
      substitute(node, graph);
      if (!has_no_keys(node, graph)) {
        graph.nodes.push_back(std::move(node));
        continue;
      }
      for (const ValueId result : node.results) {
        const auto& [dtype, shape] = graph.types[result];
        graph.nodes.push_back({.op = Op::full,
                               .results = {result},
                               .attributes = {{"dtype", dtype}, {"shape", shape}, {"value", 0.0}},
                               .provenance = node.provenance});
      }
    }
    return graph;
  }

 private:
  int64_t value_of(int64_t size) {
    if (!is_named(size)) return size;
    const auto [entry, is_new] = known_.try_emplace(size);
    if (is_new) entry->second = Dim(size).with(values_);
    return entry->second;
  }

  // The op needs one, but `attention` gives zeros for none.
  static bool has_no_keys(const Node& node, const GraphData& graph) {
    if (node.op != Op::attention && node.op != Op::attention_backward) return false;
    return graph.types[node.operands[2]].shape.end()[-2] == 0;
  }

  void substitute(Node& node, const GraphData& graph) {
    Attributes attributes;
    for (auto [name, value] : node.attributes) {
      if (auto* one = std::get_if<int64_t>(&value)) *one = value_of(*one);
      if (auto* several = std::get_if<Ints>(&value))
        std::ranges::for_each(*several, [&](int64_t& size) { size = value_of(size); });
      if (auto* inner = std::get_if<Graph>(&value)) *inner = Graph(run(inner->data()));
      attributes.set(name, std::move(value));
    }
    if (node.op == Op::size && !is_named(attributes.integer("size"))) {
      node.op = Op::literal;
      attributes = attributes.without("size").with("value", attributes.integer("size"));
    }
    if (node.op == Op::custom_call) {
      const Attributes again = attributes_of("", {.results = graph.types_of(node.results)});
      attributes.set("results", again.text("results"));
    }
    node.attributes = std::move(attributes);
  }

  const DimValues& values_;
  std::map<int64_t, int64_t> known_;
};

void check_bounds(const std::string& name, DimBounds bounds, int64_t value,
                  const std::string& source) {
  if (value < bounds.min || value > bounds.max)
    fail("the size '", name, "' is ", value, source, ", but must be from ", bounds.min, " to ",
         bounds.max, ".");
}

std::string listed(const DimValues& values) {
  return absl::StrJoin(values, ", ", absl::PairFormatter(" = "));
}

// One axis of one input.
struct Place {
  const NamedType* input;
  int64_t axis;
  int64_t given;

  Dim size() const { return input->type.shape[axis]; }
  std::string text() const { return absl::StrCat(" on axis ", axis, " of '", input->name, "'"); }
};

// From a size such as n or 2 * n + 1, in which all other names have values.
bool solve(const Place& place, DimValues& values, std::map<std::string, const Place*>& sources) {
  const Dim size = place.size().with(values);
  const DimNames open = size.names();
  if (open.size() != 1) return false;
  const auto& [name, bounds] = *open.begin();
  const Dim offset = size.with({{name, 0}});
  const std::optional<Dim> slope = exact_quotient(size - offset, Dim(name, bounds));
  if (!slope || slope->is_named()) return false;
  values[name] = (place.given - offset) / *slope;
  sources[name] = &place;
  check_bounds(name, bounds, values[name], place.text());
  return true;
}

}  // namespace

DimNames names_in(const GraphData& graph) {
  std::set<int64_t> codes;
  collect_sizes(graph, codes);
  DimNames names;
  for (const int64_t code : codes) add_names(names, Dim(code).names());
  return names;
}

bool touches_a_name(const GraphData& graph, const Node& node) {
  const auto has_one = [&](ValueId value) { return any_named(graph.types[value].shape); };
  const auto is_open = [&](const Attributes::Entry& entry) {
    const auto* inner = std::get_if<Graph>(&entry.second);
    return inner == nullptr ? holds_a_name(entry.second) : !names_in(inner->data()).empty();
  };
  return std::ranges::any_of(node.operands, has_one) ||
         std::ranges::any_of(node.results, has_one) ||
         std::ranges::any_of(node.attributes, is_open);
}

void require_fixed_sizes(const char* caller, const GraphData& graph) {
  const DimNames names = names_in(graph);
  if (names.empty()) return;
  fail(caller, ": the graph has the named size '", names.begin()->first,
       "', and this needs fixed ones.\n", "Specialize it first: plait specialize GRAPH --sizes ",
       names.begin()->first, "=...");
}

TensorType specialized(TensorType type, const DimValues& values) {
  for (int64_t& size : type.shape) size = Dim(size).with(values);
  return type;
}

GraphData specialized(const GraphData& graph, const DimValues& values) {
  GraphData result = Specializer(values).run(graph);
  try {
    check_graph(result);
  } catch (const Error& error) {
    fail("at ", listed(values), ": ", error.what());
  }
  return result;
}

std::vector<NamedType> specialized(std::vector<NamedType> values, const DimValues& sizes) {
  for (NamedType& value : values) value.type = specialized(std::move(value.type), sizes);
  return values;
}

DimValues sizes_of(const std::vector<NamedType>& expected, const std::vector<Array>& given) {
  std::vector<TensorType> types;
  types.reserve(given.size());
  for (const Array& array : given) types.push_back(array.type());
  return value_or_throw(infer_sizes(expected, types));
}

void require_sizes_in_inputs(const char* caller, const Graph& graph) {
  std::map<std::string, DimBounds> left = named_sizes(graph);
  for (const NamedType& input : graph.inputs()) {
    for (const Dim size : input.type.shape) {
      for (const auto& [name, bounds] : size.names()) left.erase(name);
    }
  }
  if (!left.empty())
    fail(caller, ": no input's shape gives the size '", left.begin()->first,
         "'. Specialize it first.");
}

}  // namespace internal

std::map<std::string, DimBounds> named_sizes(const Graph& graph) {
  return internal::guarded([&] { return internal::names_in(graph.data()); })
      .value_or(internal::DimNames());
}

absl::StatusOr<Graph> specialize(const Graph& graph, const DimValues& values) {
  return internal::guarded([&] {
    const internal::DimNames names = internal::names_in(graph.data());
    std::vector<std::string> known;
    for (const auto& entry : names) known.push_back(entry.first);
    for (const auto& [name, value] : values) {
      if (!names.contains(name))
        internal::fail("specialize: the graph has no size '", name, "'.",
                       internal::did_you_mean(name, known));
      internal::check_bounds(name, names.at(name), value, "");
    }
    internal::GraphData result = internal::specialized(graph.data(), values);
    result.transforms.emplace_back("specialize");
    return Graph(std::move(result));
  });
}

absl::StatusOr<DimValues> infer_sizes(const std::vector<NamedType>& expected,
                                      const std::vector<TensorType>& given) {
  return internal::guarded([&] {
    using internal::Place;
    if (given.size() != expected.size())
      internal::fail("there are ", expected.size(), " inputs, but ", given.size(), " types.");
    std::vector<Place> places;
    for (size_t i = 0; i < expected.size(); ++i) {
      const auto& [name, type] = expected[i];
      bool fits = given[i].dtype == type.dtype && given[i].rank() == type.rank();
      for (int64_t axis = 0; fits && axis < type.rank(); ++axis) {
        if (internal::is_named(type.shape[axis])) {
          places.push_back({&expected[i], axis, given[i].shape[axis]});
        } else {
          fits = given[i].shape[axis] == type.shape[axis];
        }
      }
      if (!fits)
        internal::fail("the input '", name, "' must be ", to_string(type), ", but is ",
                       to_string(given[i]), ".");
    }
    DimValues values;
    std::map<std::string, const Place*> sources;
    while (std::ranges::any_of(places,
                               [&](const Place& one) { return solve(one, values, sources); })) {
    }
    for (const Place& place : places) {
      const Dim size = place.size().with(values);
      if (size.is_named())
        internal::fail("no input's shape gives the size '", size.names().begin()->first, "'.");
      if (size.code() == place.given) continue;
      const std::string name = place.size().names().begin()->first;
      internal::fail("the size '", name, "' is ", values[name], " by the ", sources[name]->given,
                     sources[name]->text(), ", so ", to_string(place.size()), place.text(),
                     " must be ", size.code(), ", but is ", place.given, ".");
    }
    return values;
  });
}

}  // namespace plait
