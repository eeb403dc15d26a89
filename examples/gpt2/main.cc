// Computes GPT-2's loss and gradients on one sentence, and compares them with PyTorch's.
#include <cstdio>
#include <exception>
#include <stdexcept>
#include <string>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "plait/examples/gpt2/comparison.h"
#include "plait/examples/gpt2/model.h"
#include "plait/examples/gpt2/record.h"
#include "plait/examples/support.h"
#include "plait/plait.h"

ABSL_FLAG(std::string, weights, "", "a model.safetensors; by default a tiny random model is used");
ABSL_FLAG(std::string, record, "", "what make_record.py printed, unless the weights are gpt2's");
ABSL_FLAG(std::string, device, "", "cpu or cuda; by default cuda where there is a GPU");
ABSL_FLAG(std::string, save, "",
          "where to save the graph of the loss and gradients; .txt for text");

namespace {

using namespace plait;
using namespace examples;
using namespace gpt2;

std::string record_path(bool tiny) {
  const std::string path = absl::GetFlag(FLAGS_record);
  if (!path.empty()) return from_users_folder(path);
  return tiny ? "examples/gpt2/tiny.txt" : "examples/gpt2/pretrained.txt";
}

bool matches_pytorch() {
  const Device device = chosen_device(absl::GetFlag(FLAGS_device));
  const std::string weights_path = absl::GetFlag(FLAGS_weights);
  const bool tiny = weights_path.empty();
  const Record record = read_record(record_path(tiny));
  const Arrays weights =
      tiny ? generate_weights(record) : load_weights(from_users_folder(weights_path));

  if (const std::string path = absl::GetFlag(FLAGS_save); !path.empty()) {
    const Graph graph =
        check(capture(loss, named("params", weights), named("tokens", record.tokens)));
    check(save(check(value_and_grad(graph)), from_users_folder(path)));
    std::printf("Saved the graph of the loss and gradients as %s\n", path.c_str());
  }

  check_weights(record, weights);
  std::printf("%s: %zu tensors, on %s. PyTorch's loss is %.6f. Errors are relative.\n",
              tiny ? "A tiny random GPT-2, since there is no --weights" : weights_path.c_str(),
              weights.size(), to_string(device).c_str(), record.loss);
  bool passed = true;
  for (const Tolerance& tolerance : tiny ? kTinyTolerances : kPretrainedTolerances) {
    std::fflush(stdout);
    const Comparison comparison = compare(record, weights, tolerance, device);
    std::printf("%s %s\n", comparison.passed ? "ok    " : "FAILED", comparison.description.c_str());
    passed = passed && comparison.passed;
  }
  return passed;
}

}  // namespace

int main(int argc, char** argv) {
  absl::SetProgramUsageMessage("Compares GPT-2's loss and gradients with PyTorch's.");
  try {
    if (absl::ParseCommandLine(argc, argv).size() > 1) {
      throw std::runtime_error("This takes only flags, such as --weights=PATH. See --helpfull.");
    }
    return matches_pytorch() ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
