#include "plait/tests/support/backends.h"

#include <cstdlib>
#include <ostream>
#include <string_view>

#include "plait/exec/program.h"

namespace plait {
void PrintTo(const Device& device, std::ostream* out) { *out << to_string(device); }
}  // namespace plait

namespace plait::test {

std::vector<Device> all_backends() { return {reference(), cpu(), cuda()}; }

std::string backend_name(Device device) {
  return device.kind == Device::Kind::cuda ? "cuda" : to_string(device);
}

std::string backend_test_name(const ::testing::TestParamInfo<Device>& info) {
  return backend_name(info.param);
}

void require_device(Device device) {
  const absl::Status status = check_device(device);
  if (status.ok()) return;
  const char* required = std::getenv("PLAIT_REQUIRE_GPU");
  if (required != nullptr && std::string_view(required) == "1") FAIL() << status.message();
  GTEST_SKIP() << status.message();
}

Arrays run_graph(const Graph& graph, const Arrays& inputs, const CompileOptions& options) {
  Arrays outputs = value_of(value_of(compile(graph, options)).run(inputs));
  for (Array& output : outputs) output = value_of(to_device(output, cpu()));
  return outputs;
}

}  // namespace plait::test
