// Text to graphs. Each node is checked as it is read, so that a type error has a line too.
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "plait/graph/core/buffer.h"
#include "plait/graph/core/element.h"
#include "plait/graph/core/nearest_name.h"
#include "plait/graph/io/forms.h"
#include "plait/graph/io/limits.h"
#include "plait/graph/io/prescan.h"
#include "plait/graph/io/scanner.h"

namespace plait::internal {
namespace {

constexpr const char* kGraphStart = "a Plait graph, which starts with 'graph {'";

// Reads "item, item" and then `close`. A trailing comma is fine.
template <class ReadItem>
void read_list(Scanner& in, char close, const ReadItem& read_item) {
  while (!in.accept(close)) {
    read_item();
    if (!in.accept(',') && !in.at(close)) in.fail_expected(std::string("',' or '") + close + "'");
  }
}

Ints read_ints(Scanner& in) {
  Ints values;
  in.expect('[');
  read_list(in, ']', [&] { values.push_back(in.size("an integer")); });
  return values;
}

std::optional<DType> accept_dtype(Scanner& in) {
  for (const DType dtype : kAllDTypes) {
    if (in.accept(to_string(dtype))) return dtype;
  }
  return std::nullopt;
}

TensorType read_type(Scanner& in) {
  const size_t start = in.position();
  const std::optional<DType> dtype = accept_dtype(in);
  if (!dtype) in.fail_expected("a type such as f32[2,3]");
  TensorType type{*dtype, read_ints(in)};
  in.located(start, [&] { check_graph_shape(type.shape); });
  return type;
}

Array read_elements(Scanner& in, const TensorType& type, size_t start) {
  std::vector<Scalar> elements;
  read_list(in, ')', [&] {
    const size_t position = in.position();
    const Scalar value = elements.emplace_back(in.scalar("a number"));
    if (!fits(value, type.dtype)) {
      in.fail_at(position, format_scalar(value), " does not fit in ", to_string(type.dtype), ".");
    }
  });
  if (std::ssize(elements) != type.num_elements()) {
    in.fail_at(start, to_string(type), " has ", type.num_elements(), " elements, not ",
               elements.size(), ".");
  }
  Array array = allocate_host_array(type);
  for (int64_t i = 0; i < std::ssize(elements); ++i) {
    write_element(data_of(array), type.dtype, i, elements[i]);
  }
  return array;
}

Array decode_base64(const std::string& text, const TensorType& type) {
  std::string bytes;
  if (!absl::Base64Unescape(text, &bytes)) fail("this is not valid base64.");
  if (std::ssize(bytes) != type.num_bytes()) {
    fail(to_string(type), " has ", type.num_bytes(), " bytes, not ", bytes.size(), ".");
  }
  return value_or_throw(Array::from_bytes(type, bytes.data(), bytes.size()));
}

struct ValueName {
  size_t position = 0;
  std::string name;
  // The canonical spelling. %x and %"x" are one value, but the input %"3" is not the result %3.
  std::string key;
};

ValueName read_value_name(Scanner& in) {
  ValueName result{in.position()};
  if (!in.accept('%')) in.fail_expected("a value such as %x");
  const bool is_quoted = in.at('"');
  result.name = in.word_or_quoted("a name");
  const bool is_number = !is_quoted && is_all_digits(result.name);
  result.key = absl::StrCat("%", is_number ? result.name : quote_if_needed(result.name));
  return result;
}

// Reads one graph, and makes another Parser for each subgraph, which has names of its own.
class Parser {
 public:
  Parser(Scanner& in, WeightsReader& weights, int depth)
      : in_(in), weights_(weights), depth_(depth) {}

  GraphData read_graph() && {
    in_.located(in_.position(), [&] { check_graph_depth(depth_); });
    if (!in_.accept("graph")) in_.fail_expected(kGraphStart);
    in_.expect('{');
    while (!in_.accept('}')) {
      if (in_.at('%')) {
        read_node();
      } else if (in_.accept("input")) {
        read_input();
      } else if (in_.accept("output")) {
        read_output();
      } else if (depth_ == 0 && in_.accept("size")) {
        read_named_size();
      } else if (in_.accept("transform")) {
        graph_.transforms.push_back(in_.quoted("a transform"));
      } else {
        in_.fail_expected("a node, 'input', 'output', 'transform' or '}'");
      }
    }
    // Inputs may have followed nodes.
    const std::vector<bool> all(graph_.nodes.size(), true);
    return compacted(std::move(graph_), all);
  }

 private:
  struct Definition {
    ValueId value;
    NodeId node;
  };

  struct Result {
    ValueName name;
    std::optional<TensorType> type;
  };

  void define(const ValueName& name, Definition definition) {
    if (!values_.emplace(name.key, definition).second) {
      in_.fail_at(name.position, name.key, " is defined twice.");
    }
  }

  Definition read_use() {
    const ValueName name = read_value_name(in_);
    const auto entry = values_.find(name.key);
    if (entry == values_.end())
      in_.fail_at(name.position, name.key, " is not defined before this.");
    return entry->second;
  }

  void claim(std::set<std::string>& names, const std::string& name, const char* kind,
             size_t position) {
    if (name.empty()) in_.fail_at(position, "an ", kind, " needs a name.");
    if (!names.insert(name).second) {
      in_.fail_at(position, "two ", kind, "s are named ", quote(name), ".");
    }
  }

  void read_named_size() {
    const size_t position = in_.position();
    const std::string name(in_.word("the size's name"));
    if (!in_.accept("in")) in_.fail_expected("'in' and the bounds, as in 'size n in [0,64]'");
    const Ints bounds = read_ints(in_);
    if (bounds.size() != 2) in_.fail_at(position, "a size has two bounds.");
    in_.located(position, [&] { declare_size(in_.names(), name, {bounds[0], bounds[1]}); });
  }

  void read_input() {
    const ValueName name = read_value_name(in_);
    claim(input_names_, name.name, "input", name.position);
    in_.expect(':');
    define(name, {graph_.add_input(name.name, read_type(in_)), kNoNode});
    if (const std::optional<Role> role = role_named(in_.peek_word())) {
      in_.word("a role");
      graph_.set_role(name.name, *role);
    } else if (const std::string_view word = in_.peek_word();
               !word.empty() && absl::ascii_isalpha(word[0]) && word != "input" &&
               word != "output" && word != "size" && word != "transform") {
      in_.fail_expected("a role ('trainable', 'frozen' or 'key'), a node, 'input' or 'output'");
    }
  }

  void read_output() {
    const size_t position = in_.position();
    const std::string name = in_.word_or_quoted("the output's name");
    claim(output_names_, name, "output", position);
    in_.expect('=');
    graph_.outputs.push_back({name, read_use().value});
  }

  void read_node() {
    std::vector<Result> results;
    do {
      Result& result = results.emplace_back(Result{read_value_name(in_)});
      if (in_.accept(':')) result.type = read_type(in_);
    } while (in_.accept(','));
    in_.expect('=');

    const size_t position = in_.position();
    const std::string_view name = in_.word("an op");
    Node node{.op = in_.located(position, [&] { return op_named(name); })};
    in_.expect('(');
    read_list(in_, ')', [&] { node.operands.push_back(read_use().value); });
    node.attributes = read_attributes(node.op, results[0].type);
    while (accept_annotation(node)) {
    }
    add_node(std::move(node), results, position);
  }

  void add_node(Node node, const std::vector<Result>& results, size_t position) {
    const char* op = info(node.op).name;
    in_.located(position, [&] { check_operand_counts(node.operands.size(), results.size()); });
    try {
      graph_.add_node(std::move(node));
    } catch (const Error& error) {
      in_.fail_at(position, op, ": ", error.what());
    }
    const ValueIds& values = graph_.nodes.back().results;
    if (values.size() != results.size()) {
      in_.fail_at(position, op, ": has ", values.size(), " result(s), not ", results.size(), ".");
    }
    for (size_t i = 0; i < values.size(); ++i) {
      const auto& [name, declared] = results[i];
      const TensorType& type = graph_.types[values[i]];
      if (declared && *declared != type) {
        in_.fail_at(name.position, op, ": gives ", to_string(type), ", not ", to_string(*declared),
                    ".");
      }
      define(name, {values[i], static_cast<NodeId>(graph_.nodes.size() - 1)});
    }
  }

  Attributes read_attributes(Op op, const std::optional<TensorType>& result) {
    Attributes attributes = result ? implied_attributes(op, *result) : Attributes();
    if (!in_.accept('{')) return attributes;
    std::set<std::string> names;
    std::map<std::string, Attribute> given;  // Setting them out of order takes quadratic time.
    read_list(in_, '}', [&] {
      const size_t position = in_.position();
      const std::string name(in_.word("an attribute's name"));
      claim(names, name, "attribute", position);
      in_.expect('=');
      given.emplace(name, holds_sizes(name) && !in_.names().empty() && !in_.at('[')
                              ? Attribute(in_.size("a size"))
                              : read_attribute(result));
    });
    for (auto& [name, value] : given) attributes.set(name, std::move(value));
    return attributes;
  }

  Attribute read_attribute(const std::optional<TensorType>& result) {
    if (in_.at('"')) return in_.quoted("a string");
    if (in_.at('[')) return read_ints(in_);
    const std::string_view word = in_.peek_word();
    if (word == "graph") return Graph(Parser(in_, weights_, depth_ + 1).read_graph());
    if (word == "array" || word == "base64" || word == "external") return read_array(result);
    if (const std::optional<DType> dtype = accept_dtype(in_)) return *dtype;
    return to_attribute(in_.scalar("a number, list, quoted string, element type, array or graph"));
  }

  Array read_array(std::optional<TensorType> type) {
    const size_t start = in_.position();
    const std::string kind(in_.word("an array"));
    if (in_.accept('<')) {
      type = read_type(in_);
      in_.expect('>');
    }
    if (!type) in_.fail_at(start, "give the result a type, or write ", kind, "<f32[2,3]>(...).");
    in_.expect('(');
    if (kind == "array") return read_elements(in_, *type, start);
    const std::string text = in_.quoted(kind == "base64" ? "base64" : "a tensor's name");
    in_.expect(')');
    return in_.located(start, [&] {
      return kind == "base64" ? decode_base64(text, *type) : weights_.find(text, *type);
    });
  }

  bool accept_annotation(Node& node) {
    Provenance& provenance = node.provenance;
    const size_t position = in_.position();
    if (in_.accept("pinned")) {
      node.pinned = true;
    } else if (in_.accept('@')) {
      provenance.file = in_.quoted("a file name");
      in_.expect(':');
      const int64_t line = in_.integer("a line number");
      if (!std::in_range<int32_t>(line)) in_.fail_at(position, "the line number is too large.");
      provenance.line = static_cast<int32_t>(line);
    } else if (in_.accept("scope")) {
      in_.expect('=');
      provenance.scope = in_.quoted("a scope");
    } else if (in_.accept("made_by")) {
      in_.expect('=');
      provenance.made_by = in_.quoted("a rewrite's name");
    } else if (in_.accept("forward")) {
      in_.expect('=');
      provenance.forward = read_use().node;
      if (provenance.forward == kNoNode)
        in_.fail_at(position, "forward names an input, not a node.");
    } else {
      return false;
    }
    return true;
  }

  Scanner& in_;
  WeightsReader& weights_;
  int depth_;
  GraphData graph_;
  std::unordered_map<std::string, Definition> values_;
  std::set<std::string> input_names_;
  std::set<std::string> output_names_;
};

// Returns whether there is one.
bool read_version(Scanner& in) {
  if (!in.accept("plait")) return false;
  const size_t position = in.position();
  const int64_t version = in.integer("the format version");
  in.located(position, [&] { check_format_version(version); });
  return true;
}

}  // namespace

Op op_named(std::string_view name) {
  if (const std::optional<Op> op = find_op(name)) return *op;
  std::vector<std::string> names;
  for (const OpInfo& op : all_ops()) names.emplace_back(op.name);
  // The commonest op that has another name in C++.
  if (name == "matmul") fail("the op \"matmul\" is unknown. In a graph it is dot_general.");
  fail("the op ", quote(name), " is unknown.", did_you_mean(name, names));
}

void check_text_start(std::string_view start) {
  Scanner in(start);
  // After long comments, the first words may be cut short.
  if (in.position() > start.size() / 2) return;
  Scanner ahead = in;
  if (ahead.accept("plait") && ahead.position() > start.size() / 2) return;
  if (!read_version(in) && !in.accept("weights") && !in.accept("graph")) {
    in.fail_expected(kGraphStart);
  }
}

Graph read_text_form(std::string_view text, WeightsReader& weights) {
  Scanner in(text);
  read_version(in);
  prescan_text(text, Form::text);
  if (in.accept("weights")) {
    const size_t position = in.position();
    const std::string file = in.quoted("a file name");
    in.located(position, [&] { weights.open(file); });
  }
  const size_t start = in.position();
  GraphData graph = Parser(in, weights, 0).read_graph();
  if (!in.at_end()) in.fail_expected("nothing after the graph");
  check_file_limits(graph);
  in.located(start, [&] { check_graph(graph); });
  return Graph(std::move(graph));
}

}  // namespace plait::internal

namespace plait {

absl::StatusOr<Graph> parse_text(std::string_view text) {
  return internal::guarded([&] {
    internal::WeightsReader weights;
    return internal::read_text_form(text, weights);
  });
}

}  // namespace plait
