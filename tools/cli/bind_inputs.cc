#include "plait/tools/cli/bind_inputs.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "plait/debug/values/table.h"
#include "plait/graph/core/buffer.h"
#include "plait/graph/core/element.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/core/nearest_name.h"
#include "plait/graph/io/scanner.h"
#include "plait/graph/named_sizes.h"
#include "plait/interop/onnx/import.h"
#include "plait/interop/onnx/optional_inputs.h"
#include "plait/tools/cli/array_streams.h"
#include "plait/tools/cli/random_inputs.h"
#include "plait/tools/cli/streams.h"

namespace plait::internal::cli {
namespace {

using Names = std::vector<std::string>;

struct Given {
  Array array;
  std::string file;
};

std::string listed(Names names) {
  constexpr size_t kMaxListed = 8;
  const size_t count = names.size();
  names.resize(std::min(count, kMaxListed));
  for (std::string& name : names) name = quote_if_needed(name);
  if (count > kMaxListed) names.push_back(absl::StrCat("and ", count - kMaxListed, " more"));
  return absl::StrJoin(names, ", ");
}

bool has(const Names& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

// "NAME=FILE" gives the input NAME the file's one array, or the tree NAME all of its arrays.
NamedArrays read_under_name(const std::string& name, const std::string& path, const Names& inputs) {
  if (const Names known = with_tree_names(inputs); !has(known, name)) {
    fail("--inputs: the graph has no input ", quote(name), ".", did_you_mean(name, known),
         "\nIts inputs are: ", listed(inputs), ".");
  }
  const NamedArrays arrays = read_arrays(path);
  if (has(inputs, name)) {
    if (arrays.size() == 1) return {{name, arrays.begin()->second}};
    if (arrays.contains(name)) return {{name, arrays.at(name)}};
    fail("--inputs: ", input_name(path), " has ", counted(std::ssize(arrays), "array"),
         ", and the input ", quote(name), " takes one.");
  }
  NamedArrays leaves;
  for (const auto& [leaf, array] : arrays) leaves.emplace(absl::StrCat(name, ".", leaf), array);
  return leaves;
}

void check_has_an_input(const NamedArrays& arrays, const std::string& file, const Names& inputs) {
  Names names;
  for (const auto& [name, array] : arrays) {
    if (has(inputs, names.emplace_back(name))) return;
  }
  if (names.empty()) return;
  fail(file, " holds ", listed(names),
       ", but the graph's inputs are: ", inputs.empty() ? "none" : listed(inputs), ".",
       did_you_mean(names[0], inputs),
       "\nArrays go to inputs by name. --inputs NAME=FILE gives them another.");
}

// `inputs` are all the names that an array may have.
std::map<std::string, Given> read_given(const Names& files, const Names& required,
                                        const Names& inputs) {
  std::map<std::string, Given> given;
  for (const std::string& word : files) {
    std::error_code ignored;
    const size_t equals =
        std::filesystem::exists(word, ignored) ? std::string::npos : word.find('=');
    const bool is_named = equals != std::string::npos;
    const std::string path = is_named ? word.substr(equals + 1) : word;
    const NamedArrays arrays =
        is_named ? read_under_name(word.substr(0, equals), path, inputs) : read_arrays(path);
    // With one array and one input, there is nothing for a name to tell.
    const bool is_only = files.size() == 1 && arrays.size() == 1 && required.size() == 1 &&
                         !has(inputs, arrays.begin()->first);
    if (!is_only) check_has_an_input(arrays, input_name(path), inputs);
    for (const auto& [name, array] : arrays) {
      const auto [entry, is_new] =
          given.try_emplace(is_only ? required[0] : name, array, input_name(path));
      if (!is_new)
        fail(quote(name), " is in both ", entry->second.file, " and ", input_name(path), ".");
    }
  }
  return given;
}

// Floats round, but nothing is cut off or wraps around.
Array converted(const NamedType& input, const Given& given) {
  const DType dtype = input.type.dtype;
  Array result = allocate_host_array(input.type);
  for (int64_t i = 0, count = input.type.num_elements(); i < count; ++i) {
    const Scalar value = read_element(data_of(given.array), given.array.dtype(), i);
    const bool underflows = is_float(dtype) && std::abs(value.to_double()) < 1;
    if (!underflows && !fits(value, dtype)) {
      fail("the input ", quote(input.name), " is ", to_string(dtype), ", which cannot hold the ",
           format_scalar(value), " in ", given.file, ".");
    }
    write_element(data_of(result), dtype, i, value);
  }
  return result;
}

Array fitted(const NamedType& input, const Given& given, bool may_convert) {
  data_of(given.array);  // fails on an element type that Plait lacks
  if (given.array.type() == input.type) return given.array;
  const bool has_shape = given.array.shape() == input.type.shape;
  if (has_shape && may_convert) return converted(input, given);
  fail("the input ", quote(input.name), " is ", to_string(input.type), ", but ", given.file,
       " has ", to_string(given.array.type()), ".",
       has_shape ? " --convert-inputs would cast it." : "");
}

// A slip in a name must not turn into a random input, but a checkpoint may well have more arrays.
void check_names(const Names& missing, const Names& unused, bool is_random) {
  std::string slip;
  for (size_t i = 0; i < unused.size() && slip.empty(); ++i) {
    const std::string hint = did_you_mean(unused[i], missing);
    if (!hint.empty()) slip = absl::StrCat("the graph has no input ", quote(unused[i]), ".", hint);
  }
  if (!slip.empty()) fail(slip, "\nNothing is given for: ", listed(missing), ".");
  if (!missing.empty() && !is_random) {
    fail("nothing is given for the input", missing.size() == 1 ? " " : "s ", listed(missing), ".",
         unused.empty() ? "" : " No input has the name of: " + listed(unused) + ".",
         "\nUse --inputs FILE, --inputs NAME=FILE or --random-inputs.");
  }
  if (!unused.empty()) complain("warning: the graph has no input for: " + listed(unused) + ".");
}

// The import of an ONNX model makes its input "w" the parameter "params.w". This gives the second
// name for the first.
std::map<std::string, std::string> parameters_by_short_name(const Names& inputs) {
  const std::string prefix = absl::StrCat(onnx::kParameterTree, ".");
  std::map<std::string, std::string> parameters;
  for (const std::string& name : inputs) {
    if (name.starts_with(prefix)) parameters.emplace(name.substr(prefix.size()), name);
  }
  for (const std::string& name : inputs) parameters.erase(name);
  return parameters;
}

// The graph for the sizes of the arrays.
Graph with_sizes_of(const Graph& graph, const std::map<std::string, Given>& given) {
  std::vector<NamedType> expected;
  std::vector<TensorType> types;
  for (const NamedType& input : graph.inputs()) {
    const auto entry = given.find(input.name);
    if (entry == given.end()) continue;
    expected.push_back(input);
    types.push_back({input.type.dtype, entry->second.array.shape()});
  }
  Graph fixed = value_or_throw(specialize(graph, value_or_throw(infer_sizes(expected, types))));
  if (const auto left = named_sizes(fixed); !left.empty())
    fail("no array gives the size ", quote(left.begin()->first), ". Use --sizes NAME=SIZE.");
  return fixed;
}

uint64_t read_seed(const Arguments& arguments) {
  if (arguments.has("seed") && !arguments.has("random-inputs"))
    fail("--seed needs --random-inputs.");
  const std::string text = arguments.value("seed", "0");
  uint64_t seed = 0;
  if (!absl::SimpleAtoi(text, &seed))
    fail("--seed must be a whole number from 0, not '", text, "'.");
  return seed;
}

}  // namespace

std::vector<Flag> input_flags() {
  return {{"inputs",
           "[NAME=]FILE...",
           "Safetensors, .npy or .npz files, one or more. With a NAME, a file is for that input, "
           "or that tree of inputs.",
           {},
           'i',
           true},
          {"convert-inputs", "", "Casts arrays to the element types of their inputs."},
          {"random-inputs", "",
           "Makes up the inputs that are not given: floats from -1 to 1, and indices in range."},
          {"seed", "N", "For --random-inputs. The default is 0."},
          sizes_flag()};
}

Flag sizes_flag() {
  return {"sizes", "NAME=SIZE...", "Values for the graph's named sizes.", {}, '\0', true};
}

Graph read_sizes(const Graph& graph, const Arguments& arguments) {
  DimValues sizes;
  for (const std::string& word : arguments.values("sizes")) {
    for (const absl::string_view piece : absl::StrSplit(word, ',')) {
      const std::pair<std::string, std::string> halves =
          absl::StrSplit(piece, absl::MaxSplits('=', 1));
      if (sizes.contains(halves.first)) fail("--sizes has ", quote(halves.first), " twice.");
      if (!absl::SimpleAtoi(halves.second, &sizes[halves.first]))
        fail("--sizes takes NAME=SIZE, as in n=8, not '", piece, "'.");
    }
  }
  return sizes.empty() ? graph : value_or_throw(specialize(graph, sizes));
}

BoundGraph bind_inputs(const Graph& whole, const Arguments& arguments) {
  const uint64_t seed = read_seed(arguments);
  Graph graph = read_sizes(whole, arguments);
  std::vector<NamedType> inputs = graph.inputs();
  Names names;
  for (const NamedType& input : inputs) names.push_back(input.name);
  const std::map<std::string, TensorType> optional = onnx::find_optional_inputs(graph);
  const std::map<std::string, std::string> parameters = parameters_by_short_name(names);
  Names all_names = names;
  for (const auto& [name, type] : optional) all_names.push_back(name);
  for (const auto& [short_name, name] : parameters) all_names.push_back(short_name);
  std::map<std::string, Given> given = read_given(arguments.values("inputs"), names, all_names);

  for (const auto& [short_name, name] : parameters) {
    const auto entry = given.extract(short_name);
    if (!entry) continue;
    if (const auto old = given.find(name); old != given.end()) {
      complain(absl::StrCat(quote(short_name), " in ", entry.mapped().file, " takes the place of ",
                            quote(name), " in ", old->second.file, "."));
    }
    given.insert_or_assign(name, entry.mapped());
  }
  if (!named_sizes(graph).empty()) {
    graph = with_sizes_of(graph, given);
    inputs = graph.inputs();
  }

  NamedArrays replacements;
  for (const auto& [name, type] : optional) {
    if (const auto entry = given.extract(name)) {
      replacements[name] = fitted({name, type}, entry.mapped(), arguments.has("convert-inputs"));
    }
  }

  std::vector<Array> arrays(inputs.size());
  std::vector<size_t> unbound;
  Names missing;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (const auto entry = given.extract(names[i])) {
      arrays[i] = fitted(inputs[i], entry.mapped(), arguments.has("convert-inputs"));
    } else {
      unbound.push_back(i);
      missing.push_back(names[i]);
    }
  }
  Names unused;
  for (const auto& [name, source] : given) unused.push_back(name);
  check_names(missing, unused, arguments.has("random-inputs"));

  const std::vector<int64_t> limits = find_index_limits(graph.data());
  for (const size_t i : unbound) arrays[i] = random_input(inputs[i], limits[i], seed);
  return {onnx::with_optional_inputs(graph, replacements), std::move(arrays)};
}

}  // namespace plait::internal::cli
