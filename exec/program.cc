#include "plait/exec/program.h"

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "plait/exec/cpu/cpu_executable.h"
#include "plait/exec/cuda/backend.h"
#include "plait/exec/executable.h"
#include "plait/exec/fork_guard.h"
#include "plait/exec/overlaps.h"
#include "plait/exec/parallel/rank_executable.h"
#include "plait/exec/plan/budget.h"
#include "plait/exec/reference/reference.h"
#include "plait/exec/sizes/sized_executable.h"
#include "plait/graph/core/buffer.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/core/sizes.h"
#include "plait/graph/named_sizes.h"

namespace plait {
namespace internal {

struct CompiledProgram {
  std::vector<NamedType> inputs;
  std::vector<NamedType> outputs;
  bool has_named_sizes = false;
  Device device;
  std::unique_ptr<Executable> executable;
  std::map<size_t, size_t> donors;  // for an output, the input whose memory it takes
  Stream stream;
  std::shared_ptr<Allocator> allocator;
  std::mutex turn;
  Overlaps overlaps;  // of the inputs, then the outputs
};

std::unique_ptr<Executable> make_executable(const Graph& graph, const CompileOptions& options,
                                            SharedMemory* shared) {
  if (options.threads < 0) {
    fail("compile: threads is ", options.threads, ". Give a count, or 0 for one on each core.");
  }
  return make_rank_executable(graph, options, [&] {
    switch (options.device.kind) {
      case Device::Kind::cuda:
        return cuda::make_executable(graph, options, shared);
      case Device::Kind::reference:
        return make_reference_executable(graph);
      default:
        PlanOptions planning = plan_options_for(graph, options);
        return make_cpu_executable(plan_within_budget(graph, planning), options.threads,
                                   best_instruction_set(), options.allocator, shared);
    }
  });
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

// Where the arrays of a program for `device` live.
Device home_of(Device device) { return is_cuda(device) ? device : cpu(); }

// `role` is "input" or "output".
void check_arrays(absl::string_view role, const std::vector<NamedType>& expected,
                  const std::vector<Array>& arrays, std::source_location location) {
  if (arrays.size() != expected.size()) {
    std::string names;
    for (const NamedType& one : expected) {
      absl::StrAppend(&names, names.empty() ? "" : ", ", one.name, ": ", to_string(one.type));
    }
    fail_run(location, role == "input" ? "the program takes " : "the program has ", expected.size(),
             " ", role, expected.size() == 1 ? " (" : "s (", names, "), but was given ",
             arrays.size(), ".");
  }
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (internal::ArrayAccess::is_spent(arrays[i])) {
      fail_run(location, role, " ", i, " (", expected[i].name,
               ") was donated to an earlier run. Use the output that took its place.");
    }
    if (arrays[i].type() == expected[i].type || internal::any_named(expected[i].type.shape))
      continue;
    fail_run(location, role, " ", i, " (", expected[i].name, ") must be ",
             to_string(expected[i].type), ", but is ", to_string(arrays[i].type()),
             ". A program has fixed types; jit compiles one for each set of types.");
  }
}

// Fails unless the inputs are of one set of sizes, which it returns.
DimValues check_inputs(const internal::CompiledProgram& program, const std::vector<Array>& inputs,
                       std::source_location location) {
  check_arrays("input", program.inputs, inputs, location);
  if (!program.has_named_sizes) return {};
  absl::StatusOr<DimValues> sizes =
      guarded([&] { return internal::sizes_of(program.inputs, inputs); });
  if (!sizes.ok()) fail_run(location, sizes.status().message());
  return *std::move(sizes);
}

Stream stream_for(const internal::CompiledProgram& program, const Stream& stream,
                  std::source_location location) {
  if (!stream) return program.stream;
  if (stream.device() != home_of(program.device)) {
    fail_run(location, "the program is for ", to_string(program.device), ", but the stream is on ",
             to_string(stream.device()), ".");
  }
  return stream;
}

// Needs the program's turn.
void check_destinations(internal::CompiledProgram& program, const std::vector<Array>& inputs,
                        const std::vector<Array>& outputs, std::source_location location) {
  const auto describe = [&](size_t number) {
    if (number < inputs.size()) {
      return absl::StrCat("input ", number, " (", program.inputs[number].name, ")");
    }
    number -= inputs.size();
    return absl::StrCat("output ", number, " (", program.outputs[number].name, ")");
  };
  internal::Overlaps& overlaps = program.overlaps;
  overlaps.clear();
  for (const Array& input : inputs) overlaps.add(input);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].device() != home_of(program.device)) {
      fail_run(location, describe(inputs.size() + i), " must be on ",
               to_string(home_of(program.device)), ", but is on ", to_string(outputs[i].device()),
               ".");
    }
    const auto donor = program.donors.find(i);
    if (donor == program.donors.end()) {
      overlaps.add(outputs[i]);
      continue;
    }
    overlaps.skip();
    if (outputs[i].type().num_bytes() > 0 &&
        internal::data_of(outputs[i]) != internal::data_of(inputs[donor->second])) {
      fail_run(location, describe(donor->second), " is donated to ", describe(inputs.size() + i),
               ", so they must be the same Array.");
    }
  }
  overlaps.find();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto donor = program.donors.find(i);
    const size_t written = donor == program.donors.end() ? inputs.size() + i : donor->second;
    if (const std::optional<size_t> other = overlaps.partner_of(written)) {
      fail_run(location, describe(written), " is overwritten, but shares memory with ",
               describe(*other), ".",
               donor == program.donors.end() && *other < inputs.size()
                   ? " To update an input in place, donate it."
                   : "");
    }
  }
}

Array moved_to(const Array& array, Device device, const Stream& stream = {},
               const std::shared_ptr<Allocator>& allocator = nullptr) {
  if (!is_cuda(device)) return internal::on_host(array);
  if (array.device() == device) return array;
  return internal::cuda::copy_to_device(array, device.index, stream, allocator);
}

std::vector<Array> run_with_donors(internal::CompiledProgram& program,
                                   const std::vector<Array>& inputs, const Stream& stream) {
  // One array may be given twice, such as the zeros that two moments start from.
  program.overlaps.clear();
  for (const Array& input : inputs) program.overlaps.add(input);
  program.overlaps.find();
  std::vector<Array> bound = inputs;
  for (const auto& [output, input] : program.donors) {
    const bool is_shared = program.overlaps.partner_of(input).has_value();
    bound[input] = moved_to(is_shared ? internal::copy_to_host(inputs[input]) : inputs[input],
                            program.device, stream, program.allocator);
  }
  std::vector<Array> outputs = program.executable->run_on(bound, stream);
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
  return run(inputs, Stream(), location);
}

absl::StatusOr<std::vector<Array>> Program::run(const std::vector<Array>& inputs,
                                                const Stream& stream,
                                                std::source_location location) const {
  return guarded([&] {
    if (compiled_ == nullptr) fail_run(location, "the Program is used after it was moved from.");
    const internal::ForkGuard guard(compiled_->device);
    check_inputs(*compiled_, inputs, location);
    const Stream chosen = stream_for(*compiled_, stream, location);
    const std::lock_guard lock(compiled_->turn);
    return compiled_->donors.empty() ? compiled_->executable->run_on(inputs, chosen)
                                     : run_with_donors(*compiled_, inputs, chosen);
  });
}

absl::Status Program::run_into(const std::vector<Array>& inputs, const std::vector<Array>& outputs,
                               const Stream& stream, std::source_location location) const {
  return guarded([&] {
    if (compiled_ == nullptr) fail_run(location, "the Program is used after it was moved from.");
    const internal::ForkGuard guard(compiled_->device);
    if (const DimValues sizes = check_inputs(*compiled_, inputs, location); sizes.empty()) {
      check_arrays("output", compiled_->outputs, outputs, location);
    } else {
      check_arrays("output", internal::specialized(compiled_->outputs, sizes), outputs, location);
    }
    const Stream chosen = stream_for(*compiled_, stream, location);
    const std::lock_guard lock(compiled_->turn);
    check_destinations(*compiled_, inputs, outputs, location);
    compiled_->executable->run_into(inputs, outputs, chosen);
  });
}

const std::vector<NamedType>& Program::inputs() const { return compiled_->inputs; }
const std::vector<NamedType>& Program::outputs() const { return compiled_->outputs; }
absl::StatusOr<std::vector<NamedType>> Program::outputs_for(
    const std::vector<TensorType>& inputs) const {
  return guarded([&] {
    return internal::specialized(outputs(),
                                 internal::value_or_throw(infer_sizes(compiled_->inputs, inputs)));
  });
}

Device Program::device() const { return compiled_->device; }

absl::StatusOr<Program> compile(const Graph& graph, const CompileOptions& options) {
  return guarded([&] {
    const internal::ForkGuard guard(options.device);
    if (options.stream && options.stream.device() != home_of(options.device)) {
      fail("compile: the device is ", to_string(options.device), ", but the stream is on ",
           to_string(options.stream.device()), ".");
    }
    auto compiled = std::make_shared<internal::CompiledProgram>();
    compiled->inputs = graph.inputs();
    compiled->outputs = graph.outputs();
    compiled->device = options.device;
    compiled->stream = options.stream;
    compiled->allocator = options.allocator;
    internal::all_optimizations_but(
        options.disable);  // The reference has no planner to check them.
    compiled->donors = internal::find_donors(graph, options.donate);
    compiled->has_named_sizes = !named_sizes(graph).empty();
    if (compiled->has_named_sizes) {
      internal::require_sizes_in_inputs("compile", graph);
      internal::throw_if_error(check_device(options.device));
      compiled->executable = internal::make_sized_executable(
          graph, options, [options](const Graph& fixed, internal::SharedMemory* shared) {
            const internal::ForkGuard also_in_the_background(options.device);
            return internal::make_executable(fixed, options, shared);
          });
    } else {
      compiled->executable = internal::make_executable(graph, options);
    }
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
  return guarded([&] {
    const internal::ForkGuard guard(device);
    return moved_to(array, device);
  });
}

absl::Status synchronize(Device device) {
  return guarded([&] {
    const internal::ForkGuard guard(device);
    if (is_cuda(device)) internal::cuda::wait_for_device(device.index);
  });
}

}  // namespace plait
