#include <vector>

#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/wire_format_lite.h"
#include "plait/graph/io/forms.h"
#include "plait/graph/io/limits.h"
#include "plait/graph/io/prescan.h"
#include "plait/proto/graph.pb.h"

namespace plait::internal {
namespace {

using Wire = google::protobuf::internal::WireFormatLite;

struct WireField {
  uint32_t tag = 0;
  uint64_t integer = 0;
  std::string_view bytes;

  bool is_integer(int number) const { return tag == Wire::MakeTag(number, Wire::WIRETYPE_VARINT); }
  bool is_bytes(int number) const {
    return tag == Wire::MakeTag(number, Wire::WIRETYPE_LENGTH_DELIMITED);
  }
};

template <class Visit>
void for_each_field(std::string_view message, const Visit& visit) {
  const int size = static_cast<int>(message.size());
  google::protobuf::io::CodedInputStream in(reinterpret_cast<const uint8_t*>(message.data()), size);
  while (in.CurrentPosition() < size) {
    WireField field{.tag = in.ReadTag()};
    const Wire::WireType type = Wire::GetTagWireType(field.tag);
    if (type == Wire::WIRETYPE_LENGTH_DELIMITED) {
      int length = 0;
      if (!in.ReadVarintSizeAsInt(&length) || !in.Skip(length)) fail_damaged_graph();
      field.bytes = message.substr(in.CurrentPosition() - length, length);
    } else if (type == Wire::WIRETYPE_VARINT) {
      if (field.tag == 0 || !in.ReadVarint64(&field.integer)) fail_damaged_graph();
    } else if (!Wire::SkipField(&in, field.tag)) {
      fail_damaged_graph();
    }
    visit(field);
  }
}

class Prescan {
 public:
  void add_file(std::string_view bytes) && {
    for_each_field(bytes, [&](const WireField& field) {
      if (field.is_bytes(proto::GraphFile::kStringsFieldNumber)) {
        string_sizes_.push_back(static_cast<int32_t>(field.bytes.size()));
      }
    });
    for_each_field(bytes, [&](const WireField& field) {
      if (field.is_bytes(proto::GraphFile::kGraphFieldNumber)) add_graph(field.bytes, 0);
    });
    check_provenance_bytes(provenance_bytes_, nodes_);
  }

 private:
  void add_graph(std::string_view graph, int depth) {
    check_graph_depth(depth);
    for_each_field(graph, [&](const WireField& field) {
      if (field.is_bytes(proto::Graph::kNodesFieldNumber)) add_node(field.bytes, depth);
    });
  }

  void add_node(std::string_view node, int depth) {
    check_node_count(++nodes_);
    for_each_field(node, [&](const WireField& field) {
      if (field.is_bytes(proto::Node::kProvenanceFieldNumber)) add_provenance(field.bytes);
      if (!field.is_bytes(proto::Node::kAttributesFieldNumber)) return;
      for_each_field(field.bytes, [&](const WireField& value) {
        if (value.is_bytes(proto::Attribute::kGraphFieldNumber)) add_graph(value.bytes, depth + 1);
      });
    });
  }

  void add_provenance(std::string_view provenance) {
    for_each_field(provenance, [&](const WireField& field) {
      const auto index = static_cast<uint32_t>(field.integer);  // as protobuf reads it
      const bool is_name = field.is_integer(proto::Provenance::kFileFieldNumber) ||
                           field.is_integer(proto::Provenance::kScopeFieldNumber) ||
                           field.is_integer(proto::Provenance::kMadeByFieldNumber);
      if (is_name && index < string_sizes_.size()) provenance_bytes_ += string_sizes_[index];
    });
  }

  std::vector<int32_t> string_sizes_ = {0};
  int64_t nodes_ = 0;
  int64_t provenance_bytes_ = 0;
};

}  // namespace

bool says_it_is_complete(std::string_view bytes) {
  bool is_complete = false;
  for_each_field(bytes, [&](const WireField& field) {
    if (field.is_integer(proto::GraphFile::kCompleteFieldNumber)) is_complete = field.integer != 0;
  });
  return is_complete;
}

void prescan_binary_form(std::string_view bytes) { Prescan().add_file(bytes); }

}  // namespace plait::internal
