#include "plait/graph/diff/outline.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "plait/graph/core/buffer.h"
#include "plait/graph/core/element.h"
#include "plait/graph/io/forms.h"
#include "plait/graph/io/scanner.h"

namespace plait::internal {
namespace {

constexpr int64_t kMaxShownElements = 8;

std::string describe_value(Scalar value) { return format_scalar(value); }
std::string describe_value(const Ints& values) { return bracketed(values); }
std::string describe_value(const std::string& text) { return quote(text); }
std::string describe_value(DType dtype) { return to_string(dtype); }
std::string describe_value(const Graph& graph) {
  return absl::StrCat("graph of ", graph.num_nodes(), graph.num_nodes() == 1 ? " node" : " nodes");
}
std::string describe_value(const Array& array) {
  const int64_t count = array.type().num_elements();
  const int64_t shown = std::min(count, kMaxShownElements);
  std::array<uint64_t, kMaxShownElements> start{};
  ArrayAccess::buffer(array).read(start.data(), shown * size_of(array.dtype()));
  std::string text;
  for (int64_t i = 0; i < shown; ++i) {
    absl::StrAppend(&text, i > 0 ? ", " : "",
                    format_scalar(read_element(start.data(), array.dtype(), i)));
  }
  return absl::StrCat("array(", text, count > kMaxShownElements ? ", ...)" : ")");
}

// What fits on a line.
Attribute abridged(const Attribute& value) {
  if (std::holds_alternative<Graph>(value)) return describe(value);
  const Array* array = std::get_if<Array>(&value);
  if (array == nullptr || array->type().num_elements() <= kMaxShownElements) return value;
  return absl::StrCat(array->type().num_elements(), " elements");
}

}  // namespace

Outline::Outline(Graph graph) : graph_(std::move(graph)) {
  const GraphData& data = graph_.data();
  items_.reserve(data.inputs.size() + data.nodes.size() + data.outputs.size());
  std::vector<std::pair<ItemId, int32_t>> definitions(data.types.size());
  const auto add = [&](Item item, const ValueIds& operands) {
    const ItemId id = size();
    for (int32_t i = 0; i < std::ssize(operands); ++i) {
      const auto [producer, result] = definitions[operands[i]];
      item.operands.push_back({producer, result, id, i});
      items_[producer].uses.push_back(item.operands.back());
    }
    if (item.kind != ItemKind::output) {
      for (int32_t i = 0; i < std::ssize(item.values); ++i) definitions[item.values[i]] = {id, i};
    }
    items_.push_back(std::move(item));
  };
  for (int32_t i = 0; i < std::ssize(data.inputs); ++i) {
    add({ItemKind::input, i, nullptr, {data.inputs[i].value}}, {});
  }
  for (int32_t i = 0; i < std::ssize(data.nodes); ++i) {
    add({ItemKind::node, i, &data.nodes[i], data.nodes[i].results}, data.nodes[i].operands);
  }
  for (int32_t i = 0; i < std::ssize(data.outputs); ++i) {
    add({ItemKind::output, i, nullptr, {data.outputs[i].value}}, {data.outputs[i].value});
  }
}

const char* Outline::op_name(ItemId id) const {
  const Item& item = items_[id];
  if (item.node != nullptr) return info(item.node->op).name;
  return item.kind == ItemKind::input ? "input" : "output";
}

std::string Outline::name(ItemId id) const {
  const Item& item = items_[id];
  if (item.kind == ItemKind::output) return quote_if_needed(graph().outputs[item.position].name);
  if (item.kind == ItemKind::input) return "%" + quote_if_needed(graph().inputs[id].name);
  return item.values.empty() ? "" : absl::StrCat("%", item.values[0]);
}

Role Outline::role(ItemId id) const {
  return items_[id].kind == ItemKind::input ? graph().role(graph().inputs[id].name) : Role::data;
}

std::vector<std::string> Outline::lines() const {
  GraphData short_form = graph();
  for (Node& node : short_form.nodes) {
    Attributes attributes;
    for (const auto& [key, value] : node.attributes) attributes.set(key, abridged(value));
    node.attributes = std::move(attributes);
  }
  const std::string text = write_text_form(short_form, {.provenance = false}, nullptr);
  std::vector<std::string> lines;
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    // Only items and named sizes are indented.
    if (!line.empty() && line[0] == ' ' && !absl::StartsWith(line, "  size "))
      lines.emplace_back(absl::StripAsciiWhitespace(line));
  }
  if (std::ssize(lines) != size()) fail_internal("the text form has not one line for each node.");
  return lines;
}

std::string describe(const Attribute& value) {
  return std::visit([](const auto& held) { return describe_value(held); }, value);
}

std::string source_line(const Provenance& provenance) {
  if (provenance.file.empty()) return "";
  return absl::StrCat(printable(provenance.file), ":", provenance.line);
}

}  // namespace plait::internal
