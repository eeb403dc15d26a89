// Captures whose function is written in Python.
#include "plait/trace/capture.h"

#include <nanobind/stl/function.h>
#include <nanobind/stl/tuple.h>

#include <exception>

#include "absl/cleanup/cleanup.h"
#include "plait/python/extension/bindings.h"
#include "plait/python/extension/op_binder.h"
#include "plait/rewrite/subgraphs/custom_derivatives.h"
#include "plait/trace/subgraph.h"
#include "plait/trace/trace.h"

namespace plait::python {
namespace {

using namespace nb::literals;
using internal::Tensors;

using Inputs = std::vector<std::tuple<std::string, DType, Sizes>>;
using Body = std::function<std::vector<std::pair<std::string, Tensor>>(Tensors)>;
using ListFunction = std::function<Tensors(Tensors)>;
using Rule = std::function<std::vector<std::optional<Tensor>>(Tensors)>;

thread_local internal::Provenance python_origin;

// `capture_flat` would turn a Python exception into a status, without its type and traceback.
Graph capture_body(const Body& body, const Inputs& inputs) {
  std::vector<NamedType> types;
  for (const auto& [name, dtype, shape] : inputs) types.push_back({name, {dtype, shape_of(shape)}});
  const absl::Cleanup restore = [outer = std::exchange(python_origin, {})] {
    python_origin = outer;
  };
  std::exception_ptr raised;
  absl::StatusOr<Graph> graph = internal::capture_flat(
      [&](const Tensors& tensors) {
        internal::Leaves<Tensor> outputs;
        try {
          for (const auto& [name, tensor] : body(tensors)) outputs.add(tensor, name);
        } catch (...) {
          raised = std::current_exception();
          throw Error("the function raised an exception.");
        }
        return outputs;
      },
      types);
  if (raised) std::rethrow_exception(raised);
  return internal::value_or_throw(std::move(graph));
}

// `rule` takes the arguments, the results and their cotangents in one list, and returns a
// cotangent or None for each argument.
Tensors custom_vjp_of_lists(const ListFunction& fn, const Rule& rule, const Tensors& arguments) {
  return internal::custom_vjp_flat(
      {}, [&](const Tensors& inputs) { return internal::result_leaves(fn(inputs)); },
      [&](const Tensors& inputs) {
        Tensors cotangents;
        for (const auto& given : rule(inputs)) cotangents.push_back(given.value_or(Tensor()));
        return internal::flatten_arguments(cotangents).leaves;
      },
      internal::flatten_arguments(arguments));
}

Tensors checkpoint_of_graph(const Graph& body, const Tensors& inputs) {
  return internal::record_call(
      internal::Op::checkpoint, [&](const Tensors& given) { return replay(body, given); }, inputs);
}

Tensors cond_of_graphs(const Tensor& predicate, const Graph& if_true, const Tensors& true_inputs,
                       const Graph& if_false, const Tensors& false_inputs) {
  return internal::record_cond(
      predicate, [&] { return replay(if_true, true_inputs); },
      [&] { return replay(if_false, false_inputs); });
}

// `step` takes the carries, an element of each sequence, the shared tensors, and an element of each
// list of keys. There must be a sequence.
Tensors scan_of_graph(const Graph& step, const Tensors& initial, const Tensors& sequences,
                      const Tensors& shared, const Tensors& keys) {
  const auto body = [&](Tensors given) {
    given.insert(given.end() - std::ssize(keys), shared.begin(), shared.end());
    return replay(step, given);
  };
  return internal::record_scan(body, initial, internal::chained(sequences, keys),
                               sequences.at(0).dim(0), false);
}

// `step` goes from the carries and the element to the next carries and the further results.
Tensors scan_of_function(const internal::Body& step, const Tensors& initial, const Tensor& sequence,
                         bool reverse) {
  return internal::record_scan(step, initial, {sequence}, sequence.dim(0), reverse);
}

struct AutocastBlock {
  AutocastOptions options;
  std::optional<AutocastScope> scope;
};

void bind_autocast_scope(nb::module_& core) {
  nb::class_<AutocastBlock>(core, "autocast_scope")
      .def(
          "__init__",
          [](AutocastBlock* self, DType dtype, bool enabled) {
            new (self) AutocastBlock{{.dtype = dtype, .enabled = enabled}};
          },
          "dtype"_a, "enabled"_a = true)
      .def("__enter__",
           [](AutocastBlock& self) {
             const PythonCall call("autocast");
             self.scope.emplace(self.options);
           })
      .def("__exit__", [](AutocastBlock& self, const nb::args&) { self.scope.reset(); });
}

struct NameBlock {
  std::string name;
  std::optional<NameScope> scope;
};

void bind_name_scope(nb::module_& core) {
  nb::class_<NameBlock>(core, "name_scope")
      .def(
          "__init__", [](NameBlock* self, const std::string& name) { new (self) NameBlock{name}; },
          "name"_a)
      .def("__enter__",
           [](NameBlock& self) {
             const PythonCall call("name_scope");
             self.scope.emplace(self.name);
           })
      .def("__exit__", [](NameBlock& self, const nb::args&) { self.scope.reset(); });
}

}  // namespace

internal::Provenance callers_line() {
  static const std::string package =
      nb::cast<std::string>(nb::module_::import_("plait").attr("__path__")[0]) + "/";
  nb::object frame = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  for (; frame.is_valid() && !frame.is_none(); frame = frame.attr("f_back")) {
    const nb::object name = frame.attr("f_code").attr("co_filename");
    const auto bytes = nb::steal<nb::bytes>(PyUnicode_EncodeFSDefault(name.ptr()));
    if (!bytes.is_valid()) throw nb::python_error();
    const std::string file = bytes.c_str();
    if (!file.starts_with(package)) return {file, nb::cast<int32_t>(frame.attr("f_lineno"))};
  }
  return {};
}

PythonCall::PythonCall(const char* name) {
  if (!internal::Trace::any_open()) internal::fail(name, ": no function is being captured.");
  const bool is_users = python_origin.file.empty();
  if (is_users) users_call_.emplace(name, std::source_location());
  internal::Trace::current().origin() =
      internal::Origin{.name = name, .provenance = is_users ? callers_line() : python_origin};
}

PythonCall::~PythonCall() { internal::Trace::current().origin().reset(); }

void bind_capture(nb::module_& core) {
  core.def("capture", capture_body, "body"_a, "inputs"_a);
  core.def(
      "set_origin",
      [](const std::string& file, int32_t line, const std::string& scope) {
        python_origin = {.file = file, .line = line, .scope = scope};
      },
      "file"_a, "line"_a, "scope"_a = "");
  const OpBinder def(core);
  def(
      "replay",
      +[](const Graph& graph, const std::vector<Tensor>& inputs) { return replay(graph, inputs); },
      "graph"_a, "inputs"_a);
  def("custom_vjp", custom_vjp_of_lists, "fn"_a, "rule"_a, "arguments"_a);
  def("checkpoint", checkpoint_of_graph, "body"_a, "inputs"_a);
  def("cond", cond_of_graphs, "predicate"_a, "if_true"_a, "true_inputs"_a, "if_false"_a,
      "false_inputs"_a);
  def("scan", scan_of_graph, "step"_a, "initial"_a, "sequences"_a, "shared"_a, "keys"_a);
  def("scan_with", scan_of_function, "step"_a, "initial"_a, "sequence"_a, "reverse"_a);
  bind_autocast_scope(core);
  bind_name_scope(core);
}

}  // namespace plait::python
