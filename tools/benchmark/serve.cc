#include "plait/tools/benchmark/serve.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <iostream>
#include <nlohmann/json.hpp>
#include <span>
#include <sstream>
#include <string>
#include <vector>

#include "plait/graph/core/fail.h"
#include "plait/tools/benchmark/inputs.h"

namespace plait::benchmark {
namespace {

using internal::fail;
using internal::value_or_throw;
using Json = nlohmann::json;

// Mapped until the process ends.
std::span<char> map_file(int descriptor) {
  if (descriptor < 0) return {};
  struct stat status = {};
  void* address =
      fstat(descriptor, &status) != 0
          ? MAP_FAILED
          : mmap(nullptr, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (address == MAP_FAILED) fail("cannot map the shared file ", descriptor, ".");
  return {static_cast<char*>(address), static_cast<size_t>(status.st_size)};
}

class Server {
 public:
  Server(const Trial& settings, int shared_file)
      : settings_(settings), shared_(map_file(shared_file)) {}

  std::string answer(const std::string& request) {
    std::istringstream words(request);
    std::string verb;
    words >> verb;
    if (verb == "output") return share_output(words);
    outputs_.clear();
    Trial trial = read_trial(words);
    if (verb == "time") return time_calls(trial);
    if (verb == "first") return time_first_call(trial);
    if (verb == "profile") return Json{{"text", profile(trial)}}.dump();
    if (verb != "half" && verb != "float32") fail("there is no request ", verb, ".");
    trial.variant.autocast = verb == "half";
    return keep_outputs(trial);
  }

 private:
  Trial read_trial(std::istream& words) const {
    std::string name;
    std::string numerics;
    words >> name >> numerics;
    Trial trial = settings_;
    trial.workload = find_workload(name);
    if (numerics != "exact" && numerics != "relaxed") {
      fail("the numerics are \"", numerics, "\", not exact or relaxed.");
    }
    trial.options.numerics = numerics == "exact" ? Numerics::exact : Numerics::relaxed;
    if (!trial.data.empty()) trial.data /= name;
    return trial;
  }

  // From the second run, since on CUDA the first may not be a replay like the timed ones.
  std::string keep_outputs(const Trial& trial) {
    const Graph graph = trial.capture();
    const std::vector<Array> inputs = make_inputs(graph, trial.options.device, trial.data);
    const Program program = value_or_throw(compile(graph, trial.options));
    value_or_throw(program.run(inputs));
    outputs_ = value_or_throw(program.run(inputs));
    Json described = Json::array();
    for (const auto& [name, type] : program.outputs()) {
      if (type.dtype != f32) fail("the output ", name, " is ", to_string(type), ", not f32.");
      described.push_back({{"name", name}, {"shape", type.shape}});
    }
    return Json{{"outputs", described}}.dump();
  }

  std::string share_output(std::istream& words) const {
    size_t index = 0;
    if (!(words >> index) || index >= outputs_.size()) fail("there is no such output.");
    const size_t size = outputs_[index].type().num_bytes();
    if (size > shared_.size()) fail("the shared file is too small for ", size, " bytes.");
    internal::throw_if_error(outputs_[index].copy_to_bytes(shared_.data(), size));
    return "{}";
  }

  Trial settings_;
  std::span<char> shared_;
  std::vector<Array> outputs_;
};

}  // namespace

void serve(const Trial& settings, int shared_file) {
  Server server(settings, shared_file);
  for (std::string request; std::getline(std::cin, request);) {
    const absl::StatusOr<std::string> reply =
        internal::guarded([&] { return server.answer(request); });
    const auto error = [&] {
      return Json{{"error", std::string(reply.status().message())}}.dump(
          -1, ' ', false, Json::error_handler_t::replace);
    };
    std::cout << (reply.ok() ? *reply : error()) << '\n' << std::flush;
  }
}

}  // namespace plait::benchmark
