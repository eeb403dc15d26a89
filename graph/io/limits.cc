#include "plait/graph/io/limits.h"

#include <sys/sysinfo.h>

#include <algorithm>
#include <utility>

#include "plait/graph/core/fail.h"
#include "plait/graph/io/forms.h"

namespace plait::internal {
namespace {

constexpr int64_t kProvenanceBytes = int64_t{256} << 20;
constexpr int64_t kProvenanceBytesPerNode = 1024;

template <class... Pieces>
[[noreturn]] void fail_beyond(const Pieces&... pieces) {
  fail_with(absl::StatusCode::kResourceExhausted, pieces...);
}

uint64_t machine_memory() {
  struct sysinfo machine{};
  if (::sysinfo(&machine) != 0) return UINT64_MAX;
  return (uint64_t{machine.totalram} + machine.totalswap) * machine.mem_unit;
}

struct Totals {
  int64_t nodes = 0;
  int64_t provenance_bytes = 0;
};

// A subgraph that several nodes share counts each time, since a file holds it each time.
void add_up(const GraphData& graph, int depth, Totals& totals) {
  check_graph_depth(depth);
  totals.nodes += std::ssize(graph.nodes);
  check_node_count(totals.nodes);
  for (const Node& node : graph.nodes) {
    check_operand_counts(node.operands.size(), node.results.size());
    const Provenance& from = node.provenance;
    totals.provenance_bytes +=
        std::ssize(from.file) + std::ssize(from.scope) + std::ssize(from.made_by);
    for (const auto& [name, value] : node.attributes) {
      if (const Graph* body = std::get_if<Graph>(&value)) add_up(body->data(), depth + 1, totals);
    }
  }
}

}  // namespace

void check_node_count(int64_t nodes) {
  if (nodes > kMaxNodes) {
    fail_beyond("the graph has more than ", kMaxNodes, " nodes, which is the limit for a file.");
  }
}

void check_operand_counts(size_t operands, size_t results) {
  const size_t most = std::max(operands, results);
  if (std::cmp_greater(most, kMaxOperands)) {
    fail_beyond("a node has ", most, most == operands ? " operands" : " results",
                ", and the limit for a file is ", kMaxOperands, ".");
  }
}

void check_provenance_bytes(int64_t bytes, int64_t nodes) {
  const int64_t limit = kProvenanceBytes + kProvenanceBytesPerNode * nodes;
  if (bytes > limit) {
    fail_beyond("the names of source files, scopes and rewrites come to ", bytes,
                " bytes, and the limit for a file of ", nodes, " nodes is ", limit, ".");
  }
}

void check_file_limits(const GraphData& graph) {
  Totals totals;
  add_up(graph, 0, totals);
  check_provenance_bytes(totals.provenance_bytes, totals.nodes);
}

bool fits_memory(uint64_t bytes) { return bytes <= machine_memory(); }

void check_arrays_fit_memory(uint64_t bytes) {
  if (fits_memory(bytes)) return;
  fail_beyond("its arrays take more than the ", machine_memory(),
              " bytes of memory in this machine.");
}

std::string abridged(std::string_view message) {
  constexpr size_t kKeptAtEachEnd = 2000;
  if (message.size() <= 3 * kKeptAtEachEnd) return std::string(message);
  const auto character_start = [&](size_t at) {
    for (int i = 0; i < 3 && (static_cast<uint8_t>(message[at]) & 0xc0) == 0x80; ++i) --at;
    return at;
  };
  return std::string(message.substr(0, character_start(kKeptAtEachEnd))) + " [...] " +
         std::string(message.substr(character_start(message.size() - kKeptAtEachEnd)));
}

}  // namespace plait::internal
