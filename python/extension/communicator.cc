// Jobs of several processes. Under torchrun, ranks on CPUs talk through a function of Python's.
#include "plait/exec/communicator.h"

#include <array>

#include "plait/exec/parallel/transport.h"
#include "plait/python/extension/bindings.h"

namespace plait::python {
namespace {

using namespace nb::literals;
using internal::Collective;

class PythonTransport final : public internal::Transport {
 public:
  // `collective(kind, dtype, source, target)` takes views of bytes, and returns when it is done.
  // Its module keeps it alive, since a program may die without the interpreter's lock.
  PythonTransport(nb::handle collective, int ranks) : collective_(collective), ranks_(ranks) {}

  void start(const Collective& call, std::span<void* const> arguments, void* /*stream*/) override {
    using Kind = Collective::Kind;
    const char* kind = call.kind == Kind::all_reduce   ? "all_reduce"
                       : call.kind == Kind::all_gather ? "all_gather"
                                                       : "reduce_scatter";
    const nb::gil_scoped_acquire locked;
    const auto view = [](void* data, int64_t bytes) {
      return nb::steal(PyMemoryView_FromMemory(static_cast<char*>(data), bytes, PyBUF_WRITE));
    };
    for (size_t i = 0; i < call.elements.size(); ++i) {
      const int64_t bytes = call.elements[i] * size_of(call.dtype);
      const int64_t written = call.kind == Kind::all_reduce   ? bytes
                              : call.kind == Kind::all_gather ? bytes * ranks_
                                                              : bytes / ranks_;
      try {
        if (bytes > 0)
          collective_(kind, to_string(call.dtype), view(arguments[2 * i], bytes),
                      view(arguments[2 * i + 1], written));
      } catch (const nb::python_error& error) {
        internal::fail_with(absl::StatusCode::kUnavailable, kind, ": ",
                            nb::str(error.value()).c_str());
      }
    }
  }

  void wait(const Collective& /*call*/, void* /*stream*/) override {}

  std::vector<uint64_t> exchange(uint64_t word) override {
    std::vector<uint64_t> words(ranks_);
    const std::array<void*, 2> arguments = {&word, words.data()};
    start({.kind = Collective::Kind::all_gather, .dtype = i64, .elements = {1}}, arguments,
          nullptr);
    return words;
  }

  // The others learn of it when this process exits, or at their timeout.
  void leave(const std::string& /*reason*/) noexcept override {}

 private:
  nb::handle collective_;
  int ranks_;
};

}  // namespace

void bind_communicator(nb::module_& core) {
  nb::class_<Communicator>(core, "Communicator")
      .def(nb::init<>())
      .def("rank", &Communicator::rank)
      .def("ranks", &Communicator::ranks)
      .def("device", [](const Communicator& self) { return to_string(self.device()); });
  core.def(
      "join",
      [](const std::optional<std::pair<std::string, int>>& device, int64_t milliseconds,
         const std::optional<std::string>& token, int rank, int ranks) {
        JoinOptions options = {.timeout = std::chrono::milliseconds(milliseconds)};
        if (device) options.device = device_named(device->first, device->second);
        if (token) options.rendezvous = {*token, rank, ranks};
        return without_gil([&] { return Communicator::join(options); });
      },
      "device"_a.none(), "milliseconds"_a, "token"_a = nb::none(), "rank"_a = 0, "ranks"_a = 1);
  core.def("make_token", [] { return without_gil(Communicator::make_token); });
  core.def(
      "join_through",
      [](const nb::callable& collective, int rank, int ranks) {
        return internal::CommunicatorAccess::make(
            std::make_shared<PythonTransport>(collective, ranks), rank, ranks, cpu());
      },
      "collective"_a, "rank"_a, "ranks"_a);
}

}  // namespace plait::python
