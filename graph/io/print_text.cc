// Graphs to text. It copes with malformed graphs, since that is when one wants to see them.
#include <array>
#include <charconv>
#include <cmath>
#include <ostream>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_split.h"
#include "plait/graph/core/buffer.h"
#include "plait/graph/core/element.h"
#include "plait/graph/io/forms.h"
#include "plait/graph/io/scanner.h"
#include "plait/graph/named_sizes.h"

namespace plait::internal {
namespace {

// Nobody reads more numbers than this on a line, and base64 is shorter and faster.
constexpr int64_t kMaxListedElements = 64;

// The fewest digits that give the same `dtype`: 0.1 for an f32, not 0.10000000149011612.
std::string format_element(Scalar value, DType dtype) {
  const double exact = value.to_double();
  if (!is_float(dtype) || dtype == f64 || !std::isfinite(exact)) return format_scalar(value);
  // An integer shows as itself: 256.0 for a bf16, though 256.4 would round to it too.
  if (exact == std::trunc(exact) && std::abs(exact) < 1e7) return format_scalar(value);
  for (int precision = 1; precision <= 9; ++precision) {
    std::array<char, 32> digits{};
    const char* end =
        std::to_chars(digits.begin(), digits.end(), exact, std::chars_format::general, precision)
            .ptr;
    double rounded = 0;
    std::from_chars(digits.data(), end, rounded);
    if (convert(rounded, dtype).to_double() == exact) return format_scalar(rounded);
  }
  return format_scalar(value);
}

// Nothing if the array is long, or if numbers would lose bits, as of a NaN's payload.
std::optional<std::string> list_elements(const Array& array) {
  const int64_t count = array.type().num_elements();
  if (count > kMaxListedElements) return std::nullopt;
  const Array reread = allocate_host_array(array.type());
  std::string list;
  for (int64_t i = 0; i < count; ++i) {
    const std::string element =
        format_element(read_element(data_of(array), array.dtype(), i), array.dtype());
    write_element(data_of(reread), array.dtype(), i, parse_scalar(element).value_or(0));
    absl::StrAppend(&list, i > 0 ? ", " : "", element);
  }
  return same_bits(array, reread) ? std::optional(list) : std::nullopt;
}

bool is_implied(const Attributes& implied, const std::string& name, const Attribute& value) {
  const Attribute* expected = implied.find(name);
  return expected != nullptr && Attributes{{name, *expected}} == Attributes{{name, value}};
}

// Prints one graph, and makes another Printer for each subgraph.
class Printer {
 public:
  Printer(const GraphData& graph, const TextOptions& options, WeightsWriter* weights, int depth,
          std::string& out)
      : graph_(graph), options_(options), weights_(weights), depth_(depth), out_(out) {}

  void print_graph() {
    check_graph_depth(depth_);
    put("graph {");
    if (options_.provenance) {
      for (const std::string& transform : graph_.transforms) line("transform ", quote(transform));
    }
    for (const auto& [name, bounds] : depth_ == 0 ? names_in(graph_) : DimNames())
      line("size ", name, " in [", bounds.min, ",", bounds.max, "]");
    for (const NamedValue& input : graph_.inputs) {
      line("input ");
      print_definition(input.value);
      if (const Role role = graph_.role(input.name); role != Role::data) put(" ", to_string(role));
    }
    for (const Node& node : graph_.nodes) print_node(node);
    for (const auto& [name, value] : graph_.outputs) {
      line("output ", quote_if_needed(name), " = ", value_name(value));
    }
    put("\n", std::string(2 * static_cast<size_t>(depth_), ' '), "}");
  }

 private:
  template <class... Pieces>
  void put(const Pieces&... pieces) {
    absl::StrAppend(&out_, pieces...);
  }

  template <class... Pieces>
  void line(const Pieces&... pieces) {
    out_ += '\n';
    out_.append(2 * static_cast<size_t>(depth_ + 1), ' ');
    put(pieces...);
  }

  // Inputs go by their names. The others keep the numbers that the verifier's messages use.
  std::string value_name(ValueId value) const {
    const bool is_input =
        value >= 0 && value < std::ssize(graph_.inputs) && graph_.inputs[value].value == value;
    return is_input ? absl::StrCat("%", quote_if_needed(graph_.inputs[value].name))
                    : absl::StrCat("%", value);
  }

  const TensorType* type_of(ValueId value) const {
    return value >= 0 && value < std::ssize(graph_.types) ? &graph_.types[value] : nullptr;
  }

  void print_definition(ValueId value) {
    const TensorType* type = type_of(value);
    put(value_name(value), ": ", type != nullptr ? to_string(*type) : "?");
  }

  void print_node(const Node& node) {
    line("");
    for (size_t i = 0; i < node.results.size(); ++i) {
      if (i > 0) put(", ");
      print_definition(node.results[i]);
    }
    put(" = ", info(node.op).name, "(");
    for (size_t i = 0; i < node.operands.size(); ++i) {
      put(i > 0 ? ", " : "", value_name(node.operands[i]));
    }
    put(")");
    print_attributes(node);
    if (node.pinned) put(" pinned");
    if (options_.provenance) print_provenance(node.provenance);
  }

  void print_attributes(const Node& node) {
    if (node.attributes.empty()) return;
    result_ = node.results.empty() ? nullptr : type_of(node.results[0]);
    const Attributes implied =
        result_ != nullptr ? implied_attributes(node.op, *result_) : Attributes();
    bool any = false;
    for (const auto& [name, value] : node.attributes) {
      if (is_implied(implied, name, value)) continue;
      put(std::exchange(any, true) ? ", " : " {", name, "=");
      std::visit([&](const auto& held) { print_value(held); }, value);
    }
    if (any) put("}");
  }

  void print_value(Scalar value) { put(format_scalar(value)); }
  void print_value(const Ints& values) { put(bracketed(values)); }
  void print_value(const std::string& text) { put(quote(text)); }
  void print_value(DType dtype) { put(to_string(dtype)); }
  void print_value(const Graph& graph) {
    Printer(graph.data(), options_, weights_, depth_ + 1, out_).print_graph();
  }
  void print_value(const Array& array) {
    const bool shows_type = result_ == nullptr || *result_ != array.type();
    const std::string type = shows_type ? absl::StrCat("<", to_string(array.type()), ">") : "";
    if (const auto name = weights_ != nullptr ? weights_->place(array) : std::nullopt) {
      put("external", type, "(", quote(*name), ")");
    } else if (const auto list = list_elements(array)) {
      put("array", type, "(", *list, ")");
    } else {
      const std::string_view bytes = bytes_of(array);
      put("base64", type, "(\"", absl::Base64Escape({bytes.data(), bytes.size()}), "\")");
    }
  }

  void print_provenance(const Provenance& provenance) {
    if (!provenance.file.empty() || provenance.line != 0) {
      put(" @", quote(provenance.file), ":", provenance.line);
    }
    if (!provenance.scope.empty()) put(" scope=", quote(provenance.scope));
    if (!provenance.made_by.empty()) put(" made_by=", quote(provenance.made_by));
    const NodeId forward = provenance.forward;
    if (forward == kNoNode) return;
    const bool exists = forward >= 0 && forward < std::ssize(graph_.nodes) &&
                        !graph_.nodes[forward].results.empty();
    put(" forward=", exists ? value_name(graph_.nodes[forward].results[0]) : "?");
  }

  const GraphData& graph_;
  const TextOptions& options_;
  WeightsWriter* weights_;
  int depth_;
  std::string& out_;
  const TensorType* result_ = nullptr;  // of the node whose attributes are being printed
};

}  // namespace

Attributes implied_attributes(Op op, const TensorType& type) {
  const std::string_view names = info(op).attributes;
  Attributes implied;
  for (const absl::string_view name :
       absl::StrSplit(absl::string_view(names.data(), names.size()), ' ')) {
    if (name == "dtype") implied.set("dtype", type.dtype);
    if (name == "shape") implied.set("shape", type.shape);
  }
  return implied;
}

std::string write_text_form(const GraphData& graph, const TextOptions& options,
                            WeightsWriter* weights) {
  std::string text;
  Printer(graph, options, weights, 0, text).print_graph();
  text += '\n';
  // The weights file has a name only once all constants have been seen.
  const std::string file = weights != nullptr ? weights->file_name() : "";
  if (!file.empty()) text.insert(0, absl::StrCat("weights ", quote(file), "\n"));
  text.insert(0, absl::StrCat("plait ", kFormatVersion, "\n"));
  return text;
}

}  // namespace plait::internal

namespace plait {

std::string to_text(const Graph& graph, const TextOptions& options) {
  absl::StatusOr<std::string> text =
      internal::guarded([&] { return internal::write_text_form(graph.data(), options, nullptr); });
  if (text.ok()) return *std::move(text);
  return absl::StrCat("# cannot print the graph: ", text.status().message(), "\n");
}

std::ostream& operator<<(std::ostream& out, const Graph& graph) { return out << to_text(graph); }

}  // namespace plait
