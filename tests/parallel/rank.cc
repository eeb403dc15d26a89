// One rank of a job: rank SCENARIO cpu|cuda [TOKEN_FILE RANK RANKS]
// Without the last three, mpirun starts it. It prints "passed" or what has gone wrong.
#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <thread>

#include "plait/plait.h"
#include "plait/tests/parallel/models.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"

namespace plait::test {
namespace {

using std::chrono::seconds;
using Clock = std::chrono::steady_clock;
using Tensors = std::vector<Tensor>;

void require(const ::testing::AssertionResult& result) {
  if (!result) throw std::runtime_error(result.message());
}

// For a rank that stalls.
seconds patience(Device device) { return seconds(device == cpu() ? 3 : 15); }

std::string shared_token(const std::string& path, int rank) {
  if (rank == 0) {
    std::ofstream(path + ".new") << value_of(Communicator::make_token());
    std::filesystem::rename(path + ".new", path);
  }
  for (int i = 0; i < 3000 && !std::filesystem::exists(path); ++i) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  std::string token;
  std::ifstream(path) >> token;
  return token;
}

// Rank r holds 1 + r + (0, 1, 2, ...), so the results are known.
void check_collectives(const CompileOptions& options) {
  const int64_t ranks = options.communicator.ranks();
  const int64_t rank = options.communicator.rank();
  const auto actual = [&](const Tensors& inputs) {
    Tensors results;
    for (const Tensor& x : inputs) {
      results.push_back(all_reduce(x, ranks));
      results.push_back(all_gather(x, ranks));
      results.push_back(reduce_scatter(x, ranks));
      results.push_back(cond(
          amax(results.front()) > 0, [&] { return all_reduce(x + x, ranks); }, [&] { return x; }));
    }
    return results;
  };
  Arrays inputs;
  Arrays expected;
  for (const DType dtype : {f32, f64, bf16, i32, u32, i64, u8}) {
    const Arrays arrays = run_on(reference(), [&] {
      const Tensor counts = iota(2 * ranks);
      const Tensor total = counts * ranks + ranks * (ranks + 1) / 2;
      const Tensors all = {counts + 1 + rank, total,
                           flatten(unsqueeze(iota(ranks), 1) + counts + 1),
                           slice(total, 0, 2 * rank, 2 * rank + 2), 2 * total};
      return tree_map([&](const Tensor& x) { return cast(x, dtype); }, all);
    });
    inputs.push_back(arrays[0]);
    expected.insert(expected.end(), arrays.begin() + 1, arrays.end());
  }
  require(is_identical(run_graph(value_of(capture(actual, inputs)), inputs, options), expected));
}

void check_training(CompileOptions options) {
  check_collectives(options);
  for (const TrainingStep& step :
       {image_step(), text_step(), private_step(), deep_step(4, 256, 8)}) {
    require(trains_as_one_process(step, options));
  }
  options.numerics = Numerics::relaxed;
  options.bucket_bytes = 256;
  require(trains_as_one_process(private_step(), options));
}

// The last rank fails in the third step. Returns if it leaves the job of its own accord.
void fail_midway(const std::string& how, const CompileOptions& options) {
  const Communicator& own = options.communicator;
  const auto step =
      jit([&](const Tensor& index) { return all_reduce(take(ones({4}), 0, index), own.ranks()); },
          options);
  for (int i = 0; i < 5; ++i) {
    const bool fails = i == 2 && own.rank() == own.ranks() - 1;
    if (fails && how == "killed") std::raise(SIGKILL);
    if (fails && how == "throws") throw std::runtime_error("its data is gone");
    if (fails && how == "finishes_early") return;
    if (fails && how == "stalls")
      std::this_thread::sleep_for(patience(options.device) + seconds(3));
    const bool is_bad = fails && how == "bad_index";
    value_of(step(filled_array({i64, {1}}, is_bad ? 9 : 0)));
    if (i >= 2) std::printf("a step without the failed rank has given a result\n");
  }
}

// For docs/parallel.md: the median of 20 steps of 16 layers, each rank with the same number of
// examples.
void time_steps(const CompileOptions& options) {
  const Communicator& own = options.communicator;
  const bool on_gpu = options.device != cpu();
  const int64_t examples = on_gpu ? 1024 : 128;
  const int64_t width = on_gpu ? 2048 : 512;
  const TrainingStep whole = deep_step(16, width, examples * own.ranks());
  const auto time = [&](const char* label, const Graph& graph, int64_t bucket_bytes) {
    CompileOptions timed = options;
    timed.bucket_bytes = bucket_bytes;
    const Program program = value_of(compile(graph, timed));
    Arrays inputs = shards_of(whole.inputs, graph.inputs(), whole.axes, own.rank(), own.ranks());
    for (Array& input : inputs) input = value_of(to_device(input, options.device));
    std::vector<double> times;
    for (int i = 0; i < 20; ++i) {
      const Clock::time_point start = Clock::now();
      value_of(program.run(inputs));
      require_ok(synchronize(options.device));
      times.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
    }
    std::ranges::sort(times);
    if (own.rank() == 0) std::printf("%-28s %8.2f ms\n", label, times[times.size() / 2]);
  };
  const Graph part =
      value_of(data_parallel(whole.graph, {.ranks = own.ranks(), .axes = whole.axes}));
  time("without data_parallel", deep_step(16, width, examples).graph, 0);
  time("one bucket", part, int64_t{1} << 40);
  time("a bucket for each layer", part, width * width * 4);
}

// As a program that uses MPI itself, without its support for threads.
void check_within_own_mpi() {
  const bool is_open_mpi = std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr;
  void* mpi = dlopen(is_open_mpi ? "libmpi.so.40" : "libmpich.so.12", RTLD_NOW | RTLD_GLOBAL);
  reinterpret_cast<int (*)(int*, char***)>(dlsym(mpi, "MPI_Init"))(nullptr, nullptr);
  CompileOptions options = {.device = cpu(), .threads = 1};
  for (int joins = 0; joins < 2; ++joins) {
    options.communicator = value_of(Communicator::join({.device = cpu()}));
    check_collectives(options);
  }
  reinterpret_cast<int (*)()>(dlsym(mpi, "MPI_Finalize"))();
  const Communicator& own = options.communicator;
  const auto total = jit([&](const Tensor& x) { return all_reduce(x, own.ranks()); }, options);
  require(fails_with(total(filled_array({f32, {}}, 1)).status(), {"has ended"}));
  std::printf("rank %d of %d passed\n", own.rank(), own.ranks());
}

void run(const std::vector<std::string>& arguments) {
  const std::string& scenario = arguments.at(1);
  if (scenario == "uses_mpi") {
    check_within_own_mpi();
    return;
  }
  JoinOptions join = {.device = arguments.at(2) == "cuda" ? cuda(0) : cpu()};
  if (scenario == "stalls") join.timeout = patience(*join.device);
  if (arguments.size() > 3) {
    const int rank = std::stoi(arguments.at(4));
    join.rendezvous = {shared_token(arguments[3], rank), rank, std::stoi(arguments.at(5))};
  }
  const Communicator own = value_of(Communicator::join(join));
  const CompileOptions options = {.device = own.device(), .threads = 1, .communicator = own};
  if (scenario == "trains") {
    check_training(options);
  } else if (scenario == "times") {
    time_steps(options);
  } else {
    fail_midway(scenario, options);
  }
  std::printf("rank %d of %d passed\n", own.rank(), own.ranks());
}

}  // namespace
}  // namespace plait::test

int main(int argc, char** argv) {
  try {
    plait::test::run({argv, argv + argc});
  } catch (const std::exception& error) {
    std::printf("%s\n", error.what());
    return 1;
  }
}
