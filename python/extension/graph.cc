// Graphs, their transforms and their files.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/tuple.h>

#include "plait/debug/view/view.h"
#include "plait/graph/io/save.h"
#include "plait/graph/io/text.h"
#include "plait/graph/named_sizes.h"
#include "plait/interop/stablehlo/stablehlo.h"
#include "plait/python/extension/bindings.h"
#include "plait/python/extension/op_binder.h"
#include "plait/rewrite/autodiff/grad.h"
#include "plait/rewrite/autodiff/jvp.h"
#include "plait/rewrite/autodiff/vjp.h"
#include "plait/rewrite/batching/vmap.h"
#include "plait/rewrite/per_sample/clipped_grad.h"
#include "plait/rewrite/sharding/data_parallel.h"

namespace plait::python {
namespace {

using namespace nb::literals;
using Names = std::vector<std::string>;
using Path = std::filesystem::path;

auto described(const std::vector<NamedType>& values) {
  std::vector<std::tuple<std::string, std::string, ShapeTuple>> rows;
  for (const auto& [name, type] : values)
    rows.emplace_back(name, to_string(type.dtype), shape_tuple(type.shape));
  return rows;
}

void bind_roles(nb::class_<Graph>& graph) {
  graph.def("roles", [](const Graph& self) {
    Names roles;
    for (const NamedType& input : self.inputs()) roles.push_back(to_string(self.role(input.name)));
    return roles;
  });
  graph.def(
      "with_roles",
      [](const Graph& self, const std::map<std::string, std::string>& names) {
        std::map<std::string, Role> roles;
        for (const auto& [input, name] : names) {
          const std::optional<Role> role = role_named(name);
          if (!role) internal::fail("a role is data, trainable, frozen or key, not '", name, "'.");
          roles[input] = *role;
        }
        return without_gil([&] { return with_roles(self, roles); });
      },
      "roles"_a);
}

void bind_transforms(nb::class_<Graph>& graph) {
  graph.def(
      "grad",
      [](const Graph& self, const Names& wrt, bool with_value) {
        return without_gil(
            [&] { return with_value ? value_and_grad(self, {wrt}) : grad(self, {wrt}); });
      },
      "wrt"_a, "with_value"_a);
  graph.def(
      "vjp",
      [](const Graph& self, const Names& wrt) {
        const VjpGraphs halves = without_gil([&] { return vjp(self, {wrt}); });
        return std::pair(halves.forward, halves.backward);
      },
      "wrt"_a);
  graph.def(
      "jvp",
      [](const Graph& self, const Names& wrt) {
        return without_gil([&] { return jvp(self, {wrt}); });
      },
      "wrt"_a);
  graph.def(
      "clipped_grad",
      [](const Graph& self, const Size& size, double max_norm, const Names& wrt,
         const std::map<std::string, int64_t>& axes, const Names& shared,
         const std::map<std::string, double>& groups, const std::string& weights,
         std::optional<int64_t> chunk_size, bool share_keys) {
        const GraphClipOptions options = {code_of(size), max_norm, wrt,        axes,      shared,
                                          groups,        weights,  chunk_size, share_keys};
        const internal::Provenance caller = callers_line();
        return without_gil([&] {
          return internal::guarded([&] { return clipped_graph(self, options, caller); });
        });
      },
      "size"_a, "max_norm"_a, "wrt"_a, "axes"_a, "shared"_a, "groups"_a, "weights"_a,
      "chunk_size"_a.none(), "share_keys"_a);
  graph.def(
      "data_parallel",
      [](const Graph& self, int64_t ranks, const std::map<std::string, int64_t>& axes,
         const std::map<std::string, std::optional<int64_t>>& out_axes, bool allow_gather) {
        return without_gil(
            [&] { return data_parallel(self, {ranks, axes, out_axes, allow_gather}); });
      },
      "ranks"_a, "axes"_a, "out_axes"_a, "allow_gather"_a);
  graph.def(
      "vmap",
      [](const Graph& self, const Size& size, const std::map<std::string, int64_t>& axes,
         const std::map<std::string, std::optional<int64_t>>& out_axes,
         std::optional<int64_t> chunk_size, bool share_keys) {
        return without_gil(
            [&] { return vmap(self, {code_of(size), axes, out_axes, chunk_size, share_keys}); });
      },
      "size"_a, "axes"_a, "out_axes"_a, "chunk_size"_a.none(), "share_keys"_a);
}

}  // namespace

void bind_graph(nb::module_& core) {
  nb::class_<Graph> graph(core, "Graph");
  graph.def("inputs", [](const Graph& self) { return described(self.inputs()); });
  graph.def("outputs", [](const Graph& self) { return described(self.outputs()); });
  graph.def("sizes", [](const Graph& self) {
    std::map<std::string, Dim> sizes;
    for (const auto& [name, bounds] : named_sizes(self)) sizes.emplace(name, Dim(name, bounds));
    return sizes;
  });
  graph.def(
      "specialize",
      [](const Graph& self, const DimValues& values) {
        return without_gil([&] { return specialize(self, values); });
      },
      "values"_a);
  graph.def("num_nodes", &Graph::num_nodes);
  graph.def(
      "text",
      [](const Graph& self, bool provenance) { return to_text(self, {.provenance = provenance}); },
      "provenance"_a, nb::call_guard<nb::gil_scoped_release>());
  graph.def(
      "save",
      [](const Graph& self, const Path& path) {
        internal::throw_if_error(save(self, path.string()));
      },
      "path"_a, nb::call_guard<nb::gil_scoped_release>());
  graph.def(
      "stablehlo",
      [](const Graph& self, const DimValues& sizes) {
        return without_gil([&] { return internal::to_stablehlo(self, sizes); });
      },
      "sizes"_a);
  graph.def(
      "html", [](const Graph& self) { return internal::to_html(self); },
      nb::call_guard<nb::gil_scoped_release>());
  graph.def("serialize", [](const Graph& self) {
    const std::string data = without_gil([&] { return serialize(self); });
    return nb::bytes(data.data(), data.size());
  });
  bind_roles(graph);
  bind_transforms(graph);
  core.def(
      "deserialize",
      [](const nb::bytes& data) {
        const std::string_view view(data.c_str(), data.size());
        return without_gil([&] { return deserialize(view); });
      },
      "data"_a);
  core.def(
      "load", [](const Path& path) { return without_gil([&] { return load(path.string()); }); },
      "path"_a);
}

}  // namespace plait::python
