// Usage: run_models DEVICE < FOLDERS
//
// Imports and runs many models in one process, for the Python tests. Each folder has model.onnx and
// inputs.safetensors, and gets outputs.safetensors, or error.txt with the status. An input that the
// importer asks to have fixed is fixed, and listed in fixed.txt. The device "padded" is the CPU
// with the plan that CUDA may choose for named sizes.
#include <algorithm>
#include <cstring>
#include <fstream>
#include <iostream>

#include "absl/strings/match.h"
#include "plait/graph/core/buffer.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/io/file.h"
#include "plait/interop/onnx/import.h"
#include "plait/plait.h"
#include "plait/rewrite/padding/pad_graph.h"

namespace plait::internal {
namespace {

using NamedArrays = std::map<std::string, Array>;

Graph import_fixing_inputs(const std::string& folder, const NamedArrays& inputs) {
  onnx::ImportOptions options = {.path = folder + "/model.onnx"};
  const std::string bytes = read_file(options.path);
  while (true) {
    absl::StatusOr<onnx::ImportedModel> model = onnx::import_model(bytes, options);
    const size_t fixed = options.constants.size();
    for (const auto& [name, array] : inputs) {
      if (!absl::StrContains(model.status().message(), "--const " + name + "=")) continue;
      options.constants.emplace(name, array);
      std::ofstream(folder + "/fixed.txt", std::ios::app) << name << "\n";
    }
    if (options.constants.size() == fixed) return value_or_throw(std::move(model)).graph;
  }
}

// The first bytes of `array`. Any further ones are NaN, or -1.
Array resized(const Array& array, const TensorType& type) {
  Array result = allocate_host_array(type);
  std::memset(data_of(result), type.dtype == boolean ? 1 : 0xff, type.num_bytes());
  std::memcpy(data_of(result), data_of(array),
              std::min(array.type().num_bytes(), type.num_bytes()));
  return result;
}

std::vector<Array> run_on(Device device, const Graph& graph, const std::vector<Array>& inputs) {
  return value_or_throw(
      value_or_throw(compile(graph, {.device = device, .threads = 1})).run(inputs));
}

std::vector<Array> run_padded(const Graph& graph, std::vector<Array> inputs) {
  const DimValues sizes = sizes_of(graph.inputs(), inputs);
  const auto is_zero = [](const auto& size) { return size.second == 0; };
  if (sizes.empty() || std::ranges::any_of(sizes, is_zero)) return run_on(cpu(), graph, inputs);
  DimValues largest;
  for (const auto& [name, bounds] : named_sizes(graph)) {
    largest[name] = std::min(sizes.at(name) + 3, bounds.max);
  }
  const absl::StatusOr<Graph> padded =
      guarded([&] { return Graph(pad_graph(graph.data(), largest)); });
  if (absl::IsUnimplemented(padded.status())) return run_on(cpu(), graph, inputs);
  const std::vector<NamedType> wide = value_or_throw(padded).inputs();
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = resized(inputs[i], wide[i].type);
  std::vector<Array> results = run_on(cpu(), *padded, with_sizes(inputs, sizes));
  const std::vector<NamedType> real = specialized(graph.outputs(), sizes);
  for (size_t i = 0; i < real.size(); ++i) results[i] = resized(results[i], real[i].type);
  return results;
}

void run_folder(const std::string& folder, const std::string& device) {
  const NamedArrays given = value_or_throw(load_arrays(folder + "/inputs.safetensors"));
  const Graph graph = import_fixing_inputs(folder, given);
  std::vector<Array> inputs;
  for (const NamedType& input : graph.inputs()) inputs.push_back(given.at(input.name));
  const std::vector<Array> results = device == "padded"      ? run_padded(graph, inputs)
                                     : device == "cpu"       ? run_on(cpu(), graph, inputs)
                                     : device == "reference" ? run_on(reference(), graph, inputs)
                                                             : run_on(cuda(0), graph, inputs);
  NamedArrays outputs;
  for (const NamedType& output : graph.outputs()) {
    const Array& result = results[outputs.size()];
    outputs.emplace(output.name, result);
  }
  throw_if_error(save_arrays(outputs, folder + "/outputs.safetensors"));
}

}  // namespace
}  // namespace plait::internal

int main(int argc, char** argv) {
  const std::string device = argc > 1 ? argv[1] : "cpu";
  for (std::string folder; std::getline(std::cin, folder);) {
    std::cout << folder << '\n' << std::flush;  // After a crash, the last line is to blame.
    const absl::Status status =
        plait::internal::guarded([&] { plait::internal::run_folder(folder, device); });
    if (!status.ok()) std::ofstream(folder + "/error.txt") << status;
  }
}
