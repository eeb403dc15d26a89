#include "plait/graph/io/save.h"

#include "plait/graph/io/file.h"
#include "plait/graph/io/forms.h"

namespace plait {

using internal::check_path;
using internal::fail;
using internal::fail_with;
using internal::guarded;

absl::Status save(const Graph& graph, const std::string& path, const SaveOptions& options) {
  return guarded([&] {
    check_path("save", path);
    if (options.inline_limit_bytes < 0) {
      fail("save: inline_limit_bytes is ", options.inline_limit_bytes, ", which is negative.");
    }
    internal::check_graph(graph.data());
    internal::WeightsWriter weights(internal::resolve_path(path), options.inline_limit_bytes);
    weights.commit(path.ends_with(".txt") ? internal::write_text_form(graph.data(), {}, &weights)
                                          : internal::write_binary_form(graph.data(), &weights));
  });
}

absl::StatusOr<Graph> load(const std::string& path) {
  return guarded([&] {
    check_path("load", path);
    const std::string bytes = internal::read_file(path);
    const bool is_binary = internal::is_binary_form(bytes);
    internal::WeightsReader weights(path);
    try {
      return is_binary ? internal::read_binary_form(bytes, weights)
                       : internal::read_text_form(bytes, weights);
    } catch (const Error& error) {
      // "path:line:column: " is what editors understand.
      fail_with(error.code(), path, is_binary ? ": " : ":", error.what());
    }
  });
}

absl::StatusOr<std::string> serialize(const Graph& graph) {
  return guarded([&] {
    internal::check_graph(graph.data());
    return internal::write_binary_form(graph.data(), nullptr);
  });
}

absl::StatusOr<Graph> deserialize(std::string_view bytes) {
  return guarded([&] {
    internal::WeightsReader weights;
    return internal::read_binary_form(bytes, weights);
  });
}

}  // namespace plait
