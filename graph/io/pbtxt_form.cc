// The binary form in protobuf's text format.
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/stubs/common.h"
#include "google/protobuf/text_format.h"
#include "plait/graph/io/forms.h"
#include "plait/graph/io/limits.h"
#include "plait/graph/io/prescan.h"
#include "plait/proto/graph.pb.h"

namespace plait::internal {
namespace {

class FirstError final : public google::protobuf::io::ErrorCollector {
 public:
  // Protobuf counts from 0, and gives line -1 where it knows none.
#if GOOGLE_PROTOBUF_VERSION >= 4022000
  void RecordError(int line, int column, absl::string_view message) override {
#else
  void AddError(int line, int column, const std::string& message) override {
#endif
    if (!text.empty()) return;
    text = line < 0 ? std::string(message) : absl::StrCat(line + 1, ":", column + 1, ": ", message);
  }

  std::string text;
};

}  // namespace

std::string write_pbtxt_form(const GraphData& graph, WeightsWriter* weights) {
  const std::string bytes = write_message(graph, weights);
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(bytes.data()),
                                                static_cast<int>(bytes.size()));
  stream.SetRecursionLimit(kMaxMessageDepth);
  google::protobuf::TextFormat::Printer printer;
  printer.SetUseShortRepeatedPrimitives(true);
  proto::GraphFile file;
  std::string text;
  const bool parsed = file.ParseFromCodedStream(&stream);
  file.set_complete(true);
  if (!parsed || !printer.PrintToString(file, &text)) {
    fail_internal("protobuf cannot print the graph.");
  }
  return text;
}

Graph read_pbtxt_form(std::string_view text, WeightsReader& weights) {
  if (text.size() > kMaxBinaryBytes) fail("the graph exceeds protobuf's limit of 2 GiB.");
  prescan_text(text, Form::pbtxt);
  FirstError error;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.SetRecursionLimit(kMaxMessageDepth);
  proto::GraphFile file;
  const bool parsed = parser.ParseFromString(std::string(text), &file);
  // A newer file might not parse, and its version is then the better message.
  if (parsed || file.format_version() != 0) check_format_version(file.format_version());
  if (!parsed) fail(error.text);
  if (!file.complete()) fail("the graph is truncated: it does not end with 'complete: true'.");
  const std::string bytes = file.SerializeAsString();
  file.clear_graph();  // It is many times the size of the bytes.
  return read_message(bytes, weights);
}

}  // namespace plait::internal
