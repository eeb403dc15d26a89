#include "plait/tests/fuzz/targets.h"

#include <algorithm>

#include "plait/exec/pipeline/pipeline.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/io/array_forms.h"
#include "plait/graph/io/graph_files.h"
#include "plait/graph/ir.h"
#include "plait/interop/onnx/import.h"
#include "plait/tests/fuzz/seeds.h"

namespace plait::internal::fuzz {
namespace {

// Whether the input was accepted. These two codes mean that a reader lost its way.
bool is_accepted(const absl::Status& status) {
  if (absl::IsUnknown(status) || absl::IsInternal(status)) throw_if_error(status);
  return status.ok();
}

void check_round_trip(const Graph& graph, Form form) {
  WeightsReader none;
  const std::string bytes = write_graph(graph, form, nullptr);
  const Graph again = read_graph(bytes, "written", none);
  if (!same_nodes(graph.data(), again.data()) || to_text(graph) != to_text(again)) {
    fail("the graph changes when it is written and read:\n", to_text(graph), to_text(again));
  }
}

void check_graph_reader(std::string_view bytes, Form form) {
  WeightsReader weights(kSampleWithWeights);
  const absl::StatusOr<Graph> graph = guarded([&] { return read_graph(bytes, "input", weights); });
  if (!is_accepted(graph.status())) return;
  check_round_trip(*graph, form);
  check_round_trip(*graph, form == Form::text ? Form::binary : Form::text);
}

void check_array_reader(std::string_view bytes, const std::string& path) {
  const absl::StatusOr<NamedArrays> arrays = guarded([&] { return decode_arrays(bytes, path); });
  if (!is_accepted(arrays.status())) return;
  // The input may have turned into another format, which holds what this one cannot.
  const auto content = guarded([&] { return encode_arrays(*arrays, path); });
  if (!is_accepted(content.status())) return;
  std::string written;
  for (const std::string_view piece : content->pieces()) written += piece;
  const auto same = [&](const auto& a, const auto& b) {
    return (a.first == b.first || path.ends_with(".npy")) && same_bits(a.second, b.second);
  };
  if (!std::ranges::equal(*arrays, decode_arrays(written, path), same)) {
    fail("the arrays change when they are written and read.");
  }
}

void check_pipeline_reader(std::string_view text) {
  const absl::StatusOr<Pipeline> pipeline = Pipeline::parse(std::string(text));
  if (is_accepted(pipeline.status()) && pipeline->passes().empty()) fail("there is no pass.");
}

void check_onnx_reader(std::string_view bytes) {
  const auto model = onnx::import_model(bytes, {.parameters = bytes.size() % 2 == 0});
  if (is_accepted(model.status())) throw_if_error(verify(model->graph));
}

Target graph_target(const char* name, Form form) {
  return {name, [=](std::string_view bytes) { check_graph_reader(bytes, form); },
          [=] { return graph_seeds(form); }, form == Form::binary ? mutate_field : mutate_number};
}

Target array_target(const std::string& format, Mutation mutate) {
  return {format, [=](std::string_view bytes) { check_array_reader(bytes, "x." + format); },
          [=] { return small_files({"tests/io/numpy", "tests/formats"}, "." + format); }, mutate};
}

}  // namespace

std::vector<Target> all_targets() {
  return {graph_target("text", Form::text),
          graph_target("binary", Form::binary),
          graph_target("json", Form::json),
          graph_target("pbtxt", Form::pbtxt),
          {"pipeline", check_pipeline_reader, pipeline_seeds},
          array_target("safetensors", mutate_safetensors_header),
          array_target("npy", mutate_npy_header),
          array_target("npz", mutate_number),
          {"onnx", check_onnx_reader, [] { return small_files({"tests/onnx"}, ".onnx"); },
           mutate_field}};
}

}  // namespace plait::internal::fuzz
