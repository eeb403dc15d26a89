// The binary form around the graph's message: the large constants, and the checksum. The file stays
// one GraphFile message on the wire, but protobuf, which stops at 2 GiB, sees only its front.
#include <array>
#include <cstring>

#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/wire_format_lite.h"
#include "plait/graph/io/forms.h"
#include "plait/graph/io/limits.h"
#include "plait/graph/io/prescan.h"
#include "plait/proto/graph.pb.h"

namespace plait::internal {
namespace {

using Wire = google::protobuf::internal::WireFormatLite;

// Protobuf holds what is inline twice while it reads.
constexpr int64_t kMaxInlineBytes = int64_t{16} << 20;

std::string varint(uint64_t value) {
  std::array<uint8_t, 10> bytes{};
  uint8_t* end = google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(value, bytes.data());
  return {bytes.data(), end};
}

// What goes before the bytes of the field `weights`.
std::string weights_prefix(uint64_t size) {
  if (size == 0) return "";
  return varint(Wire::MakeTag(proto::GraphFile::kWeightsFieldNumber,
                              Wire::WIRETYPE_LENGTH_DELIMITED)) +
         varint(size);
}

// The fields after `weights`. They always have the same length, and end with the checksum's bytes.
std::string trailer(uint64_t weights_size, uint32_t checksum) {
  proto::GraphFile fields;
  fields.set_weights_size(weights_size);
  fields.set_complete(true);
  fields.set_checksum(checksum);
  return fields.SerializeAsString();
}

// Each tensor has a checksum of its own, so that a graph can be read without them.
uint32_t checksum_of(std::string_view message, uint64_t weights_size, std::string_view header) {
  std::string end = trailer(weights_size, 0);
  end.resize(end.size() - sizeof(uint32_t));
  const uint32_t front = add_to_crc(add_to_crc(0, message), weights_prefix(weights_size));
  return add_to_crc(add_to_crc(front, header), end);
}

struct Parts {
  ByteSource message;
  ByteSource weights;
  uint32_t checksum = 0;
};

Parts split(const ByteSource& file) {
  const auto take_last = [](ByteSource& rest, uint64_t count) {
    if (count > rest.size()) fail_damaged_graph();
    const ByteSource last = rest.slice(rest.size() - count, count);
    rest = rest.slice(0, rest.size() - count);
    return last;
  };
  Parts parts{.message = file};
  const std::string end = take_last(parts.message, trailer(0, 0).size()).start(UINT64_MAX);
  proto::GraphFile fields;
  if (!fields.ParseFromString(end) || end != trailer(fields.weights_size(), fields.checksum())) {
    fail_damaged_graph();
  }
  parts.checksum = fields.checksum();
  parts.weights = take_last(parts.message, fields.weights_size());
  const std::string prefix = weights_prefix(fields.weights_size());
  if (take_last(parts.message, prefix.size()).start(UINT64_MAX) != prefix) fail_damaged_graph();
  return parts;
}

}  // namespace

bool is_bare_message(std::string_view start) { return start.starts_with("\x08\x01"); }

FileContent write_binary_form(const GraphData& graph) {
  WeightsWriter weights(kLargeConstantBytes, kMaxInlineBytes);
  std::string message = write_message(graph, &weights);
  FileContent tensors;
  if (!weights.arrays().empty()) tensors = encode_safetensors(weights.arrays());
  const uint64_t size = tensors.size();
  const uint32_t checksum = checksum_of(message, size, size > 0 ? tensors.pieces()[0] : "");
  FileContent content;
  content.add(std::move(message));
  content.add(weights_prefix(size));
  content.add(std::move(tensors));
  content.add(trailer(size, checksum));
  return content;
}

ByteSource weights_in_binary_form(const ByteSource& file) { return split(file).weights; }

Graph read_binary_form(const ByteSource& file, WeightsReader& weights) {
  const std::string start = file.start(16);
  if (!is_binary_form(start)) fail("this is not a Plait graph in the binary form.");
  check_binary_version(start);
  const bool is_bare = is_bare_message(start);
  const Parts parts = is_bare ? Parts{.message = file} : split(file);
  if (parts.message.size() > kMaxBinaryBytes) fail("the graph exceeds protobuf's limit of 2 GiB.");
  std::string storage;
  const std::string_view message = parts.message.whole(storage);
  if (is_bare) {
    if (!says_it_is_complete(message)) fail_damaged_graph();
  } else if (checksum_of(message, parts.weights.size(), safetensors_header(parts.weights)) !=
             parts.checksum) {
    fail_with(absl::StatusCode::kDataLoss, "its checksum is wrong. The file is damaged.");
  }
  if (parts.weights.size() > 0) weights.open_embedded(parts.weights);
  return read_message(message, weights);
}

}  // namespace plait::internal
