// Writes the inputs of every op sample to a safetensors file.
#include <iostream>
#include <map>
#include <string>

#include "plait/plait.h"
#include "plait/tests/oracle/examples.h"

int main(int argc, char** argv) {
  using namespace plait::test;
  if (argc != 2) {
    std::cerr << "usage: write_inputs FILE.safetensors\n";
    return 2;
  }
  std::map<std::string, plait::Array> arrays;
  for (const Sample& sample : op_samples()) {
    const Arrays examples = examples_of(sample);
    for (size_t i = 0; i < examples.size(); ++i) {
      arrays[array_name(sample, "input", i)] = examples[i];
    }
  }
  const absl::Status status = plait::save_arrays(arrays, argv[1]);
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
