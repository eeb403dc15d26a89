// The functions that the op table declares, and their counterparts in PyTorch.
#include <string>
#include <vector>

#include "plait/python/extension/bindings.h"
#include "plait/python/extension/op_binder.h"
#include "plait/trace/ops.h"

namespace plait::python {
namespace {

using namespace nb::literals;

// The names of Plait's functions, each with its overloads in ATen or with nothing.
using Counterparts = std::vector<std::pair<std::string, std::string>>;

Counterparts aten_counterparts(bool binary) {
  Counterparts binaries;
  Counterparts others;
#define PLAIT_UNARY(name, domain, result, cast_class, traits, aten, ...) \
  others.emplace_back(#name, aten);
#define PLAIT_BINARY(name, domain, result, cast_class, traits, aten, ...) \
  binaries.emplace_back(#name, aten);
#define PLAIT_FUNCTION(name, aten, ...) others.emplace_back(#name, aten);
#include "plait/graph/elementwise.def"
#include "plait/graph/ops.def"
  return binary ? binaries : others;
}

}  // namespace

void bind_table_ops(nb::module_& core, nb::module_& ops) {
  const OpBinder def(ops);
#define PLAIT_UNARY(name, ...) def(#name, plait::name, "x"_a);
#define PLAIT_BINARY(name, ...) def(#name, plait::name, "a"_a, "b"_a);
#define PLAIT_ARGUMENT(type, name, ...) nb::arg(#name) __VA_OPT__(= __VA_ARGS__)
#define PLAIT_FUNCTION(name, aten, ...) \
  def(#name, plait::name, PLAIT_EACH(PLAIT_ARGUMENT, __VA_ARGS__));
#include "plait/graph/elementwise.def"
#include "plait/graph/ops.def"
  core.def("aten_counterparts", aten_counterparts, "binary"_a);
}

}  // namespace plait::python
