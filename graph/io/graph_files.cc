#include "plait/graph/io/graph_files.h"

#include "absl/strings/ascii.h"
#include "plait/graph/io/file.h"
#include "plait/graph/io/forms.h"
#include "plait/graph/io/npy.h"
#include "plait/graph/io/scanner.h"

namespace plait::internal {
namespace {

Form form_of_content(std::string_view bytes) {
  if (is_binary_form(bytes)) return Form::binary;
  const Scanner start(bytes);
  if (start.at('{')) return Form::json;
  return start.peek_word() == "format_version" ? Form::pbtxt : Form::text;
}

Graph read_any_form(std::string_view bytes, WeightsReader& weights) {
  if (bytes.empty()) fail("the file is empty.");
  if (looks_like_safetensors(bytes) || looks_like_npy(bytes) || bytes.starts_with("PK\3\4")) {
    fail("this file holds arrays, not a graph.");
  }
  const Form form = form_of_content(bytes);
  if (form == Form::binary) return read_binary_form(bytes, weights);
  if (form == Form::text) return read_text_form(bytes, weights);
  if (bytes.starts_with(kByteOrderMark)) bytes.remove_prefix(kByteOrderMark.size());
  return form == Form::json ? read_json_form(bytes, weights) : read_pbtxt_form(bytes, weights);
}

}  // namespace

Form form_of_path(std::string_view path) {
  if (path.ends_with(".txt")) return Form::text;
  if (path.ends_with(".json")) return Form::json;
  return path.ends_with(".pbtxt") ? Form::pbtxt : Form::binary;
}

std::string write_graph(const Graph& graph, Form form, WeightsWriter* weights,
                        const TextOptions& text) {
  if (form == Form::text) return write_text_form(graph.data(), text, weights);
  if (form == Form::json) return write_json_form(graph.data(), weights);
  if (form == Form::pbtxt) return write_pbtxt_form(graph.data(), weights);
  return write_binary_form(graph.data(), weights);
}

Graph read_graph(std::string_view bytes, const std::string& name, WeightsReader& weights) {
  try {
    return read_any_form(bytes, weights);
  } catch (const Error& error) {
    // "path:line:column: " is what editors understand.
    const bool has_line = !is_binary_form(bytes) && absl::ascii_isdigit(*error.what());
    fail_with(error.code(), name, has_line ? ":" : ": ", error.what());
  }
}

void save_graph(const Graph& graph, const std::string& path, Form form, const SaveOptions& options,
                const TextOptions& text) {
  check_path("save", path);
  if (options.inline_limit_bytes < 0) {
    fail("save: inline_limit_bytes is ", options.inline_limit_bytes, ", which is negative.");
  }
  check_graph(graph.data());
  WeightsWriter weights(resolve_path(path), options.inline_limit_bytes);
  weights.commit(write_graph(graph, form, &weights, text));
}

}  // namespace plait::internal
