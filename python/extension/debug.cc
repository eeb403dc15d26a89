// Checks, profiles, minimising, tuning and golden files.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>

#include "plait/debug/checks/rounding.h"
#include "plait/debug/golden_files.h"
#include "plait/debug/minimize.h"
#include "plait/debug/profile.h"
#include "plait/debug/tune.h"
#include "plait/debug/view/view.h"
#include "plait/python/extension/callbacks.h"

namespace plait::python {
namespace {

using namespace nb::literals;
using internal::Arrays;
using internal::guarded;
using internal::Overlay;
using Names = std::vector<std::string>;

struct Report {
  CheckResult verdict;
  Graph graph;
  std::vector<Overlay> overlays = {};
};

void bind_checks(nb::module_& core) {
  nb::class_<Report>(core, "Report")
      .def("passed", [](const Report& self) { return self.verdict.passed; })
      .def("text", [](const Report& self) { return lenient_text(self.verdict.text); })
      .def("html", [](const Report& self) {
        return internal::to_html(self.graph, "graph", self.overlays);
      });
  nb::class_<CheckOptions>(core, "CheckOptions")
      .def(nb::init<CompileOptions, std::optional<double>, Names>(), "compile"_a,
           "tolerance"_a.none(), "wrt"_a);
  for (const auto& [name, function] : {std::pair("check_nan", &check_nan),
                                       {"check_grads", check_grads},
                                       {"check_device_results", check_device_results}}) {
    core.def(
        name,
        [check = function](const Graph& graph, const Arrays& inputs, const CheckOptions& options) {
          return Report{without_gil([&] { return check(graph, inputs, options); }), graph};
        },
        "graph"_a, "inputs"_a, "options"_a);
  }
  core.def(
      "check_rounding",
      [](const Graph& graph, const Arrays& inputs, const CheckOptions& options) {
        const auto [verdict, by_node] = without_gil([&] {
          return guarded([&] { return internal::report_rounding(graph, inputs, options); });
        });
        return Report{verdict, graph, {{Overlay::Unit::relative_error, by_node}}};
      },
      "graph"_a, "inputs"_a, "options"_a);
  core.def(
      "profile",
      [](const Graph& graph, const Arrays& inputs, const CheckOptions& options) {
        const internal::RunProfile profile = without_gil([&] {
          return guarded([&] { return internal::profile_run(graph, inputs, options.compile); });
        });
        return Report{{true, profile_as_text(profile)},
                      graph,
                      {{Overlay::Unit::microseconds, profile.by_node}}};
      },
      "graph"_a, "inputs"_a, "options"_a);
}

template <class Search>
std::pair<Graph, Arrays> smallest(const Search& search) {
  const FailingCase small = with_callbacks(search);
  return {small.graph, small.inputs};
}

void bind_minimize(nb::module_& core) {
  core.def(
      "minimize",
      [](const Graph& graph, const Arrays& inputs, const CheckOptions& options,
         const std::function<bool(Graph, Arrays)>& fails) {
        const auto test = [&](const Graph& part, const Arrays& values) {
          return calling_python([&] { return fails(part, values); });
        };
        return smallest([&] { return minimize({graph, inputs}, test, options.compile); });
      },
      "graph"_a, "inputs"_a, "options"_a, "fails"_a);
  core.def(
      "minimize_nan",
      [](const Graph& graph, const Arrays& inputs, const CheckOptions& options) {
        return smallest([&] { return minimize_nan({graph, inputs}, options.compile); });
      },
      "graph"_a, "inputs"_a, "options"_a);
  core.def(
      "minimize_mismatch",
      [](const Graph& graph, const Arrays& inputs, const CheckOptions& options,
         const CompileOptions& other) {
        return smallest([&] { return minimize_mismatch({graph, inputs}, options, other.device); });
      },
      "graph"_a, "inputs"_a, "options"_a, "other"_a);
}

auto tune_graph(const Graph& graph, const std::vector<Arrays>& samples, DType dtype,
                double tolerance, std::optional<double> headroom, const std::string& then,
                const Names& outputs, bool allow_f16, int curve_points,
                const CompileOptions& compile) {
  const TuneOptions options = {
      dtype,        tolerance, headroom.value_or(TuneOptions{.compile = compile}.headroom),
      then,         outputs,   allow_f16,
      curve_points, compile};
  const TuneResult result = without_gil([&] { return tune(graph, samples, options); });
  std::vector<std::pair<nb::str, double>> ranking;
  for (const auto& [key, error] : result.ranking) ranking.emplace_back(lenient_text(key), error);
  return std::tuple(result.chosen, result.curve, ranking, lenient_text(result.text));
}

// Why the file does not hold the value, or "".
nb::str check_golden(const std::filesystem::path& file,
                     const std::variant<Graph, std::string, std::map<std::string, Array>>& value,
                     std::optional<double> relative, std::optional<double> absolute, bool updates) {
  const internal::GoldenSubject subject =
      value.index() == 0   ? internal::golden_subject(std::get<0>(value))
      : value.index() == 1 ? internal::golden_subject(std::get<1>(value))
                           : internal::golden_subject(std::get<2>(value), {relative, absolute});
  return lenient_text(updates || internal::is_update_requested()
                          ? update_golden(file, subject)
                          : find_golden_mismatch(file, subject));
}

}  // namespace

void bind_debug(nb::module_& core) {
  bind_checks(core);
  bind_minimize(core);
  nb::class_<TunedPolicy>(core, "TunedPolicy")
      .def_ro("autocast", &TunedPolicy::autocast)
      .def_ro("error", &TunedPolicy::error)
      .def_ro("microseconds", &TunedPolicy::microseconds);
  core.def("tune", tune_graph, "graph"_a, "samples"_a, "dtype"_a, "tolerance"_a,
           "headroom"_a.none(), "then"_a, "outputs"_a, "allow_f16"_a, "curve_points"_a,
           "compile"_a);
  core.def("check_golden", check_golden, "file"_a, "value"_a, "relative"_a.none(),
           "absolute"_a.none(), "updates"_a);
}

}  // namespace plait::python
