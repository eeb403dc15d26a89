#include "plait/interop/onnx/parameters.h"

#include <algorithm>
#include <map>
#include <set>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "plait/graph/io/scanner.h"
#include "plait/interop/onnx/import.h"
#include "plait/interop/onnx/refusal.h"
#include "plait/interop/onnx/tensors.h"
#include "plait/interop/onnx/torch_metadata.h"

namespace plait::internal::onnx {
namespace {

// Before it, every initialiser had to be listed as an input.
constexpr int64_t kIrWithConstantInitializers = 4;

bool is_identity(const file::Node& node) {
  return node.op_type() == "Identity" && node.input_size() == 1 && node.output_size() == 1;
}

bool holds_floats(const file::Tensor& tensor) {
  const std::optional<DType> dtype = find_dtype(tensor.data_type());
  return dtype && is_float(*dtype);
}

bool has_any(const std::string& text, std::initializer_list<const char*> parts) {
  return std::ranges::any_of(parts,
                             [&](const char* part) { return absl::StrContains(text, part); });
}

void count_reads(const file::Graph& graph, std::map<std::string, int64_t>& reads) {
  for (const file::Node& node : graph.node()) {
    for (const std::string& name : node.input()) ++reads[name];
    for (const file::Attribute& attribute : node.attribute()) {
      if (attribute.has_g()) count_reads(attribute.g(), reads);
    }
  }
  for (const file::ValueInfo& output : graph.output()) ++reads[output.name()];
}

bool is_statistic(const file::Node& node, int input) {
  return node.op_type() == "BatchNormalization" && node.output_size() == 1 && input >= 3;
}

bool is_setting(const file::Node& node, int input) {
  static const std::set<std::string_view> kOps = {
      "Clip", "DequantizeLinear", "Dropout", "Equal", "Greater",        "GreaterOrEqual",
      "Less", "LessOrEqual",      "Pad",     "Pow",   "QuantizeLinear", "Where"};
  return input > 0 && kOps.contains(node.op_type());
}

// The names that are read, directly or through Identity, only where `is_special` holds.
std::set<std::string> read_only_as(const file::Graph& graph,
                                   bool (*is_special)(const file::Node&, int input)) {
  std::set<std::string> special;
  std::set<std::string> others;
  for (int position = graph.node_size() - 1; position >= 0; --position) {
    const file::Node& node = graph.node(position);
    for (int i = 0; i < node.input_size(); ++i) {
      const bool holds = is_identity(node)
                             ? special.contains(node.output(0)) && !others.contains(node.output(0))
                             : is_special(node, i);
      (holds ? special : others).insert(node.input(i));
    }
  }
  std::erase_if(special, [&](const std::string& name) { return others.contains(name); });
  return special;
}

class Separator {
 public:
  explicit Separator(file::Model& model)
      : model_(model),
        graph_(*model.mutable_graph()),
        sources_(read_torch_signature(graph_)),
        initializers_(constant_initializers(model)) {
    for (const Initializer& initializer : initializers_) {
      if (holds_floats(*initializer.tensor)) floats_.emplace(initializer.key, initializer.tensor);
    }
    for (const auto& [placeholder, source] : sources_) source_named_.emplace(source.name, &source);
    count_reads(graph_, reads_);
    if (model.ir_version() < kIrWithConstantInitializers) return;
    for (const file::ValueInfo& input : graph_.input()) listed_.insert(input.name());
  }

  std::vector<Initializer> run() && {
    if (sources_.empty()) {
      separate_identities();
    } else {
      for (const TorchCall& call : read_torch_calls(graph_, sources_)) separate_arguments(call);
    }
    const std::set<std::string> statistics = read_only_as(graph_, is_statistic);
    const std::set<std::string> settings = read_only_as(graph_, is_setting);
    for (Initializer& initializer : initializers_) {
      const auto& [key, name, tensor, role] = initializer;
      if (!holds_floats(*tensor) || name.empty()) continue;
      const auto source = source_named_.find(name);
      const bool is_buffer = source != source_named_.end() && !source->second->is_parameter;
      const bool is_weight =
          !statistics.contains(key) &&
          (tensor->dims_size() > 0 || is_learned_scalar(name, settings.contains(key)));
      if (is_weight || listed_.contains(key)) {
        initializer.role = is_weight && !is_buffer ? Role::trainable : Role::frozen;
      }
    }
    return std::move(initializers_);
  }

 private:
  // Returns the key. Without a name, the copy stays a constant.
  std::string copy_of(const file::Tensor* tensor, const std::string& name) {
    std::string key = name.empty() ? tensor->name() + " (constant)" : name + " (parameter)";
    if (copies_.insert(key).second) initializers_.push_back({key, name, tensor});
    return key;
  }

  // PyTorch's older exporter gives a shared tensor its other names by Identity nodes.
  void separate_identities() {
    std::set<std::string> outputs;
    for (const file::ValueInfo& output : graph_.output()) outputs.insert(output.name());
    for (file::Node& node : *graph_.mutable_node()) {
      if (!is_identity(node) || !floats_.contains(node.input(0))) continue;
      // One that is named after its op, or is all that reads the tensor, is a step of the model.
      const std::string& name = node.output(0);
      if (reads_[node.input(0)] == 1 || outputs.contains(name) || is_all_digits(name) ||
          has_any(absl::AsciiStrToLower(name), {"identity", "/read"})) {
        continue;
      }
      const file::Tensor* tensor = floats_[name] = floats_.at(node.input(0));
      node.set_input(0, copy_of(tensor, name));
    }
  }

  // Its newer one leaves no such nodes, and even shares a parameter with an equal number. But the
  // nodes of a call say which parameters that took, and they read them in the same order.
  void separate_arguments(const TorchCall& call) {
    std::vector<std::string*> reads;
    for (const int position : call.nodes) {
      for (std::string& name : *graph_.mutable_node(position)->mutable_input()) {
        if (floats_.contains(name)) reads.push_back(&name);
      }
    }
    if (reads.size() == call.arguments.size()) {
      for (size_t i = 0; i < reads.size(); ++i) *reads[i] = key_for(*reads[i], *call.arguments[i]);
      return;
    }
    for (std::string* read : reads) {
      const auto source = source_named_.find(*read);
      if (source == source_named_.end() || reads_[*read] == 1 ||
          std::ranges::count(call.arguments, source->second) > 0) {
        continue;
      }
      if (const TorchSource* argument = counterpart_of(*read, call)) {
        *read = key_for(*read, *argument);
        continue;
      }
      const file::Tensor* tensor = floats_.at(*read);
      const auto lost = std::ranges::find_if(call.arguments, [&](const TorchSource* argument) {
        return argument->is_parameter && !floats_.contains(argument->name);
      });
      if (lost != call.arguments.end() && tensor->dims_size() > 0) refuse_tie(*read, **lost);
      *read = copy_of(tensor, "");
    }
  }

  // The call's only weight, if `stored` is "fc.weight". The exporter may have dropped others, such
  // as a bias of zeros. A call with buffers is a batch norm, whose nodes may be the layer before
  // it.
  static const TorchSource* counterpart_of(const std::string& stored, const TorchCall& call) {
    const auto last_part = [](const std::string& name) { return name.substr(name.rfind('.') + 1); };
    const TorchSource* found = nullptr;
    for (const TorchSource* argument : call.arguments) {
      if (!argument->is_parameter) return nullptr;
      if (last_part(argument->name) != last_part(stored)) continue;
      if (found != nullptr) return nullptr;
      found = argument;
    }
    return found;
  }

  // For the initialiser `stored`, where a node reads it in place of `source`.
  std::string key_for(const std::string& stored, const TorchSource& source) {
    if (stored == source.name) return stored;
    const file::Tensor* tensor = floats_.at(stored);
    if (source_named_.contains(stored)) {
      // With one reader it is not shared. That is a layer into which a batch norm was folded.
      if (reads_[stored] == 1) return stored;
      if (floats_.contains(source.name) ||
          stand_in_.try_emplace(&source, stored).first->second != stored) {
        refuse_tie(stored, source);
      }
      return copy_of(tensor, source.name);
    }
    // The exporter made it from the source, as by a transpose, so it cannot have that name.
    const bool is_first = first_source_.try_emplace(stored, &source).first->second == &source;
    return is_first ? stored : copy_of(tensor, source.name + "/" + stored);
  }

  [[noreturn]] static void refuse_tie(const std::string& stored, const TorchSource& source) {
    refuse("--params: the exporter stored ", quote(stored), " and ", quote(source.name),
           " as one tensor, since they are equal, and they cannot be told apart. Export with "
           "optimize=False.");
  }

  // Exporters store plain numbers, such as an exponent or an epsilon, as initialisers too.
  bool is_learned_scalar(const std::string& name, bool is_only_a_setting) const {
    if (!sources_.empty()) {
      const auto source = source_named_.find(name);
      return source != source_named_.end() && source->second->is_parameter;
    }
    if (is_all_digits(name) || name.starts_with('/') || name.starts_with("val_") ||
        name.starts_with("_v_") ||
        has_any(name, {"::", "_output_", "scalar_tensor", "ortshared_"})) {
      return false;
    }
    // PyTorch gives any other name only to what a module holds.
    if (model_.producer_name() == "pytorch") return true;
    return !is_only_a_setting &&
           !has_any(absl::AsciiStrToLower(name), {"const", "eps", "/x:0", "/y:0"});
  }

  const file::Model& model_;
  file::Graph& graph_;
  const TorchSources sources_;
  std::vector<Initializer> initializers_;
  std::map<std::string, const file::Tensor*> floats_;
  std::map<std::string, const TorchSource*> source_named_;
  std::map<std::string, int64_t> reads_;  // in the model as it came
  std::set<std::string> listed_;
  std::set<std::string> copies_;
  std::map<const TorchSource*, std::string> stand_in_;
  std::map<std::string, const TorchSource*> first_source_;
};

}  // namespace

std::vector<Initializer> constant_initializers(const file::Model& model) {
  std::vector<Initializer> initializers;
  for (const file::Tensor& tensor : model.graph().initializer()) {
    initializers.push_back({tensor.name(), tensor.name(), &tensor});
  }
  return initializers;
}

std::vector<Initializer> separate_parameters(file::Model& model) { return Separator(model).run(); }

std::string warning_of_lost_names(const file::Model& model,
                                  const std::map<std::string, Array>& parameters) {
  for (const auto& [placeholder, source] : read_torch_signature(model.graph())) {
    if (!source.is_parameter || parameters.contains(absl::StrCat(kParameterTree, ".", source.name)))
      continue;
    return absl::StrCat(
        "the module's parameter ", quote(source.name),
        " is not in the model. Unless it is tied or unused, the exporter has folded or "
        "dropped it. To train the module's own parameters, export with optimize=False.");
  }
  for (const auto& [name, array] : parameters) {
    if (!absl::StrContains(name, "onnx::")) continue;
    return absl::StrCat(
        "the exporter has made ", quote(name),
        " by transposing or folding parameters. To train the module's own, export with "
        "do_constant_folding=False.");
  }
  return "";
}

}  // namespace plait::internal::onnx
