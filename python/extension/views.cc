// Reading graphs: their nodes and values, and the difference between two.
#include <nanobind/stl/map.h>
#include <nanobind/stl/variant.h>

#include "plait/debug/view/view.h"
#include "plait/graph/diff/diff.h"
#include "plait/graph/op.h"
#include "plait/python/extension/bindings.h"
#include "plait/rewrite/passes/graph_view.h"

namespace plait::python {
namespace {

using namespace nb::literals;
using Attribute = std::variant<bool, int64_t, double, ShapeTuple, std::string, Array, Graph, Dim>;

struct AsPythonAttribute {
  Attribute operator()(DType dtype) const { return to_string(dtype); }
  Attribute operator()(const std::vector<int64_t>& list) const { return shape_tuple(list); }
  template <class T>
  Attribute operator()(const T& value) const {
    return Attribute(std::in_place_type<T>, value);
  }
};

std::map<std::string, Attribute> attributes_of(const NodeView& node) {
  std::map<std::string, Attribute> all;
  for (const auto& [name, value] : node.attributes()) {
    const auto* size = std::get_if<int64_t>(&value);
    all.emplace(name, size != nullptr && internal::holds_sizes(name) && Dim(*size).is_named()
                          ? Attribute(std::in_place_type<Dim>, *size)
                          : std::visit(AsPythonAttribute(), value));
  }
  return all;
}

void bind_nodes_and_values(nb::module_& core) {
  nb::class_<NodeView> node(core, "NodeView");
  nb::class_<ValueView>(core, "ValueView")
      .def("type",
           [](const ValueView& self) {
             return std::pair(to_string(self.type().dtype), shape_tuple(self.type().shape));
           })
      .def("index", &ValueView::index)
      .def("producer", &ValueView::producer)
      .def("users", &ValueView::users)
      .def("is_output", &ValueView::is_output)
      .def("number",
           [](const ValueView& self) -> std::optional<Scalar::Value> {
             const std::optional<Scalar> number = self.number();
             return number ? std::optional(number->value()) : std::nullopt;
           })
      .def("is_same", &ValueView::operator==, "other"_a);
  node.def("index", &NodeView::index)
      .def("op", &NodeView::op)
      .def("operands", &NodeView::operands)
      .def("results", &NodeView::results)
      .def("attributes", attributes_of)
      .def("pinned", &NodeView::pinned)
      .def("file", [](const NodeView& self) { return lenient_text(self.file()); })
      .def("line", &NodeView::line)
      .def("scope", [](const NodeView& self) { return lenient_text(self.scope()); })
      .def("made_by", [](const NodeView& self) { return lenient_text(self.made_by()); })
      .def("is_same", &NodeView::operator==, "other"_a);
  nb::class_<GraphView>(core, "GraphView")
      .def(nb::init<const Graph&>(), "graph"_a)
      .def("nodes", &GraphView::nodes)
      .def("inputs", &GraphView::inputs)
      .def("outputs", &GraphView::outputs);
}

void bind_diff(nb::module_& core) {
  nb::class_<GraphDiff>(core, "GraphDiff")
      .def("empty", &GraphDiff::empty)
      .def(
          "text",
          [](const GraphDiff& self, bool color, bool summary) {
            return to_text(self, {color, summary});
          },
          "color"_a, "summary"_a)
      .def(
          "within_scope",
          [](const GraphDiff& self, const std::string& scope) {
            return without_gil([&] { return within_scope(self, scope); });
          },
          "scope"_a)
      .def("html", [](const GraphDiff& self) { return internal::to_html(self); })
      .def("json", [](const GraphDiff& self) { return to_json(self); });
  core.def(
      "diff",
      [](const Graph& before, const Graph& after) {
        return without_gil([&] { return diff(before, after); });
      },
      "before"_a, "after"_a);
}

}  // namespace

void bind_views(nb::module_& core) {
  bind_nodes_and_values(core);
  bind_diff(core);
}

}  // namespace plait::python
