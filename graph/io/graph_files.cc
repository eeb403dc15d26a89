#include "plait/graph/io/graph_files.h"

#include <filesystem>
#include <optional>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "plait/graph/io/file.h"
#include "plait/graph/io/forms.h"
#include "plait/graph/io/limits.h"
#include "plait/graph/io/npy.h"
#include "plait/graph/io/scanner.h"

namespace plait::internal {
namespace {

constexpr int kMaxLoadAttempts = 10;

Form form_of_content(std::string_view bytes) {
  if (bytes.empty()) fail("the file is empty.");
  if (looks_like_safetensors(bytes) || looks_like_npy(bytes) || bytes.starts_with("PK\3\4")) {
    fail("this file holds arrays, not a graph.");
  }
  if (is_binary_form(bytes)) return Form::binary;
  const Scanner start(bytes);
  if (start.at('{')) return Form::json;
  return start.peek_word() == "format_version" ? Form::pbtxt : Form::text;
}

// A newer file may break this version's syntax or limits, and its version is the better message.
// The text form has it first, and its reader gives the place.
void check_leading_version(std::string_view bytes, Form form) {
  if (form == Form::binary) check_binary_version(bytes);
  if (form != Form::json && form != Form::pbtxt) return;
  Scanner in(bytes);
  if (form == Form::json) {
    constexpr std::string_view kKey = "\"plait\"";
    in.expect('{');
    if (bytes.starts_with(kByteOrderMark)) bytes.remove_prefix(kByteOrderMark.size());
    if (!bytes.substr(in.position()).starts_with(kKey)) return;
  }
  in.word_or_quoted("a field");
  if (!in.accept(':')) return;
  const std::optional<Scalar> version = parse_scalar(in.peek_word());
  if (version && std::holds_alternative<int64_t>(version->value())) {
    check_format_version(std::get<int64_t>(version->value()));
  }
}

size_t max_bytes_of(Form form) {
  return form == Form::binary || form == Form::pbtxt ? kMaxBinaryBytes : kMaxTextBytes;
}

// Runs `body`, and starts its failure with `name`.
template <class Body>
auto in_file(std::string_view bytes, const std::string& name, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    // "path:line:column: " is what editors understand.
    const bool has_line = !is_binary_form(bytes) && absl::ascii_isdigit(*error.what());
    fail_with(error.code(), name, has_line ? ":" : ": ", abridged(error.what()));
  }
}

Graph read_any_form(std::string_view bytes, WeightsReader& weights) {
  const Form form = form_of_content(bytes);
  check_leading_version(bytes, form);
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
  check_file_limits(graph.data());
  if (form == Form::text) return write_text_form(graph.data(), text, weights);
  if (form == Form::json) return write_json_form(graph.data(), weights);
  if (form == Form::pbtxt) return write_pbtxt_form(graph.data(), weights);
  return write_binary_form(graph.data(), weights);
}

size_t check_graph_start(std::string_view start, const std::string& name) {
  return in_file(start, name, [&] {
    const Form form = form_of_content(start);
    check_leading_version(start, form);
    if (form == Form::text) check_text_start(start);
    return max_bytes_of(form);
  });
}

Graph read_graph(std::string_view bytes, const std::string& name, WeightsReader& weights) {
  return in_file(bytes, name, [&] { return read_any_form(bytes, weights); });
}

Graph load_graph(const std::string& path) {
  std::string bytes = read_checked(path, check_graph_start);
  for (int attempt = 1;; ++attempt) {
    try {
      WeightsReader weights(path);
      return read_graph(bytes, path, weights);
    } catch (const Error& error) {
      // A save may have replaced the graph, and removed its weights, since it was read.
      std::error_code ignored;
      if (error.code() != absl::StatusCode::kNotFound || attempt == kMaxLoadAttempts ||
          !std::filesystem::is_regular_file(path, ignored)) {
        throw;
      }
      std::string now = read_checked(path, check_graph_start);
      if (now == bytes) throw;
      bytes = std::move(now);
    }
  }
}

void save_graph(const Graph& graph, const std::string& path, Form form, const SaveOptions& options,
                const TextOptions& text) {
  check_path("save", path);
  if (options.inline_limit_bytes < 0) {
    fail("save: inline_limit_bytes is ", options.inline_limit_bytes, ", which is negative.");
  }
  check_file_limits(graph.data());  // first, since it bounds the verifier's work
  check_graph(graph.data());
  WeightsWriter weights(resolve_path(path), options.inline_limit_bytes);
  const std::string bytes = write_graph(graph, form, &weights, text);
  if (bytes.size() > max_bytes_of(form)) {
    fail_with(absl::StatusCode::kResourceExhausted, "cannot write ", path, ": it would have ",
              bytes.size(), " bytes, and the limit for this form is ", max_bytes_of(form), ".");
  }
  weights.commit(bytes);
}

}  // namespace plait::internal
