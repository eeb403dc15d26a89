#include "plait/interop/onnx/import.h"

#include "absl/strings/numbers.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/io/array_forms.h"
#include "plait/graph/io/limits.h"
#include "plait/graph/io/scanner.h"
#include "plait/tools/cli/command.h"
#include "plait/tools/cli/graph_streams.h"
#include "plait/tools/cli/streams.h"

namespace plait::internal::cli {
namespace {

std::map<std::string, int64_t> read_sizes(const Arguments& arguments) {
  std::map<std::string, int64_t> sizes;
  for (const std::string& word : arguments.values("dim")) {
    const size_t equals = word.rfind('=');
    int64_t size = 0;
    if (equals == std::string::npos || !absl::SimpleAtoi(word.substr(equals + 1), &size) ||
        size < 0) {
      fail("--dim takes a name and a size, such as batch=8, not '", printable(word), "'.");
    }
    const auto [entry, is_new] = sizes.emplace(word.substr(0, equals), size);
    if (!is_new) fail("--dim: '", printable(entry->first), "' is given twice.");
  }
  return sizes;
}

NamedArrays read_constants(const Arguments& arguments) {
  NamedArrays constants;
  for (const std::string& word : arguments.values("const")) {
    const size_t equals = word.find('=');
    if (equals == std::string::npos) {
      fail("--const takes an input and a file, such as shape=shape.npy, not '", word, "'.");
    }
    const std::string name = word.substr(0, equals);
    const std::string path = word.substr(equals + 1);
    const NamedArrays arrays =
        decode_arrays(open_input(path, check_arrays_start), input_name(path));
    const auto array = arrays.size() == 1 ? arrays.begin() : arrays.find(name);
    if (array == arrays.end()) fail("--const: ", path, " has no array ", quote(name), ".");
    if (!constants.emplace(name, array->second).second) {
      fail("--const: ", quote(name), " is given twice.");
    }
  }
  return constants;
}

size_t largest_model(std::string_view /*start*/, const std::string& /*name*/) {
  return kMaxBinaryBytes;
}

void check_files_differ(const std::string& a, const std::string& b, const char* roles) {
  const bool are_same = is_stream(a) || is_stream(b) ? a == b : resolve_path(a) == resolve_path(b);
  if (are_same) fail(roles, " are both ", a, ".");
}

int import_file(const Arguments& arguments) {
  const std::string& model = arguments.operands[0];
  const std::string output = arguments.value("output", kStandardStream);
  const std::string parameters = arguments.value("params");
  const Form form = form_named(output_format(arguments));
  const onnx::ImportOptions options = {.path = model == kStandardStream ? "" : model,
                                       .sizes = read_sizes(arguments),
                                       .constants = read_constants(arguments),
                                       .parameters = arguments.has("params")};
  check_graph_output(output, form);
  if (options.parameters) {
    check_output(parameters, /*is_binary=*/true);
    check_files_differ(parameters, output, "--params and --output");
  }

  const absl::StatusOr<onnx::ImportedModel> imported = [&] {
    std::string storage;
    return onnx::import_model(open_input(model, largest_model).whole(storage), options);
  }();
  if (!imported.ok())
    fail(input_name(model), ": ", abridged(std::string(imported.status().message())));
  for (const std::string& source : imported->files) {
    check_files_differ(output, source, "--output and a file of the model");
    if (options.parameters)
      check_files_differ(parameters, source, "--params and a file of the model");
  }
  if (!imported->warning.empty()) complain("warning: " + imported->warning);
  if (options.parameters) {
    const std::string format = is_stream(parameters) ? "params.safetensors" : parameters;
    write_output(parameters, encode_arrays(imported->parameters, format).pieces());
  }
  write_graph_output(imported->graph, output, form);
  return kFine;
}

}  // namespace

Command import_command() {
  return {
      .name = "import",
      .operands = {"MODEL"},
      .summary = "Makes a graph of an ONNX model.",
      .details =
          R"(Inputs and outputs keep their names. Shapes are static, so every symbolic size needs a --dim.
Ops and element types that Plait lacks are all listed in one error.)",
      .flags = {{"output", "FILE", "Where to write, instead of standard output.", {}, 'o'},
                {.name = "format",
                 .help = "By default text, or with -o what the file's name ends in.",
                 .choices = {"text", "json", "pbtxt", "binary"}},
                {.name = "dim",
                 .value = "NAME=N",
                 .help = "Fixes a symbolic size. One without a name is called INPUT:AXIS.",
                 .repeats = true},
                {.name = "const",
                 .value = "INPUT=FILE",
                 .help = "Fixes an input, such as one that a shape depends on.",
                 .repeats = true},
                {"params", "FILE",
                 "Makes the weights inputs, in the tree 'params', and writes their values to this "
                 ".safetensors or .npz file."}},
      .examples = {"plait import model.onnx --dim batch=8 -o graph.pb",
                   "plait import model.onnx --params weights.safetensors -o graph.pb"},
      .run = import_file};
}

}  // namespace plait::internal::cli
