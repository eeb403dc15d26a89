#include "plait/interop/onnx/import.h"

#include <set>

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

// Either end may be left out.
bool read_bounds(const std::string& text, DimBounds& bounds) {
  const size_t dots = text.find("..");
  const auto read = [](const std::string& end, int64_t& number) {
    return end.empty() || absl::SimpleAtoi(end, &number);
  };
  return read(text.substr(0, dots), bounds.min) && read(text.substr(dots + 2), bounds.max);
}

bool read_dim(const std::string& name, const std::string& text, onnx::ImportOptions& options) {
  if (text.find("..") != std::string::npos) return read_bounds(text, options.bounds[name]);
  if (int64_t size = 0; absl::SimpleAtoi(text, &size)) return (options.sizes[name] = size) >= 0;
  options.equal[name] = text;
  return !text.empty();
}

void read_dims(const Arguments& arguments, onnx::ImportOptions& options) {
  std::set<std::string> names;
  for (const std::string& word : arguments.values("dim")) {
    const size_t equals = word.rfind('=');
    const std::string name = word.substr(0, equals);
    if (equals == std::string::npos || !read_dim(name, word.substr(equals + 1), options)) {
      fail("--dim takes a name and a size, bounds or an expression, such as batch=8, batch=1..64 ",
           "or total=past+length, not '", printable(word), "'.");
    }
    if (!names.insert(name).second) fail("--dim: '", printable(name), "' is given twice.");
  }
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
  onnx::ImportOptions options = {.path = model == kStandardStream ? "" : model,
                                 .constants = read_constants(arguments),
                                 .parameters = arguments.has("params")};
  read_dims(arguments, options);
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
  for (const std::string& warning : imported->warnings) complain("warning: " + warning);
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
          R"(Inputs and outputs keep their names. Symbolic sizes become named sizes, unless --dim fixes them.
Ops and element types that Plait lacks are all listed in one error.)",
      .flags = {{"output", "FILE", "Where to write, instead of standard output.", {}, 'o'},
                {.name = "format",
                 .help = "By default text, or with -o what the file's name ends in.",
                 .choices = {"text", "json", "pbtxt", "binary"}},
                {.name = "dim",
                 .value = "NAME=SIZE",
                 .help =
                     "Gives a symbolic size a value, bounds (MIN..MAX) or an expression in other "
                     "names. One without a name is called INPUT:AXIS.",
                 .repeats = true},
                {.name = "const",
                 .value = "INPUT=FILE",
                 .help = "Fixes an input, such as one that a shape depends on.",
                 .repeats = true},
                {"params", "FILE",
                 "Makes the weights inputs, in the tree 'params', and writes their values to this "
                 ".safetensors or .npz file."}},
      .examples = {"plait import model.onnx --dim batch=1..64 -o graph.pb",
                   "plait import model.onnx --params weights.safetensors -o graph.pb"},
      .run = import_file};
}

}  // namespace plait::internal::cli
