// Prints the CPU time of each stage, for each shape of graph and each number of nodes:
//
//   benchmark [SHAPE...] [STAGE...] [NODES...]
//
// By default that is all shapes and stages, at 10000 and 100000 nodes.
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <filesystem>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "plait/tests/scale/shapes.h"
#include "plait/tests/scale/stages.h"

namespace plait::test {
namespace {

double seconds_of(const Work& work) {
  const std::clock_t start = std::clock();
  on_a_small_stack(work);
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

// The entries that `words` names, or else all. Takes those names out of `words`.
template <class Entry>
std::vector<Entry> chosen(const std::vector<Entry>& all, std::vector<std::string>& words) {
  std::vector<Entry> named;
  for (const Entry& entry : all) {
    if (std::erase(words, entry.name) > 0) named.push_back(entry);
  }
  return named.empty() ? all : named;
}

// `growth` is 1 for a stage that is linear between the first size and the last.
void print_row(const char* shape, const std::string& stage, const std::vector<int64_t>& sizes,
               const std::function<Work(size_t)>& prepare) {
  std::printf("%-8s %-20s", shape, stage.c_str());
  std::vector<double> times;
  for (size_t i = 0; i < sizes.size(); ++i) {
    std::fflush(stdout);
    times.push_back(seconds_of(prepare(i)));
    std::printf(" %9.3f s", times.back());
  }
  const double ratio = static_cast<double>(sizes.back()) / static_cast<double>(sizes.front());
  if (sizes.size() > 1) std::printf("   growth %.2f", times.back() / times.front() / ratio);
  std::printf("\n");
}

int run(std::vector<std::string> words) {
  const auto shapes = chosen<GraphShape>({graph_shapes().begin(), graph_shapes().end()}, words);
  const std::vector<Stage> stages = chosen(all_stages(), words);
  std::vector<int64_t> sizes;
  for (const std::string& word : words) {
    if (absl::SimpleAtoi(word, &sizes.emplace_back()) && sizes.back() >= 100) continue;
    std::fprintf(stderr, "'%s' is no shape, no stage and no size from 100 up.\n", word.c_str());
    return 2;
  }
  if (sizes.empty()) sizes = {10'000, 100'000};

  const std::string folder =
      std::filesystem::temp_directory_path() / absl::StrCat("plait_scale_", getpid());
  std::filesystem::create_directory(folder);
  for (const GraphShape& shape : shapes) {
    std::vector<Graph> graphs(sizes.size());
    print_row(shape.name, "capture", sizes,
              [&](size_t i) { return [&, i] { graphs[i] = shape.capture(sizes[i]); }; });
    for (const Stage& stage : stages) {
      print_row(shape.name, stage.name, sizes,
                [&](size_t i) { return stage.prepare(graphs[i], folder); });
    }
    on_a_small_stack([&] { graphs.clear(); });
  }
  std::filesystem::remove_all(folder);
  rusage usage = {};
  getrusage(RUSAGE_SELF, &usage);
  std::printf("peak memory %ld MiB\n", usage.ru_maxrss >> 10);
  return 0;
}

}  // namespace
}  // namespace plait::test

int main(int argc, char** argv) { return plait::test::run({argv + 1, argv + argc}); }
