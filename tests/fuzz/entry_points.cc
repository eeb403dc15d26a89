// What libFuzzer calls. tools/fuzz builds and runs it.
//
// PLAIT_FUZZ_TARGET names the reader. Without it, the program writes each reader's seeds to a
// subfolder of the folder that it is given.
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <random>

#include "plait/graph/core/fail.h"
#include "plait/tests/fuzz/targets.h"

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage): libFuzzer's names.
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace plait::internal::fuzz {
namespace {

Target chosen;

void write_seeds(const std::filesystem::path& folder) {
  for (const Target& target : all_targets()) {
    std::filesystem::create_directories(folder / target.name);
    int count = 0;
    for (const std::string& seed : target.seeds()) {
      std::ofstream(folder / target.name / std::to_string(count++), std::ios::binary) << seed;
    }
    if (count == 0) fail(target.name, " has no seeds.");
  }
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  const char* name = std::getenv("PLAIT_FUZZ_TARGET");
  if (name == nullptr && *argc == 2) {
    write_seeds((*argv)[1]);
    std::exit(0);
  }
  for (const Target& target : all_targets()) {
    if (name != nullptr && target.name == name) chosen = target;
  }
  if (chosen.name.empty()) {
    std::cerr << "PLAIT_FUZZ_TARGET must name a reader.\n";
    std::exit(2);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const absl::Status status =
      guarded([&] { chosen.check({reinterpret_cast<const char*>(data), size}); });
  if (status.ok()) return 0;
  std::cerr << "FAULT: " << status << "\n";
  std::abort();
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  std::minstd_rand random(seed);
  std::string text(data, data + size);
  if (random() % 2 == 0 || !chosen.mutate(text, random) || text.size() > max_size) {
    return LLVMFuzzerMutate(data, size, max_size);
  }
  std::ranges::copy(text, data);
  return text.size();
}
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)

}  // namespace plait::internal::fuzz
