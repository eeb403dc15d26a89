#include "plait/interop/onnx/import.h"

#include <limits>
#include <set>
#include <utility>
#include <vector>

#include "plait/graph/core/buffer.h"
#include "plait/graph/io/file_kinds.h"
#include "plait/graph/io/scanner.h"
#include "plait/interop/onnx/bounds_search.h"
#include "plait/interop/onnx/optional_inputs.h"
#include "plait/interop/onnx/parameters.h"
#include "plait/interop/onnx/signature.h"
#include "plait/interop/onnx/translator.h"

namespace plait::internal::onnx {
namespace {

file::Model parse_model(std::string_view bytes) {
  if (bytes.empty()) fail("the file is empty.");
  if (bytes.size() > std::numeric_limits<int>::max()) {
    fail("an ONNX file is at most 2 GiB. Save the model with external data.");
  }
  file::Model model;
  if (!model.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) || !model.has_graph()) {
    check_is_no_stand_in(bytes);
    fail("this is not a binary ONNX model, or it is cut short, or its graphs nest too deep.");
  }
  return model;
}

class Importer {
 public:
  Importer(const file::Model& model, const ImportOptions& options)
      : model_(model),
        options_(options),
        translator_(model, options.path),
        scope_{.opset = translator_.opset()} {}

  ImportedModel run(const std::vector<Initializer>& initializers) && {
    define_inputs();
    define_initializers(initializers);
    const file::Graph& source = model_.graph();
    const Tensors outputs = as_tensors(translator_.run_body(source, scope_));
    std::vector<std::string> names;
    for (int i = 0; i < source.output_size(); ++i) {
      // With symbolic inputs, exporters often declare the sizes that their example happened to
      // have.
      const bool check_sizes = signature_.sizes.empty() && options_.constants.empty();
      check_output_type(source.output(i), outputs[i].type(), check_sizes);
      names.push_back(source.output(i).name());
    }
    ImportedModel result;
    GraphData graph = finish(outputs, names, result.parameters);
    check_graph(graph);
    result.graph = Graph(std::move(graph));
    result.files = translator_.tensors().external_files();
    if (!options_.path.empty()) result.files.push_back(options_.path);
    return result;
  }

 private:
  void define_inputs() {
    signature_ = read_signature(model_.graph(), options_);
    for (const auto& [name, type] : signature_.inputs) {
      if (options_.parameters && (name + ".").starts_with(absl::StrCat(kParameterTree, "."))) {
        fail("the input ", quote(name), " has the name that --params gives to the parameters.");
      }
      scope_.define(name, translator_.trace().add_input(name, type));
    }
    for (const auto& [name, array] : options_.constants) {
      scope_.define(name, initializer(copy_to_host(array)));
    }
  }

  void define_initializers(const std::vector<Initializer>& initializers) {
    std::set<std::string_view> listed;
    for (const file::ValueInfo& input : model_.graph().input()) listed.insert(input.name());
    for (const Initializer& source : initializers) {
      if (options_.constants.contains(source.key)) continue;
      const Value value = initializer(translator_.tensors().read(*source.tensor));
      scope_.define(source.key, value);
      if (source.role) {
        translator_.known_values().mark_parameter(value.tensor);
        parameters_.emplace_back(source, value.tensor);
      } else if (listed.contains(source.key)) {
        translator_.known_values().mark_optional_input(value.tensor);
        optional_inputs_.emplace_back(source.key, value.tensor);
      }
    }
  }

  // Drops the dead nodes, and makes inputs of the parameters' constants.
  GraphData finish(const Tensors& outputs, const std::vector<std::string>& names,
                   std::map<std::string, Array>& arrays) {
    Trace& trace = translator_.trace();
    GraphData graph = trace.graph();
    for (size_t i = 0; i < outputs.size(); ++i) {
      graph.outputs.push_back({names[i], trace.resolve(outputs[i])});
    }
    std::vector<bool> keep = find_live_nodes(graph);
    const std::vector<NodeId> producers = find_producers(graph);
    std::vector<NamedValue> inputs;
    for (const auto& [source, tensor] : parameters_) {
      const ValueId value = trace.resolve(tensor);
      const NodeId node = producers[value];
      if (!keep[node] || translator_.known_values().was_required(tensor)) continue;
      keep[node] = false;
      const std::string name = absl::StrCat(kParameterTree, ".", source.name);
      inputs.push_back({name, value});
      graph.set_role(name, *source.role);
      arrays.emplace(name, graph.nodes[node].attributes.array("value"));
    }
    for (const auto& [name, tensor] : optional_inputs_) {
      const NodeId node = producers[trace.resolve(tensor)];
      const bool is_fixed = translator_.known_values().was_required(tensor);
      keep[node] = keep[node] || is_fixed;  // so that a run can refuse another value
      make_optional_input(graph.nodes[node], name, is_fixed);
    }
    graph.inputs.insert(graph.inputs.begin(), inputs.begin(), inputs.end());
    return compacted(std::move(graph), keep);
  }

  const file::Model& model_;
  const ImportOptions& options_;
  Translator translator_;
  Signature signature_;
  Scope scope_;
  std::vector<std::pair<Initializer, Tensor>> parameters_;
  std::vector<std::pair<std::string, Tensor>> optional_inputs_;
};

}  // namespace

absl::StatusOr<ImportedModel> import_model(std::string_view bytes, const ImportOptions& options) {
  return guarded([&] {
    file::Model model = parse_model(bytes);
    const std::vector<Initializer> initializers =
        options.parameters ? separate_parameters(model) : constant_initializers(model);
    ImportedModel imported = import_within_bounds(
        model.graph(), options,
        [&](const ImportOptions& narrowed) { return Importer(model, narrowed).run(initializers); });
    const std::string lost =
        options.parameters ? warning_of_lost_names(model, imported.parameters) : "";
    if (!lost.empty()) imported.warnings.push_back(lost);
    return imported;
  });
}

absl::StatusOr<Graph> import_graph(std::string_view bytes) {
  return guarded([&] { return value_or_throw(import_model(bytes, {})).graph; });
}

}  // namespace plait::internal::onnx
