#include "plait/exec/program.h"

#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "plait/exec/cpu/cpu_executable.h"
#include "plait/exec/cuda/backend.h"
#include "plait/exec/executable.h"
#include "plait/exec/plan/plan.h"
#include "plait/exec/reference/reference.h"
#include "plait/graph/buffer.h"
#include "plait/graph/fail.h"

namespace plait {
namespace internal {

struct CompiledProgram {
  std::vector<NamedType> inputs;
  std::vector<NamedType> outputs;
  Device device;
  std::unique_ptr<Executable> executable;
  std::map<size_t, size_t> donors;  // for an output, the input whose memory it takes
  std::mutex turn;
};

std::unique_ptr<Executable> make_executable(const Graph& graph, const CompileOptions& options) {
  if (options.threads < 0) {
    fail("compile: threads is ", options.threads, ". Give a count, or 0 for one on each core.");
  }
  switch (options.device.kind) {
    case Device::Kind::cuda:
      return cuda::make_executable(graph, options);
    case Device::Kind::reference:
      return make_reference_executable(graph);
    default:
      return make_cpu_executable(make_plan(graph, plan_options_for(graph, options)),
                                 options.threads);
  }
}

}  // namespace internal

namespace {

using internal::fail;
using internal::guarded;

bool is_cuda(Device device) { return device.kind == Device::Kind::cuda; }

template <class... Pieces>
[[noreturn]] void fail_run(std::source_location location, const Pieces&... pieces) {
  fail(location.file_name(), ":", location.line(), ": run: ", pieces...);
}

void check_inputs(const std::vector<NamedType>& expected, const std::vector<Array>& inputs,
                  std::source_location location) {
  if (inputs.size() != expected.size()) {
    std::string names;
    for (const NamedType& input : expected) {
      absl::StrAppend(&names, names.empty() ? "" : ", ", input.name, ": ", to_string(input.type));
    }
    fail_run(location, "the program takes ", expected.size(),
             expected.size() == 1 ? " input (" : " inputs (", names, "), but was given ",
             inputs.size(), ".");
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (internal::ArrayAccess::is_spent(inputs[i])) {
      fail_run(location, "input ", i, " (", expected[i].name,
               ") was donated to an earlier run. Use the output that took its place.");
    }
    if (inputs[i].type() == expected[i].type) continue;
    fail_run(location, "input ", i, " (", expected[i].name, ") must be ",
             to_string(expected[i].type), ", but is ", to_string(inputs[i].type()),
             ". A program has fixed types; jit compiles one for each set of types.");
  }
}

Array moved_to(const Array& array, Device device) {
  if (!is_cuda(device)) return internal::on_host(array);
  return array.device() == device ? array : internal::cuda::copy_to_device(array, device.index);
}

std::vector<Array> run_with_donors(internal::CompiledProgram& program,
                                   const std::vector<Array>& inputs) {
  // One array may be given twice, such as the zeros that two moments start from.
  std::map<const internal::Buffer*, int> uses;
  for (const Array& input : inputs) ++uses[&internal::ArrayAccess::buffer(input)];
  std::vector<Array> bound = inputs;
  for (const auto& [output, input] : program.donors) {
    const bool is_shared = uses[&internal::ArrayAccess::buffer(inputs[input])] > 1;
    bound[input] =
        moved_to(is_shared ? internal::copy_to_host(inputs[input]) : inputs[input], program.device);
  }
  std::vector<Array> outputs = program.executable->run(bound);
  for (const auto& [output, input] : program.donors) {
    outputs[output] = internal::ArrayAccess::successor(outputs[output]);
  }
  for (const auto& [output, input] : program.donors) internal::ArrayAccess::spend(inputs[input]);
  return outputs;
}

}  // namespace

Program::Program(std::shared_ptr<internal::CompiledProgram> compiled)
    : compiled_(std::move(compiled)) {}

absl::StatusOr<std::vector<Array>> Program::run(const std::vector<Array>& inputs,
                                                std::source_location location) const {
  return guarded([&] {
    if (compiled_ == nullptr) fail_run(location, "the Program is used after it was moved from.");
    check_inputs(compiled_->inputs, inputs, location);
    const std::lock_guard lock(compiled_->turn);
    return compiled_->donors.empty() ? compiled_->executable->run(inputs)
                                     : run_with_donors(*compiled_, inputs);
  });
}

const std::vector<NamedType>& Program::inputs() const { return compiled_->inputs; }
const std::vector<NamedType>& Program::outputs() const { return compiled_->outputs; }
Device Program::device() const { return compiled_->device; }

absl::StatusOr<Program> compile(const Graph& graph, const CompileOptions& options) {
  return guarded([&] {
    auto compiled = std::make_shared<internal::CompiledProgram>();
    compiled->inputs = graph.inputs();
    compiled->outputs = graph.outputs();
    compiled->device = options.device;
    compiled->donors = internal::plan_options_for(graph, options).donors;
    compiled->executable = internal::make_executable(graph, options);
    return Program(std::move(compiled));
  });
}

absl::Status check_device(Device device) {
  return guarded([&] {
    if (is_cuda(device)) internal::cuda::open_device(device.index);
  });
}

Device default_device() {
  static const Device device = check_device(cuda(0)).ok() ? cuda(0) : cpu();
  return device;
}

absl::StatusOr<Array> to_device(const Array& array, Device device) {
  return guarded([&] { return moved_to(array, device); });
}

absl::Status synchronize(Device device) {
  return guarded([&] {
    if (is_cuda(device)) internal::cuda::wait_for_device(device.index);
  });
}

}  // namespace plait
