#include "plait/interop/onnx/translator.h"

#include <filesystem>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/strip.h"
#include "plait/graph/io/scanner.h"
#include "plait/interop/onnx/converters.h"
#include "plait/trace/ops/create.h"

namespace plait::internal::onnx {
namespace {

// Of functions and subgraphs together. It leaves room in kMaxGraphDepth for transforms.
constexpr int kMaxDepth = 48;
constexpr size_t kMaxScopeName = 256;
constexpr int64_t kCharactersForAUnit = 64;

int deeper(const Scope& scope) {
  if (scope.depth >= kMaxDepth) {
    fail_beyond_limit("functions and subgraphs nest more than ", kMaxDepth,
                      " deep. Does a function call itself?");
  }
  return scope.depth + 1;
}

// In a function, an attribute may stand for one of the call's, and is absent if that is.
AttributeMap attributes_of(const file::Node& node, const Scope& scope) {
  AttributeMap attributes;
  for (const file::Attribute& given : node.attribute()) {
    const file::Attribute* attribute = &given;
    if (!given.ref_attr_name().empty()) {
      if (scope.arguments == nullptr) {
        fail("the attribute ", quote(given.name()), " refers to a call, but is in no function.");
      }
      const auto argument = scope.arguments->find(given.ref_attr_name());
      if (argument == scope.arguments->end()) continue;
      attribute = argument->second;
    }
    if (!attributes.emplace(given.name(), attribute).second) {
      fail("the attribute ", quote(given.name()), " is given twice.");
    }
  }
  return attributes;
}

// Exporters name nodes by their modules: "/layer1/conv1/Conv".
std::string scope_name(const file::Node& node) {
  const bool is_usable = node.name().size() <= kMaxScopeName && is_utf8(node.name());
  return is_usable ? std::string(absl::StripPrefix(node.name(), "/")) : "";
}

std::string describe(const file::Node& node, int32_t position, bool is_nested) {
  return absl::StrCat(is_nested ? "in node " : "node ", position, ", ", printable(node.op_type()),
                      node.name().empty() ? "" : " " + quote(node.name()));
}

}  // namespace

void Scope::define(const std::string& name, Value value) {
  if (!values.emplace(name, std::move(value)).second) fail(quote(name), " is defined twice.");
}

const Value* Scope::find_or_null(const std::string& name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer) {
    if (const auto found = scope->values.find(name); found != scope->values.end()) {
      return &found->second;
    }
  }
  return nullptr;
}

const Value& Scope::find(const std::string& name) const {
  const Value* value = find_or_null(name);
  if (value == nullptr) fail(quote(name), " is not defined before it is used.");
  return *value;
}

Translator::Translator(const file::Model& model, const std::string& path)
    : catalog_(model),
      budget_(catalog_.node_count()),
      tensors_(path),
      trace_(Trace::Kind::root),
      known_values_(trace_, budget_),
      position_{.file = path.empty() ? "model"
                                     : printable(std::filesystem::path(path).filename().string())} {
  trace_.origin() = Origin{.name = "import"};
}

void Translator::spend_on_name(const std::string& name) {
  budget_.spend(1 + std::ssize(name) / kCharactersForAUnit);
}

Values Translator::run_body(const file::Graph& graph, Scope& scope) {
  run_nodes(graph.node(), scope);
  Values results;
  for (const file::ValueInfo& output : graph.output()) {
    spend_on_name(output.name());
    results.push_back(scope.find(output.name()));
  }
  return results;
}

Values Translator::run_subgraph(const file::Graph& graph, const Values& arguments,
                                const Scope& outer) {
  if (std::ssize(arguments) != graph.input_size()) {
    fail("its graph takes ", graph.input_size(), " inputs, but gets ", arguments.size(), ".");
  }
  budget_.spend(1);
  Scope scope{&outer, outer.opset, deeper(outer), outer.arguments};
  for (int i = 0; i < graph.input_size(); ++i) {
    spend_on_name(graph.input(i).name());
    scope.define(graph.input(i).name(), arguments[i]);
  }
  for (const file::Tensor& tensor : graph.initializer()) {
    spend_on_name(tensor.name());
    scope.define(tensor.name(), initializer(tensors_.read(tensor)));
  }
  return run_body(graph, scope);
}

void Translator::run_nodes(const Nodes& nodes, Scope& scope) {
  std::optional<Origin>& origin = Trace::current().origin();
  const absl::Cleanup restore = [&origin, saved = origin] { origin = saved; };
  for (const file::Node& node : nodes) {
    if (scope.depth == 0) ++position_.line;
    origin = Origin{.name = node.op_type(), .provenance = position_};
    origin->provenance.scope = scope_name(node);
    try {
      run_node(node, scope);
      ++nodes_done_;
    } catch (const NodeError&) {
      throw;
    } catch (const Error& error) {
      const std::string prefix =
          absl::StrCat(location_prefix(Trace::current().place()), node.op_type(), ": ");
      throw NodeError(std::string(absl::StripPrefix(error.what(), prefix)), error.code(),
                      {describe(node, position_.line, scope.depth > 0), nodes_done_,
                       named_sizes_at(node, scope)});
    }
  }
}

Ints Translator::named_sizes_at(const file::Node& node, const Scope& scope) {
  Ints sizes;
  for (const std::string& name : node.input()) {
    const Value* value = scope.find_or_null(name);
    if (value == nullptr || value->is_absent()) continue;
    for (const Tensor& tensor : value->sequence ? *value->sequence : Tensors{value->tensor}) {
      sizes = joined(std::move(sizes), tensor.type().shape, known_values_.named_sizes_in(tensor));
    }
  }
  std::erase_if(sizes, [](int64_t size) { return !is_named(size); });
  return sizes;
}

// What is taken from a shape no longer depends on its other sizes.
Value Translator::simplified(Value value) {
  if (value.sequence != nullptr) return value;
  const std::optional<KnownValue> known = known_values_.find_sized(value.tensor);
  if (!known) return value;
  if (const auto* array = std::get_if<Array>(&*known)) return constant(*array);
  const auto& sized = std::get<SizedValue>(*known);
  const bool is_one_size = sized.obstacle.empty() && value.tensor.type() == TensorType{i64, {}} &&
                           is_increasing(sized.elements[0].top);
  return is_one_size ? Value(full({}, sized.elements[0].top.code(), i64)) : value;
}

void Translator::run_node(const file::Node& node, Scope& scope) {
  spend_on_name(node.op_type());
  for (const file::Attribute& attribute : node.attribute()) spend_on_name(attribute.name());
  Values inputs;
  for (const std::string& name : node.input()) {
    spend_on_name(name);
    inputs.push_back(name.empty() ? Value() : scope.find(name));
  }

  Values results;
  if (const file::Function* function = catalog_.function_of(node)) {
    results = call(*function, inputs, attributes_of(node, scope), scope);
  } else {
    const GraphData& graph = Trace::current().graph();
    const int64_t recorded = std::ssize(graph.nodes);
    Operation operation(*this, scope, node, std::move(inputs), attributes_of(node, scope));
    operation.ignore("consumed_inputs");  // a hint about memory, until opset 6
    results = find_converter(node.op_type())->convert(operation).values;
    operation.check_all_was_read();
    budget_.spend(std::ssize(graph.nodes) - recorded);
  }

  for (int i = 0; i < node.output_size(); ++i) {
    const std::string& name = node.output(i);
    spend_on_name(name);
    if (name.empty()) continue;
    if (i >= std::ssize(results) || results[i].is_absent()) {
      refuse("output ", i, ", ", quote(name), ", is not supported.");
    }
    scope.define(name, simplified(std::move(results[i])));
  }
}

Values Translator::call(const file::Function& function, const Values& inputs,
                        AttributeMap attributes, const Scope& caller) {
  if (std::ssize(inputs) > function.input_size()) {
    fail("the function takes ", function.input_size(), " inputs, but gets ", inputs.size(), ".");
  }
  budget_.spend(function.opset_import_size() + function.attribute_size() +
                function.attribute_proto_size());
  std::set<std::string_view> declared(function.attribute().begin(), function.attribute().end());
  for (const file::Attribute& fallback : function.attribute_proto()) {
    declared.insert(fallback.name());
    attributes.emplace(fallback.name(), &fallback);
  }
  for (const auto& [name, attribute] : attributes) {
    if (!declared.contains(name)) fail("the function has no attribute ", quote(name), ".");
    if (attribute->has_g()) refuse("a graph as a function's ", quote(name), " is not supported.");
  }

  Scope scope{nullptr, catalog_.opset_of(function), deeper(caller), &attributes};
  for (int i = 0; i < function.input_size(); ++i) {
    spend_on_name(function.input(i));
    scope.define(function.input(i), i < std::ssize(inputs) ? inputs[i] : Value());
  }
  const NameScope label(Trace::current().origin()->provenance.scope);
  run_nodes(function.node(), scope);
  Values results;
  for (const std::string& name : function.output()) {
    spend_on_name(name);
    results.push_back(scope.find(name));
  }
  return results;
}

}  // namespace plait::internal::onnx
