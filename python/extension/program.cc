// Compiled graphs. Their outputs are written into memory that PyTorch or NumPy has allocated, which
// therefore follows that library's own rules for reuse.
#include "plait/exec/program.h"

#include "absl/cleanup/cleanup.h"
#include "plait/exec/executable.h"
#include "plait/graph/core/buffer.h"
#include "plait/graph/core/sizes.h"
#include "plait/python/extension/bindings.h"
#include "plait/python/extension/borrower.h"

namespace plait::python {
namespace {

using namespace nb::literals;
using internal::throw_if_error;
using Arrays = std::vector<Array>;

// As `run` does, but its message would name a line of this file.
void check_types(const std::vector<NamedType>& expected, const Arrays& inputs) {
  for (size_t i = 0; i < std::min(expected.size(), inputs.size()); ++i) {
    // Named sizes were checked when the outputs got their shapes.
    if (inputs[i].type() == expected[i].type || (internal::any_named(expected[i].type.shape) &&
                                                 inputs[i].dtype() == expected[i].type.dtype))
      continue;
    internal::fail("the input '", expected[i].name, "' must be ", to_string(expected[i].type),
                   ", but is ", to_string(inputs[i].type()), ". A program has fixed types.");
  }
}

// With a stream, `outputs` are on the program's GPU. Without one they are on the host.
void run(const Program& program, const Arrays& inputs, const Arrays& outputs,
         const std::optional<Stream>& stream, bool defer_errors) {
  thread_local bool is_running = false;
  if (std::exchange(is_running, true)) {
    internal::fail(
        "a signal handler cannot run a program in the middle of another run.\n"
        "Set a flag in the handler, or raise an exception.");
  }
  const absl::Cleanup finish = [] { is_running = false; };
  check_types(program.inputs(), inputs);
  if (stream) {
    throw_if_error(program.run_into(inputs, outputs, *stream));
    if (!defer_errors) internal::StreamAccess::state(*stream)->wait_if_checking();
  } else if (program.device().kind == Device::Kind::cuda) {
    const Arrays results = internal::value_or_throw(program.run(inputs));
    for (size_t i = 0; i < results.size(); ++i) {
      throw_if_error(results[i].copy_to_bytes(internal::data_of(outputs.at(i)),
                                              outputs.at(i).type().num_bytes()));
    }
  } else {
    throw_if_error(program.run_into(inputs, outputs));
  }
}

// Tuples, so that each value lives until the run is queued, whatever other threads do.
using Values = nb::typed<nb::tuple, nb::object, nb::ellipsis>;

void run_on_values(const Program& program, const Values& inputs, const Values& outputs,
                   Borrower& borrower, const Borrower::PlainClasses& plain_classes,
                   const Borrower::Convert& convert, bool defer_errors) {
  const Borrower::Call call = borrower.borrow(program, inputs, outputs, plain_classes, convert);
  interruptibly([&] { run(program, call.inputs, call.outputs, borrower.stream(), defer_errors); });
}

CompileOptions compile_options(const std::string& kind, int index, bool relaxed, bool allow_tf32,
                               bool deterministic, int threads,
                               const std::vector<std::string>& disable,
                               const Communicator& communicator, int64_t memory_budget) {
  CompileOptions options{.device = device_named(kind, index)};
  options.numerics = relaxed ? Numerics::relaxed : Numerics::exact;
  options.allow_tf32 = allow_tf32;
  options.deterministic = deterministic;
  options.threads = threads;
  options.disable.insert(disable.begin(), disable.end());
  options.communicator = communicator;
  options.memory_budget = memory_budget;
  return options;
}

}  // namespace

Device device_named(const std::string& kind, int index) {
  if (kind == "cuda") return cuda(index);
  return kind == "reference" ? reference() : cpu();
}

void bind_program(nb::module_& core) {
  const nb::call_guard<nb::gil_scoped_release> released;
  nb::class_<Program>(core, "Program")
      .def(
          "output_shapes",
          [](const Program& self, const std::vector<Shape>& shapes) {
            std::vector<TensorType> types;
            for (const Shape& shape : shapes)
              types.push_back({self.inputs().at(types.size()).type.dtype, shape});
            std::vector<ShapeTuple> results;
            for (const NamedType& output : internal::value_or_throw(self.outputs_for(types)))
              results.push_back(shape_tuple(output.type.shape));
            return results;
          },
          "input_shapes"_a)
      .def("run", run_on_values, "inputs"_a, "outputs"_a, "borrower"_a, "plain_classes"_a,
           "convert"_a, "defer_errors"_a)
      .def(
          "synchronize", [](const Program& self) { throw_if_error(synchronize(self.device())); },
          released);
  const nb::class_<CompileOptions> options_class(core, "CompileOptions");
  core.def("compile_options", compile_options, "kind"_a, "index"_a, "relaxed"_a, "allow_tf32"_a,
           "deterministic"_a, "threads"_a, "disable"_a, "communicator"_a, "memory_budget"_a);
  core.def(
      "compile",
      [](const Graph& graph, const CompileOptions& options) {
        return without_gil([&] { return compile(graph, options); });
      },
      "graph"_a, "options"_a);
  core.def("default_device", [] { return to_string(default_device()); }, released);
}

}  // namespace plait::python
