// Passes whose rules are written in Python, pipelines, and the rewrites that look into a graph.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/tuple.h>

#include "plait/exec/pipeline/pipeline.h"
#include "plait/exec/pipeline/plugin.h"
#include "plait/graph/type_rules/subgraph.h"
#include "plait/python/extension/callbacks.h"
#include "plait/rewrite/autocast.h"
#include "plait/rewrite/decompose/lapack.h"
#include "plait/rewrite/passes/decompose_graph.h"
#include "plait/rewrite/passes/extract.h"
#include "plait/rewrite/passes/node_replacement.h"
#include "plait/rewrite/passes/pattern.h"
#include "plait/rewrite/passes/taps.h"
#include "plait/trace/trace.h"

namespace plait::python {
namespace {

using namespace nb::literals;
using internal::Tensors;
using Names = std::vector<std::string>;
using Formula = std::function<Tensor(Tensors)>;

// Its factorisations need only do what LAPACK's do.
Graph with_lapack_calls(const Graph& graph) {
  return internal::replace_nodes(graph, "to_torch", [](const Graph& part) {
    return [part](internal::NodeId id, const internal::Replayer& earlier) {
      const internal::Node& node = part.data().nodes[id];
      if (info(node.op).family != internal::Family::linalg) return internal::Replacement{};
      const internal::Rewriting without_provenance(internal::Node{.op = node.op});
      const auto call = [&](const Tensors& x) {
        return internal::Trace::current().append(node.op, x, node.attributes);
      };
      return internal::Replacement{node.results,
                                   around_lapack_call(node.op, earlier.tensors_of(node.operands),
                                                      part.data().types_of(node.results), call)};
    };
  });
}

internal::FlatFunction flat_formula(const Formula& formula) {
  return [formula](const Tensors& inputs) {
    return internal::result_leaves(calling_python([&] { return formula(inputs); }));
  };
}

void bind_pass_kinds(nb::module_& core) {
  const nb::class_<Pass> pass(core, "Pass");
  core.def(
      "graph_pass",
      [](const std::string& name, const std::function<Graph(Graph)>& function) {
        return Pass(name, [function](const Graph& graph) {
          return calling_python([&] { return function(graph); });
        });
      },
      "name"_a, "function"_a);
  core.def(
      "node_pass",
      [](const std::string& name, const std::function<Tensors(NodeView, Tensors)>& rule) {
        return node_pass(name, [rule](const NodeView& node, const Tensors& operands) {
          return calling_python([&] { return rule(node, operands); });
        });
      },
      "name"_a, "rule"_a);
  core.def(
      "pattern_pass",
      [](const std::string& name, const Formula& pattern, const Formula& replacement,
         const std::vector<std::tuple<std::string, DType, Shape>>& examples) {
        std::vector<NamedType> inputs;
        for (const auto& [input, dtype, shape] : examples)
          inputs.push_back({input, {dtype, shape}});
        return internal::flat_pattern_pass(name, flat_formula(pattern), flat_formula(replacement),
                                           inputs);
      },
      "name"_a, "pattern"_a, "replacement"_a, "examples"_a);
  core.def(
      "serve_passes",
      [](const std::vector<Pass>& passes, const std::filesystem::path& folder) {
        internal::serve_passes([&] { return passes; }, folder.c_str());
        raise_what_was_set_aside(
            Error("A pass of this plugin has failed: it raised this exception."));
      },
      "passes"_a, "folder"_a);
}

// Without a text, the pipeline is `own` itself.
auto rewrite_and_report(const Graph& graph, const std::optional<std::string>& text,
                        const std::vector<Pass>& own) {
  Pipeline pipeline;
  if (text) pipeline = internal::value_or_throw(Pipeline::parse(*text, own));
  for (size_t i = 0; !text && i < own.size(); ++i) pipeline.append(own[i]);
  std::vector<PassReport> reports;
  const Graph result = with_callbacks([&] { return pipeline(graph, {}, &reports); });
  std::vector<std::tuple<std::string, std::optional<int64_t>, std::vector<nb::str>>> rows;
  for (const auto& [name, matches, warnings] : reports) {
    std::vector<nb::str> texts;
    for (const std::string& warning : warnings) texts.push_back(lenient_text(warning));
    rows.emplace_back(name, matches, texts);
  }
  return std::pair(result, rows);
}

void bind_policies(nb::module_& core) {
  nb::class_<AutocastOptions>(core, "AutocastOptions")
      .def(
          "__init__",
          [](AutocastOptions* self, DType dtype, const std::map<std::string, std::string>& policy) {
            AutocastOptions options = {.dtype = dtype};
            for (const auto& [key, name] : policy) {
              options.policy.overrides[key] =
                  internal::cast_class_of({{"cast_class", name}}).value();
            }
            new (self) AutocastOptions(options);
          },
          "dtype"_a, "policy"_a)
      .def("policy",
           [](const AutocastOptions& self) {
             std::map<std::string, std::string> policy;
             for (const auto& [key, cast_class] : self.policy.overrides) {
               policy[key] = internal::kCastClassNames.at(static_cast<size_t>(cast_class));
             }
             return policy;
           })
      .def("dtype", [](const AutocastOptions& self) { return to_string(self.dtype); })
      .def(
          "save",
          [](const AutocastOptions& self, const std::filesystem::path& path) {
            internal::throw_if_error(save_policy(self, path.string()));
          },
          "path"_a)
      .def("text", [](const AutocastOptions& self) { return to_text(self); });
  core.def(
      "load_policy",
      [](const std::filesystem::path& path) {
        return without_gil([&] { return load_policy(path.string()); });
      },
      "path"_a);
  core.def(
      "autocast",
      [](const Graph& graph, const AutocastOptions& options) {
        return without_gil([&] { return autocast(graph, options); });
      },
      "graph"_a, "options"_a);
}

}  // namespace

void bind_passes(nb::module_& core) {
  bind_pass_kinds(core);
  bind_policies(core);
  core.def("rewrite", rewrite_and_report, "graph"_a, "pipeline"_a.none(), "own"_a);
  core.def(
      "tap",
      [](const Graph& graph, const Names& places) {
        return without_gil([&] { return tap(graph, places); });
      },
      "graph"_a, "places"_a);
  core.def(
      "extract",
      [](const Graph& graph, const std::string& scope, const Names& start, const Names& end) {
        return without_gil([&] { return extract(graph, {scope, start, end}); });
      },
      "graph"_a, "scope"_a, "start"_a, "end"_a);
  core.def(
      "decompose_all_but",
      [](const Graph& graph, const Names& kept) {
        DecomposeOptions options;
        for (const internal::OpInfo& op : internal::all_ops()) {
          if (op.family == internal::Family::composite && std::ranges::count(kept, op.name) == 0)
            options.ops.emplace_back(op.name);
        }
        return without_gil([&] { return decompose(graph, options); });
      },
      "graph"_a, "kept"_a);
  core.def(
      "with_lapack_calls",
      [](const Graph& graph) {
        return without_gil(
            [&] { return internal::guarded([&] { return with_lapack_calls(graph); }); });
      },
      "graph"_a);
}

}  // namespace plait::python
