// Usage: run_models DEVICE < FOLDERS
//
// Imports and runs many models in one process, for the Python tests. Each folder has model.onnx and
// inputs.safetensors, and gets outputs.safetensors, or error.txt with the status. An input that the
// importer asks to have fixed is fixed, and listed in fixed.txt.
#include <fstream>
#include <iostream>

#include "absl/strings/match.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/io/file.h"
#include "plait/interop/onnx/import.h"
#include "plait/plait.h"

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

void run_folder(const std::string& folder, Device device) {
  const NamedArrays given = value_or_throw(load_arrays(folder + "/inputs.safetensors"));
  const Graph graph = import_fixing_inputs(folder, given);
  std::vector<Array> inputs;
  for (const NamedType& input : graph.inputs()) inputs.push_back(given.at(input.name));
  const Program program = value_or_throw(compile(graph, {.device = device, .threads = 1}));
  const std::vector<Array> results = value_or_throw(program.run(inputs));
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
  const std::string name = argc > 1 ? argv[1] : "cpu";
  const plait::Device device = name == "cpu"         ? plait::cpu()
                               : name == "reference" ? plait::reference()
                                                     : plait::cuda(0);
  for (std::string folder; std::getline(std::cin, folder);) {
    std::cout << folder << '\n' << std::flush;  // After a crash, the last line is to blame.
    const absl::Status status =
        plait::internal::guarded([&] { plait::internal::run_folder(folder, device); });
    if (!status.ok()) std::ofstream(folder + "/error.txt") << status;
  }
}
