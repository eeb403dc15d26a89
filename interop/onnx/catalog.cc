#include "plait/interop/onnx/catalog.h"

#include <set>
#include <string>
#include <vector>

#include "plait/graph/io/scanner.h"
#include "plait/interop/onnx/converters.h"
#include "plait/interop/onnx/refusal.h"
#include "plait/interop/onnx/tensors.h"

namespace plait::internal::onnx {
namespace {

template <class Message>
using List = google::protobuf::RepeatedPtrField<Message>;

bool is_standard_domain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

int64_t standard_opset(const List<file::Opset>& opsets, int64_t fallback) {
  int64_t version = 0;
  // Of several, ONNX says that the highest holds.
  for (const file::Opset& opset : opsets) {
    if (is_standard_domain(opset.domain())) version = std::max(version, opset.version());
  }
  return version > 0 ? version : fallback;
}

// Finds all that a model uses and Plait lacks.
class Inventory {
 public:
  Inventory(const Catalog& catalog, const file::Graph& graph) : catalog_(catalog) {
    for (const file::ValueInfo& value : graph.input()) check_declared_type(value);
    for (const file::ValueInfo& value : graph.output()) check_declared_type(value);
    add_graph(graph, catalog.opset());
    while (!open_.empty()) {
      const auto [nodes, opset] = open_.back();
      open_.pop_back();
      for (const file::Node& node : *nodes) check_node(node, opset);
    }
  }

  int64_t node_count() const { return node_count_; }

  void refuse_if_lacking() const {
    if (ops_.empty() && types_.empty()) return;
    std::string text = "the model uses what Plait cannot import:";
    for (const auto& [op, count] : ops_) {
      absl::StrAppend(&text, "\n  the op ", op, " (", count, count == 1 ? " node)" : " nodes)");
    }
    for (const auto& [type, user] : types_) absl::StrAppend(&text, "\n  ", type, " (", user, ")");
    refuse(text);
  }

 private:
  void add_graph(const file::Graph& graph, int64_t opset) {
    open_.emplace_back(&graph.node(), opset);
    for (const file::Tensor& tensor : graph.initializer()) {
      check_element_type(tensor.data_type(), quote(tensor.name()));
    }
    if (graph.sparse_initializer_size() > 0) types_.emplace("sparse tensors", "an initialiser");
  }

  void check_element_type(int64_t code, const std::string& user) {
    if (!find_dtype(code)) types_.emplace("the element type " + element_type_name(code), user);
  }

  void check_declared_type(const file::ValueInfo& value) {
    const file::Type& type = value.type();
    if (type.has_sequence_type() || type.has_map_type() || type.has_optional_type()) {
      const char* kind = type.has_sequence_type() ? "a sequence"
                         : type.has_map_type()    ? "a map"
                                                  : "an optional";
      types_.emplace(absl::StrCat(kind, " as an input or an output"), quote(value.name()));
    } else if (type.tensor_type().elem_type() != 0) {
      check_element_type(type.tensor_type().elem_type(), quote(value.name()));
    }
  }

  void check_node(const file::Node& node, int64_t opset) {
    ++node_count_;
    for (const file::Attribute& attribute : node.attribute()) {
      if (attribute.has_g()) add_graph(attribute.g(), opset);
      if (attribute.has_t()) check_element_type(attribute.t().data_type(), "a constant");
      if (node.op_type() == "Cast" && attribute.name() == "to" && attribute.has_i()) {
        check_element_type(attribute.i(), "a Cast");
      }
    }
    if (const file::Function* function = catalog_.function_of(node)) {
      if (called_.insert(function).second) {
        open_.emplace_back(&function->node(), catalog_.opset_of(*function));
      }
    } else if (is_standard(node)) {
      check_standard_op(node.op_type(), opset);
    } else {
      ++ops_[printable(node.domain() + "." + node.op_type())];
    }
  }

  void check_standard_op(const std::string& op, int64_t opset) {
    if (opset == 0) fail("the model uses ", printable(op), ", but names no opset for it.");
    if (opset > kNewestOpset) {
      refuse("the model has opset ", opset, ", in which any op may have a new meaning. Plait ",
             "knows those up to ", kNewestOpset, ".\nExport it for one of them, or convert it ",
             "with onnx.version_converter.");
    }
    const Converter* converter = find_converter(op);
    if (converter == nullptr) {
      ++ops_[quote_if_needed(op)];
    } else if (opset < converter->first_opset) {
      ++ops_[absl::StrCat(op, " before opset ", converter->first_opset)];
    }
  }

  const Catalog& catalog_;
  std::vector<std::pair<const List<file::Node>*, int64_t>> open_;  // with their opsets
  std::set<const file::Function*> called_;
  std::map<std::string, int64_t> ops_;
  std::map<std::string, std::string> types_;  // with the first user of each
  int64_t node_count_ = 0;
};

}  // namespace

bool is_standard(const file::Node& node) { return is_standard_domain(node.domain()); }

Catalog::Catalog(const file::Model& model) : opset_(standard_opset(model.opset_import(), 0)) {
  for (const file::Function& function : model.functions()) {
    const FunctionKey key(function.domain(), function.name(), function.overload());
    if (!functions_.emplace(key, &function).second) {
      fail("the model defines the function ", quote(function.name()), " twice.");
    }
  }
  const Inventory inventory(*this, model.graph());
  inventory.refuse_if_lacking();
  node_count_ = inventory.node_count();
}

int64_t Catalog::opset_of(const file::Function& function) const {
  return standard_opset(function.opset_import(), opset_);
}

const file::Function* Catalog::function_of(const file::Node& node) const {
  const auto found = functions_.find({node.domain(), node.op_type(), node.overload()});
  return found == functions_.end() ? nullptr : found->second;
}

}  // namespace plait::internal::onnx
