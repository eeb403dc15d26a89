#include "plait/tools/cli/array_streams.h"

#include "plait/debug/values/elements.h"
#include "plait/debug/values/print.h"
#include "plait/debug/values/table.h"
#include "plait/graph/core/buffer.h"
#include "plait/graph/core/nearest_name.h"
#include "plait/graph/io/file_kinds.h"
#include "plait/graph/io/npy.h"
#include "plait/graph/io/scanner.h"
#include "plait/graph/io/zip.h"
#include "plait/tools/cli/streams.h"

namespace plait::internal::cli {
namespace {

bool holds_arrays(std::string_view start, const std::string& name) {
  return looks_like_safetensors(start) || looks_like_npy(start) || looks_like_zip(start) ||
         name.ends_with(".index.json");
}

size_t check_either_start(std::string_view start, const std::string& name) {
  return holds_arrays(start, name) ? check_arrays_start(start, name)
                                   : check_graph_start(start, name);
}

// The name that decides the format.
std::string format_name(const std::string& path) {
  return is_stream(path) && !path.ends_with(".npy") && !path.ends_with(".npz")
             ? "outputs.safetensors"
             : path;
}

}  // namespace

NamedArrays read_arrays(const std::string& path) {
  return decode_arrays(open_input(path, check_arrays_start), input_name(path));
}

std::variant<Graph, NamedArrays> read_graph_or_arrays(const std::string& path, Reading reading) {
  const ByteSource file = open_input(path, check_either_start);
  if (holds_arrays(file.start(kMagicBytes), path)) return decode_arrays(file, input_name(path));
  WeightsReader weights(path, reading);
  return read_graph(file, input_name(path), weights);
}

NamedArrays by_name(const std::vector<NamedType>& names, const std::vector<Array>& arrays) {
  NamedArrays named;
  for (size_t i = 0; i < arrays.size(); ++i) named.emplace(names[i].name, arrays[i]);
  return named;
}

void check_arrays_output(const std::vector<NamedType>& arrays, const std::string& path) {
  check_output(path, /*is_binary=*/true);
  check_arrays_fit_file(arrays, format_name(path));
}

void write_arrays(const NamedArrays& arrays, const std::string& path) {
  write_output(path, encode_arrays(arrays, format_name(path)).pieces());
}

std::string arrays_as_table(const std::vector<NamedType>& names, const std::vector<Array>& arrays) {
  Rows rows;
  for (size_t i = 0; i < arrays.size(); ++i) {
    // A file may have an entry of a type that Plait lacks.
    const absl::Status readable = guarded([&] { data_of(arrays[i]); });
    rows.push_back({quote_if_needed(names[i].name),
                    readable.ok() ? to_string(arrays[i].type()) : "",
                    readable.ok() ? summarize_elements(arrays[i])
                                  : printable(std::string(readable.message()))});
  }
  return format_table(rows, "lll");
}

std::string arrays_in_full(const NamedArrays& arrays, const std::vector<std::string>& wanted) {
  std::string text;
  for (const std::string& tree : wanted) {
    const size_t before = text.size();
    std::vector<std::string> names;
    for (const auto& [name, array] : arrays) {
      if ((names.emplace_back(name) + ".").starts_with(tree + ".")) {
        absl::StrAppend(&text, quote_if_needed(name), ": ", to_text(array), "\n");
      }
    }
    if (text.size() > before) continue;
    fail("--print: there is no array '", tree, "'.", did_you_mean(tree, with_tree_names(names)));
  }
  return text;
}

std::vector<Flag> tolerance_flags() {
  return {{"rtol", "X", "Lets an element be off by this share of the expected one."},
          {"atol", "X", "Lets it be off by this much more."}};
}

CompareOptions read_tolerance(const Arguments& arguments) {
  return {arguments.number("rtol"), arguments.number("atol")};
}

}  // namespace plait::internal::cli
