// Graphs to and from proto/graph.proto.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <unordered_map>
#include <utility>

#include "google/protobuf/io/coded_stream.h"
#include "plait/graph/io/forms.h"
#include "plait/graph/io/limits.h"
#include "plait/graph/io/prescan.h"
#include "plait/graph/io/scanner.h"
#include "plait/graph/named_sizes.h"
#include "plait/proto/graph.pb.h"

namespace plait::internal {
namespace {

using DTypePair = std::pair<DType, proto::DType>;

// Spelled out, so that reordering the C++ enum cannot change what files mean.
constexpr auto kDTypes = std::to_array<DTypePair>({{f64, proto::DTYPE_F64},
                                                   {f32, proto::DTYPE_F32},
                                                   {f16, proto::DTYPE_F16},
                                                   {bf16, proto::DTYPE_BF16},
                                                   {i64, proto::DTYPE_I64},
                                                   {i32, proto::DTYPE_I32},
                                                   {u32, proto::DTYPE_U32},
                                                   {u8, proto::DTYPE_U8},
                                                   {boolean, proto::DTYPE_BOOL},
                                                   {i16, proto::DTYPE_I16},
                                                   {i8, proto::DTYPE_I8}});

using RolePair = std::pair<Role, proto::Role>;

constexpr std::array<RolePair, 4> kRoles = {{{Role::data, proto::ROLE_DATA},
                                             {Role::trainable, proto::ROLE_TRAINABLE},
                                             {Role::frozen, proto::ROLE_FROZEN},
                                             {Role::key, proto::ROLE_KEY}}};

proto::Role encode_role(Role role) {
  const auto* pair = std::ranges::find(kRoles, role, &RolePair::first);
  if (pair == kRoles.end()) fail_internal("the role ", to_string(role), " has no stored form.");
  return pair->second;
}

Role decode_role(proto::Role role) {
  const auto* pair = std::ranges::find(kRoles, role, &RolePair::second);
  if (pair == kRoles.end()) fail("the role ", static_cast<int>(role), " is unknown.");
  return pair->first;
}

// For what the format has room for.
[[noreturn]] void fail_newer(const char* feature) {
  fail_with(absl::StatusCode::kUnimplemented, "the graph has ", feature,
            ", which this Plait lacks. Upgrade Plait.");
}

proto::DType encode_dtype(DType dtype) {
  const auto* pair = std::ranges::find(kDTypes, dtype, &DTypePair::first);
  if (pair == kDTypes.end()) fail_internal(to_string(dtype), " has no stored form.");
  return pair->second;
}

DType decode_dtype(proto::DType dtype) {
  if (dtype == proto::DTYPE_C64 || dtype == proto::DTYPE_C128) fail_newer("complex numbers");
  const auto* pair = std::ranges::find(kDTypes, dtype, &DTypePair::second);
  if (pair == kDTypes.end()) fail("the element type ", static_cast<int>(dtype), " is unknown.");
  return pair->first;
}

void encode_size(int64_t size, proto::Dimension& out) {
  if (is_named(size)) {
    out.set_expression(to_string(Dim(size)));
  } else {
    out.set_size(size);
  }
}

Ints decode_sizes(const google::protobuf::RepeatedPtrField<proto::Dimension>& stored,
                  const DimNames& names) {
  Ints sizes;
  for (const proto::Dimension& one : stored) {
    if (!one.has_size() && !one.has_expression()) fail("a dimension has no fixed size.");
    sizes.push_back(one.has_size() ? one.size() : parse_whole_dim(one.expression(), names).code());
  }
  return sizes;
}

void encode_type(const TensorType& type, proto::TensorType& out) {
  out.set_dtype(encode_dtype(type.dtype));
  for (const int64_t size : type.shape) encode_size(size, *out.add_shape());
}

TensorType decode_type(const proto::TensorType& stored, const DimNames& names) {
  TensorType type{decode_dtype(stored.dtype()), decode_sizes(stored.shape(), names)};
  check_graph_shape(type.shape);
  return type;
}

void check_message_size(size_t size) {
  if (size > kMaxBinaryBytes) {
    fail_with(absl::StatusCode::kResourceExhausted,
              "the graph exceeds protobuf's limit of 2 GiB. The binary form has no limit on large "
              "constants.");
  }
}

class Encoder {
 public:
  Encoder(proto::GraphFile& file, WeightsWriter* weights) : file_(file), weights_(weights) {}

  void encode_graph(const GraphData& graph, proto::Graph& out) {
    for (const auto& [name, bounds] : depth_ == 0 ? names_in(graph) : DimNames()) {
      proto::NamedSize& size = *out.add_sizes();
      size.set_name(name);
      size.set_min(bounds.min);
      size.set_max(bounds.max);
    }
    check_graph_depth(depth_++);
    for (const auto& [name, value] : graph.inputs) {
      proto::Input& input = *out.add_inputs();
      input.set_name(name);
      encode_type(graph.types[value], *input.mutable_type());
      input.set_role(encode_role(graph.role(name)));
    }
    for (const Node& node : graph.nodes) encode_node(graph, node, *out.add_nodes());
    for (const auto& [name, value] : graph.outputs) {
      proto::Output& output = *out.add_outputs();
      output.set_name(name);
      output.set_value(value);
    }
    for (const std::string& transform : graph.transforms) out.add_transforms(transform);
    --depth_;
  }

 private:
  void encode_node(const GraphData& graph, const Node& node, proto::Node& out) {
    out.set_op(info(node.op).name);
    for (const ValueId operand : node.operands) out.add_operands(operand);
    for (const ValueId result : node.results) encode_type(graph.types[result], *out.add_results());
    for (const auto& [name, value] : node.attributes) {
      proto::Attribute& attribute = *out.add_attributes();
      attribute.set_name(name);
      std::visit([&](const auto& held) { encode(held, attribute); }, value);
    }
    out.set_pinned(node.pinned);
    if (node.provenance != Provenance{}) encode(node.provenance, *out.mutable_provenance());
  }

  void encode(const Provenance& provenance, proto::Provenance& out) {
    out.set_file(pooled(provenance.file));
    out.set_line(provenance.line);
    out.set_scope(pooled(provenance.scope));
    out.set_made_by(pooled(provenance.made_by));
    if (provenance.forward != kNoNode) out.set_forward(provenance.forward);
  }

  void encode(bool value, proto::Attribute& out) { out.set_flag(value); }
  void encode(int64_t value, proto::Attribute& out) {
    if (is_named(value)) return out.set_expression(to_string(Dim(value)));
    out.set_integer(value);
  }
  void encode(double value, proto::Attribute& out) {
    // All NaNs are one attribute value, so they get one spelling.
    out.set_real(std::isnan(value) ? std::numeric_limits<double>::quiet_NaN() : value);
  }
  void encode(const Ints& values, proto::Attribute& out) {
    if (!any_named(values))
      return out.mutable_integers()->mutable_values()->Add(values.begin(), values.end());
    for (const int64_t size : values) encode_size(size, *out.mutable_dimensions()->add_values());
  }
  void encode(const std::string& text, proto::Attribute& out) { out.set_text(text); }
  void encode(DType dtype, proto::Attribute& out) { out.set_dtype(encode_dtype(dtype)); }
  void encode(const Graph& graph, proto::Attribute& out) {
    encode_graph(graph.data(), *out.mutable_graph());
  }
  void encode(const Array& array, proto::Attribute& out) {
    proto::Tensor& tensor = *out.mutable_tensor();
    encode_type(array.type(), *tensor.mutable_type());
    if (const auto name = weights_ != nullptr ? weights_->place(array) : std::nullopt) {
      tensor.set_external(*name);
      return;
    }
    inline_bytes_ += array.type().num_bytes();
    check_message_size(inline_bytes_);
    tensor.set_data(std::string(bytes_of(array)));
  }

  uint32_t pooled(const std::string& text) {
    if (text.empty()) return 0;
    const auto [entry, is_new] = pool_.try_emplace(text, file_.strings_size() + 1);
    if (is_new) file_.add_strings(text);
    return entry->second;
  }

  proto::GraphFile& file_;
  WeightsWriter* weights_;
  std::unordered_map<std::string, uint32_t> pool_;
  size_t inline_bytes_ = 0;
  int depth_ = 0;
};

// Leaves to the prescan and the verifier whatever they check.
class Decoder {
 public:
  Decoder(const proto::GraphFile& file, WeightsReader& weights) : file_(file), weights_(weights) {}

  GraphData decode_graph(const proto::Graph& stored) {
    for (const proto::NamedSize& size : stored.sizes())
      declare_size(names_, size.name(),
                   {size.min(), size.has_max() ? size.max() : DimBounds().max});
    GraphData graph;
    graph.nodes.reserve(stored.nodes_size());
    for (const proto::Input& input : stored.inputs()) {
      graph.add_input(input.name(), decode_type(input.type(), names_));
      graph.set_role(input.name(), decode_role(input.role()));
    }
    for (const proto::Node& node : stored.nodes()) {
      try {
        graph.nodes.push_back(decode_node(node, graph.types));
      } catch (const Error& error) {
        fail_with(error.code(), "node ", graph.nodes.size(), ": ", error.what());
      }
    }
    for (const proto::Output& output : stored.outputs()) {
      graph.outputs.push_back({output.name(), output.value()});
    }
    graph.transforms.assign(stored.transforms().begin(), stored.transforms().end());
    return graph;
  }

 private:
  Node decode_node(const proto::Node& stored, Types& types) {
    const std::optional<Op> op = find_op(stored.op());
    if (!op) fail("the op ", quote(stored.op()), " is unknown. It may be from a newer Plait.");
    Node node{.op = *op, .pinned = stored.pinned()};
    node.operands.assign(stored.operands().begin(), stored.operands().end());
    for (const proto::TensorType& type : stored.results()) {
      node.results.push_back(static_cast<ValueId>(types.size()));
      types.push_back(decode_type(type, names_));
    }
    const std::string* previous = nullptr;
    for (const proto::Attribute& attribute : stored.attributes()) {
      if (previous != nullptr && attribute.name() <= *previous) {
        fail("the attribute ", quote(attribute.name()), " is repeated or out of order.");
      }
      previous = &attribute.name();
      node.attributes.set(attribute.name(), decode_attribute(attribute));
    }
    const proto::Provenance& provenance = stored.provenance();
    node.provenance = {.file = pooled(provenance.file()),
                       .line = provenance.line(),
                       .scope = pooled(provenance.scope()),
                       .made_by = pooled(provenance.made_by()),
                       .forward = provenance.has_forward() ? provenance.forward() : kNoNode};
    return node;
  }

  Attribute decode_attribute(const proto::Attribute& stored) {
    switch (stored.value_case()) {
      case proto::Attribute::kFlag:
        return stored.flag();
      case proto::Attribute::kInteger:
        return stored.integer();
      case proto::Attribute::kReal:
        return stored.real();
      case proto::Attribute::kIntegers:
        return Ints(stored.integers().values().begin(), stored.integers().values().end());
      case proto::Attribute::kExpression:
        return parse_whole_dim(stored.expression(), names_).code();
      case proto::Attribute::kDimensions:
        return decode_sizes(stored.dimensions().values(), names_);
      case proto::Attribute::kText:
        return stored.text();
      case proto::Attribute::kDtype:
        return decode_dtype(stored.dtype());
      case proto::Attribute::kTensor:
        return decode_tensor(stored.tensor());
      case proto::Attribute::kGraph:
        return Graph(decode_graph(stored.graph()));
      case proto::Attribute::VALUE_NOT_SET:
        break;
    }
    fail("the attribute ", quote(stored.name()), " has no value of a known kind.");
  }

  Array decode_tensor(const proto::Tensor& stored) const {
    const TensorType type = decode_type(stored.type(), {});
    if (stored.has_external()) return weights_.find(stored.external(), type);
    return value_or_throw(Array::from_bytes(type, stored.data().data(), stored.data().size()));
  }

  std::string pooled(uint32_t index) const {
    if (std::cmp_greater(index, file_.strings_size())) fail("there is no string ", index, ".");
    return index == 0 ? "" : file_.strings(static_cast<int>(index - 1));
  }

  const proto::GraphFile& file_;
  WeightsReader& weights_;
  DimNames names_;
};

void parse_file(std::string_view bytes, proto::GraphFile& file) {
  if (bytes.size() > kMaxBinaryBytes) fail("the graph exceeds protobuf's limit of 2 GiB.");
  prescan_binary_form(bytes);
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(bytes.data()),
                                                static_cast<int>(bytes.size()));
  stream.SetRecursionLimit(kMaxMessageDepth);
  if (!file.ParseFromCodedStream(&stream) || !stream.ConsumedEntireMessage()) fail_damaged_graph();
  check_format_version(file.format_version());
}

}  // namespace

std::string write_message(const GraphData& graph, WeightsWriter* weights) {
  proto::GraphFile file;
  file.set_format_version(kFormatVersion);
  Encoder(file, weights).encode_graph(graph, *file.mutable_graph());
  if (weights != nullptr) file.set_weights_file(weights->file_name());
  check_message_size(file.ByteSizeLong());
  return file.SerializeAsString();
}

void check_binary_version(std::string_view start) {
  const std::string_view digits = start.substr(1, 10);
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(digits.data()),
                                                static_cast<int>(digits.size()));
  uint64_t version = 0;
  if (!stream.ReadVarint64(&version)) return;
  try {
    check_format_version(static_cast<int64_t>(version));
  } catch (const Error& error) {
    // An ONNX model starts with its own version, under the same tag.
    const bool may_be_onnx = version >= 3 && version < 20;
    fail_with(error.code(), error.what(),
              may_be_onnx ? " If this is an ONNX model, use 'plait import'." : "");
  }
}

Graph read_message(std::string_view bytes, WeightsReader& weights) {
  proto::GraphFile file;
  parse_file(bytes, file);
  if (!file.weights_file().empty()) weights.open(file.weights_file());
  // Protobuf's own tools keep this field when they convert a file.
  if (!file.weights().empty()) {
    weights.open_embedded(ByteSource::owning(std::move(*file.mutable_weights())));
  }
  GraphData graph = Decoder(file, weights).decode_graph(file.graph());
  check_file_limits(graph);
  check_graph(graph);
  return Graph(std::move(graph));
}

}  // namespace plait::internal
