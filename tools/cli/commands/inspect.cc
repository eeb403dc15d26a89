#include <algorithm>
#include <cmath>

#include "absl/strings/str_join.h"
#include "plait/debug/values/table.h"
#include "plait/exec/report.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/io/json.h"
#include "plait/graph/io/scanner.h"
#include "plait/graph/named_sizes.h"
#include "plait/tools/cli/array_streams.h"
#include "plait/tools/cli/bind_inputs.h"
#include "plait/tools/cli/command.h"
#include "plait/tools/cli/compile_flags.h"
#include "plait/tools/cli/costs.h"
#include "plait/tools/cli/graph_streams.h"
#include "plait/tools/cli/node_origin.h"
#include "plait/tools/cli/streams.h"

namespace plait::internal::cli {
namespace {

// Smaller constants are cheap to read, and folding them can change the plan.
constexpr int64_t kLargestPlannedConstant = 1024;

struct Summary {
  Graph graph;
  std::map<std::string, int64_t> ops;
  int64_t unused_nodes = 0;
  Costs costs;
  Device device;
  absl::StatusOr<PlannedMemory> memory;
};

// The planner reads constants to fold and merge them, so it gets the large ones as inputs.
PlannedMemory memory_without_reading_weights(const Graph& original, const CompileOptions& options) {
  GraphData graph = without_dead_nodes(original.data());
  graph.roles.clear();
  for (size_t i = 0; i < graph.inputs.size(); ++i) graph.inputs[i].name = absl::StrCat("input", i);
  std::vector<bool> keep;
  int64_t weights = 0;
  for (const Node& node : graph.nodes) {
    const int64_t size = node.op == Op::constant ? graph.types[node.results[0]].num_bytes() : 0;
    keep.push_back(size <= kLargestPlannedConstant);
    if (keep.back()) continue;
    graph.inputs.push_back({absl::StrCat("constant", keep.size()), node.results[0]});
    weights += size;
  }
  PlannedMemory memory = planned_memory(Graph(compacted(std::move(graph), keep)), options);
  memory.inputs -= weights;
  memory.constants += weights;
  return memory;
}

Summary summarize(const Graph& graph, const CompileOptions& options) {
  return {graph,
          count_ops(graph.data()),
          std::ranges::count(find_live_nodes(graph.data()), false),
          count_costs(graph.data()),
          options.device,
          guarded([&] { return memory_without_reading_weights(graph, options); })};
}

std::string signature_as_text(const char* title, const std::vector<NamedType>& values,
                              const std::map<std::string, Role>& roles = {}) {
  Rows rows;
  for (const auto& [name, type] : values) {
    rows.push_back({quote_if_needed(name), to_string(type),
                    format_bytes(static_cast<double>(type.num_bytes())),
                    roles.contains(name) ? to_string(roles.at(name)) : ""});
  }
  return absl::StrCat(title, ": ", values.size(), "\n", format_table(rows, "llrl"));
}

std::string ops_as_text(const Summary& summary) {
  std::vector<std::pair<std::string, int64_t>> ops(summary.ops.begin(), summary.ops.end());
  std::ranges::stable_sort(ops, std::greater(), [](const auto& op) { return op.second; });
  Rows rows;
  int64_t nested = -summary.graph.num_nodes();
  for (const auto& [name, count] : ops) {
    rows.push_back({name, absl::StrCat(count)});
    nested += count;
  }
  std::string text = absl::StrCat("Nodes: ", summary.graph.num_nodes());
  if (summary.unused_nodes > 0) absl::StrAppend(&text, " (", summary.unused_nodes, " unused)");
  if (nested > 0) absl::StrAppend(&text, ", and ", nested, " in subgraphs");
  return text + "\n" + format_table(rows, "lr");
}

std::string costs_as_text(const Costs& costs) {
  if (costs.by_dtype.empty()) return "Work: none\n";
  Rows rows = {{"type", "product FLOPs", "other FLOPs", "read", "written"}};
  for (const auto& [dtype, work] : costs.by_dtype) {
    rows.push_back({to_string(dtype), format_count(work.product_flops),
                    format_count(work.other_flops), format_bytes(work.bytes_read),
                    format_bytes(work.bytes_written)});
  }
  return absl::StrCat("Work, before fusion",
                      costs.has_while_loop ? ", with one iteration of each while_loop" : "", ":\n",
                      format_table(rows, "lrrrr"));
}

std::string memory_as_text(const Summary& summary) {
  const std::string title = "Peak memory on " + to_string(summary.device) + ": ";
  if (!summary.memory.ok()) {
    return absl::StrCat(title, "unknown, since ",
                        printable(std::string(summary.memory.status().message())), "\n");
  }
  const PlannedMemory& memory = *summary.memory;
  const auto size = [](int64_t bytes) { return format_bytes(static_cast<double>(bytes)); };
  return title + size(memory.peak()) + "\n" +
         format_table({{"inputs", size(memory.inputs)},
                       {"outputs", size(memory.outputs)},
                       {"constants", size(memory.constants)},
                       {"temporaries", size(memory.arena)}},
                      "lr");
}

std::string as_text(const Summary& summary) {
  std::vector<std::string> transforms;
  for (const std::string& name : summary.graph.data().transforms) {
    transforms.push_back(printable(name));
  }
  if (transforms.empty()) transforms.emplace_back("none");
  return absl::StrJoin(
      {"Transforms: " + absl::StrJoin(transforms, " | ") + "\n", costs_as_text(summary.costs),
       memory_as_text(summary), ops_as_text(summary),
       signature_as_text("Inputs", summary.graph.inputs(), summary.graph.data().roles),
       signature_as_text("Outputs", summary.graph.outputs())},
      "\n");
}

JsonObject json_of_named_type(const NamedType& value) {
  return joined({{"name", json_of_text(value.name)}}, json_of_type(value.type));
}

JsonValue json_of_count(double count) {
  return count < 0x1p63 ? JsonValue(std::llround(count)) : json_of_real(count);
}

JsonObject memory_as_json(const Summary& summary) {
  if (!summary.memory.ok()) {
    return {{"error", json_of_text(std::string(summary.memory.status().message()))}};
  }
  return {{"peak", summary.memory->peak()},
          {"inputs", summary.memory->inputs},
          {"outputs", summary.memory->outputs},
          {"constants", summary.memory->constants},
          {"temporaries", summary.memory->arena}};
}

JsonObject as_json(const Summary& summary) {
  JsonObject ops;
  for (const auto& [name, count] : summary.ops) ops.emplace_back(std::string(name), count);
  JsonObject work_by_dtype;
  for (const auto& [dtype, work] : summary.costs.by_dtype) {
    work_by_dtype.emplace_back(to_string(dtype),
                               JsonObject{{"product_flops", json_of_count(work.product_flops)},
                                          {"other_flops", json_of_count(work.other_flops)},
                                          {"bytes_read", json_of_count(work.bytes_read)},
                                          {"bytes_written", json_of_count(work.bytes_written)}});
  }
  const auto json_of_input = [&](const NamedType& input) {
    JsonObject json = json_of_named_type(input);
    const Role role = summary.graph.role(input.name);
    if (role != Role::data) json.emplace_back("role", to_string(role));
    return json;
  };
  return {{"inputs", json_list(summary.graph.inputs(), json_of_input)},
          {"outputs", json_list(summary.graph.outputs(), json_of_named_type)},
          {"transforms", json_list(summary.graph.data().transforms, json_of_text)},
          {"nodes", summary.graph.num_nodes()},
          {"unused_nodes", summary.unused_nodes},
          {"ops", ops},
          {"work", work_by_dtype},
          {"has_while_loop", summary.costs.has_while_loop},
          {"memory", joined({{"device", to_string(summary.device)}}, memory_as_json(summary))}};
}

int inspect_arrays(const NamedArrays& named, const Arguments& arguments) {
  if (arguments.has("node")) fail("--node is for a graph, but the file holds arrays.");
  std::vector<NamedType> types;
  std::vector<Array> arrays;
  for (const auto& [name, array] : named)
    types.push_back({name, arrays.emplace_back(array).type()});
  if (arguments.has("json")) {
    print(print_json(JsonObject{{"arrays", json_list(types, json_of_named_type)}}));
  } else if (arguments.has("print") || types.size() == 1) {
    print(arrays_in_full(
        named, arguments.has("print") ? arguments.values("print") : std::vector{types[0].name}));
  } else {
    print(absl::StrCat("Arrays: ", types.size(), "\n", arrays_as_table(types, arrays)));
  }
  return kFine;
}

Graph at_largest_sizes(const Graph& graph) {
  DimValues largest;
  for (const auto& [name, bounds] : named_sizes(graph)) largest[name] = bounds.max;
  if (largest.empty()) return graph;
  complain(absl::StrCat("the figures are for ",
                        absl::StrJoin(largest, ", ", absl::PairFormatter("=")),
                        ". --sizes gives others."));
  return value_or_throw(specialize(graph, largest));
}

int inspect(const Arguments& arguments) {
  const CompileOptions options = compile_options(arguments, cuda());
  const std::variant<Graph, NamedArrays> content =
      read_graph_or_arrays(arguments.operands[0], Reading::on_use);
  if (const auto* arrays = std::get_if<NamedArrays>(&content))
    return inspect_arrays(*arrays, arguments);
  if (arguments.has("print"))
    fail("--print is for a file of arrays. 'plait run' prints a graph's outputs.");
  const auto& graph = std::get<Graph>(content);
  const bool wants_json = arguments.has("json");
  if (arguments.has("node")) {
    const Place place = find_place(graph, arguments.value("node"));
    print(wants_json ? print_json(origin_as_json(place)) : origin_as_text(place));
  } else {
    const Summary summary = summarize(at_largest_sizes(read_sizes(graph, arguments)), options);
    print(wants_json ? print_json(as_json(summary)) : as_text(summary));
  }
  return kFine;
}

}  // namespace

Command inspect_command() {
  return {
      .name = "inspect",
      .operands = {"GRAPH"},
      .summary = "Sums up a graph or a file of arrays, or tells where one node came from.",
      .details =
          R"(Gives the transforms applied, FLOPs and bytes by element type, peak memory, the count of each op,
and the inputs and outputs. It needs no GPU, and does not read the weights.

A product or convolution counts two FLOPs for each multiply-add, any other op one for each
element, and a composite such as attention those of its decomposition. Bytes are each node's
operands and results, as if nothing were fused; views move none. A scan counts every step, a cond
its costlier branch, and a while_loop one iteration.)",
      .flags = with_compile_flags(
          {{"node", "N",
            "Gives a node's source line, scope, rewrite and forward node, and for a cast the rule "
            "that put it there. N is the 7 of %7 as 'plait dump' shows it, an input's or an "
            "output's name, or 7/body/3 for %3 in the body of %7."},
           {"print",
            "NAME...",
            "Shows the elements of these arrays, or trees of them.",
            {},
            '\0',
            true},
           sizes_flag(),
           {"json", "", "Prints JSON."}},
          "What peak memory is planned for: cuda, the default, or cpu."),
      .examples = {"plait inspect model.pb", "plait inspect model.pb --node 3 --json"},
      .run = inspect};
}

}  // namespace plait::internal::cli
