#include "plait/tests/plan/emulator.h"

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <ucontext.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "plait/exec/codegen/builtins/builtins.h"
#include "plait/exec/codegen/prelude.h"
#include "plait/exec/formula.h"
#include "plait/graph/core/fail.h"
#include "plait/tests/plan/emulator_prelude.h"

namespace plait::test {
namespace {

constexpr uint32_t kWarp = 32;
constexpr size_t kStackBytes = 256 << 10;

// As in kEmulatorPrelude.
struct Host {
  uint32_t thread = 0;
  uint32_t block = 0;
  void* shared = nullptr;
  void (*sync_warp)() = nullptr;
  void (*sync_block)() = nullptr;
  double (*erfinv)(double) = nullptr;
};

// As in kEmulatedGemm.
struct TensorMap {
  const void* start;
  internal::TensorMapShape shape;
};

using Entry = void (*)(Host*, void**);

// One launch. Its blocks run one after another.
class Grid {
 public:
  Grid(Entry entry, void** arguments, const internal::CudaLaunch& launch)
      : entry_(entry),
        arguments_(arguments),
        threads_(launch.threads),
        shared_(launch.shared_bytes / sizeof(long double) + 1) {
    current = this;
    host_.shared = shared_.data();
    host_.sync_warp = [] { current->wait(State::at_warp_barrier); };
    host_.sync_block = [] { current->wait(State::at_block_barrier); };
    host_.erfinv = internal::formula::erfinv<double>;
  }

  void run_block(uint32_t block) {
    host_.block = block;
    std::fill_n(static_cast<uint8_t*>(host_.shared), shared_.size() * sizeof(long double), 0xff);
    for (Thread& thread : threads_) thread.state = State::unborn;
    const uint32_t warps = (threads_.size() + kWarp - 1) / kWarp;
    for (bool is_waiting = true; is_waiting;) {
      for (uint32_t i = 0; i < warps; ++i) run_warp(block % 2 == 0 ? warps - 1 - i : i);
      is_waiting = false;
      for (const Thread& thread : threads_) is_waiting |= thread.state != State::done;
    }
  }

 private:
  enum class State : uint8_t { unborn, at_warp_barrier, at_block_barrier, done };

  struct Thread {
    ucontext_t context = {};
    State state = State::unborn;
  };

  // Until each of its threads has ended or reached the block's next barrier.
  void run_warp(uint32_t warp) {
    const uint32_t end = std::min<uint32_t>((warp + 1) * kWarp, threads_.size());
    for (uint32_t waiting = 1; waiting > 0;) {
      waiting = 0;
      for (uint32_t i = warp * kWarp; i < end; ++i) {
        if (threads_[i].state != State::done) resume(i);
        waiting += threads_[i].state == State::at_warp_barrier ? 1 : 0;
      }
      if (waiting % kWarp != 0) internal::fail("only a part of a warp takes part in an exchange.");
    }
  }

  void resume(uint32_t i) {
    static std::vector<std::unique_ptr<char[]>> stacks;  // NOLINT: they need not be initialised
    Thread& thread = threads_[i];
    if (thread.state == State::unborn) {
      while (stacks.size() <= i) stacks.emplace_back(new char[kStackBytes]);
      getcontext(&thread.context);
      thread.context.uc_stack = {.ss_sp = stacks[i].get(), .ss_flags = 0, .ss_size = kStackBytes};
      thread.context.uc_link = &scheduler_;
      makecontext(
          &thread.context, [] { current->entry_(&current->host_, current->arguments_); }, 0);
    }
    thread.state = State::done;
    host_.thread = i;
    swapcontext(&scheduler_, &thread.context);
  }

  void wait(State state) {
    threads_[host_.thread].state = state;
    swapcontext(&threads_[host_.thread].context, &scheduler_);
  }

  static inline Grid* current = nullptr;

  Entry entry_;
  void** arguments_;
  Host host_;
  ucontext_t scheduler_ = {};
  std::vector<Thread> threads_;
  std::vector<long double> shared_;  // for its alignment
};

std::string entry_name(const internal::CudaLaunch& launch) {
  return absl::StrCat(launch.name, "_of_", launch.module);
}

std::string host_source(const internal::CudaSource& source) {
  std::string text = kEmulatorPrelude;
  for (size_t i = 0; i < source.modules.size(); ++i) {
    const std::string module = absl::StrReplaceAll(
        source.modules[i],
        {{internal::kHardwarePrelude, ""},
         {internal::gemm_hardware_prelude(), kEmulatedGemm},
         {internal::kWeightedMatmulPrelude, kEmulatedWeightedMatmul},
         {internal::kGramSumsPrelude, kEmulatedGramSums},
         // The sanitizer checks a reference, but not the plain copy of a struct.
         {"Pack { T at[N]; };",
          "Pack { T at[N]; void operator=(const Pack& p) { memcpy(at, p.at, sizeof at); } };"},
         {"extern \"C\" __global__", "static"},
         {"extern __shared__ Pack<u8, 16> shared[];", "void* shared = host->shared;"}});
    absl::StrAppend(&text, "namespace module_", i, " {", module, "}\n");
  }
  std::map<std::string, std::string> kernels;
  for (const std::optional<internal::CudaLaunch>& launch : source.launches) {
    if (launch) kernels[entry_name(*launch)] = absl::StrCat(launch->module, "::", launch->name);
  }
  for (const auto& [name, kernel] : kernels) {
    absl::StrAppend(&text, "extern \"C\" void ", name, "(Host* from, void** arguments) { ",
                    "host = from; call(module_", kernel, ", arguments); }\n");
  }
  return text;
}

std::shared_ptr<void> compile_and_load(const std::string& source) {
  static int count = 0;
  const std::string stem = absl::StrCat(::testing::TempDir(), "/kernels_", getpid(), "_", count++);
  std::ofstream(stem + ".cc") << source;
  setenv("PLAIT_KERNELS", stem.c_str(), 1);
  const int status = std::system(  // NOLINT: a test may start the compiler
      "c++ -std=c++17 -O0 -w -shared -fPIC -ffp-contract=off -fno-strict-aliasing -fwrapv "
      "-fsanitize=alignment -fsanitize-undefined-trap-on-error "
      "\"$PLAIT_KERNELS.cc\" -o \"$PLAIT_KERNELS.so\"");
  if (status != 0) internal::fail("c++ cannot compile ", stem, ".cc.");
  void* library = dlopen((stem + ".so").c_str(), RTLD_NOW);
  if (library == nullptr) internal::fail(dlerror());
  std::filesystem::remove(stem + ".cc");
  std::filesystem::remove(stem + ".so");
  return {library, dlclose};
}

}  // namespace

Emulator::Emulator(const internal::Plan& plan)
    : plan_(plan),
      source_(internal::generate_cuda_source(plan)),
      library_(compile_and_load(host_source(source_))) {}

void Emulator::launch(const internal::Step& step, std::span<void*> arguments) const {
  const internal::CudaLaunch& launch = source_.launches[step.id].value();
  std::array<int64_t, 2> error = {};
  std::vector<void*> parameters(arguments.begin(), arguments.end());
  parameters.push_back(error.data());
  std::array<TensorMap, 2> maps = {};
  for (size_t i = 0; i < launch.tensor_maps.size(); ++i) {
    maps.at(i) = {arguments[i], launch.tensor_maps[i]};
    parameters[i] = &maps.at(i);
  }
  Grid grid(reinterpret_cast<Entry>(dlsym(library_.get(), entry_name(launch).c_str())),
            parameters.data(), launch);
  // Backwards, so that a block that writes past its end spoils what another has written.
  for (uint32_t block = launch.blocks; block-- > 0;) grid.run_block(block);
  if (error[0] != 0) internal::fail(plan_.index_errors.at(error[0] - 1).message(error[1]));
}

}  // namespace plait::test
