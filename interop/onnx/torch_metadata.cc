#include "plait/interop/onnx/torch_metadata.h"

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

namespace plait::internal::onnx {
namespace {

template <class Entries>
std::string value_of(const Entries& entries, const char* key) {
  for (const file::Entry& entry : entries) {
    if (entry.key() == key) return entry.value();
  }
  return "";
}

}  // namespace

// A line is like: p_fc_weight: PARAMETER target='fc.weight'
TorchSources read_torch_signature(const file::Graph& graph) {
  const std::string signature =
      value_of(graph.metadata_props(), "pkg.torch.export.ExportedProgram.graph_signature");
  TorchSources sources;
  for (const absl::string_view line : absl::StrSplit(signature, '\n')) {
    const std::vector<std::string> parts = absl::StrSplit(line, '\'');
    if (parts.size() < 3) continue;
    const bool is_parameter = parts[0].ends_with(": PARAMETER target=");
    if (is_parameter || parts[0].ends_with(": BUFFER target=") ||
        parts[0].ends_with(": CONSTANT_TENSOR target=")) {
      sources[parts[0].substr(0, parts[0].find(':'))] = {parts[1], is_parameter};
    }
  }
  return sources;
}

// A call is like: %linear : ... = call_function[...](args = (%x, %p_fc_weight), kwargs = {})
std::vector<TorchCall> read_torch_calls(const file::Graph& graph, const TorchSources& sources) {
  std::vector<TorchCall> calls;
  std::map<std::string, size_t> numbers;
  for (int position = 0; position < graph.node_size(); ++position) {
    const std::string text =
        value_of(graph.node(position).metadata_props(), "pkg.torch.onnx.fx_node");
    if (!absl::StrContains(text, "call_function")) continue;
    const auto [entry, is_new] = numbers.try_emplace(text, calls.size());
    if (is_new) {
      TorchCall& call = calls.emplace_back();
      for (const absl::string_view word : absl::StrSplit(text, absl::ByAnyChar(" ,()[]{}"))) {
        if (!absl::StartsWith(word, "%")) continue;
        const auto source = sources.find(std::string(word.substr(1)));
        if (source != sources.end()) call.arguments.push_back(&source->second);
      }
    }
    calls[entry->second].nodes.push_back(position);
  }
  return calls;
}

}  // namespace plait::internal::onnx
