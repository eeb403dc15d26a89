#include "plait/debug/lowered_sites.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

namespace plait::internal {
namespace {

class SiteMarker {
 public:
  GraphData mark(GraphData graph) {
    const std::vector<NodeId> producers = find_producers(graph);
    for (Node& node : graph.nodes) {
      for (const auto& [name, value] : Attributes(node.attributes)) {
        if (const Graph* inner = std::get_if<Graph>(&value))
          node.attributes.set(name, Graph(mark(inner->data())));
      }
      const bool is_lowered = info(node.op).cast_class == CastClass::lower &&
                              is_half(graph.types[node.results[0]].dtype);
      int32_t& line = node.provenance.line;
      line = is_lowered ? mark_of(node) : 0;
      for (const ValueId operand : node.operands) {
        if (producers[operand] == kNoNode || !is_half(graph.types[operand].dtype)) continue;
        Node& source = graph.nodes[producers[operand]];
        if (line == 0) line = source.provenance.line;  // It is a half because its operand is.
        if (source.op == Op::cast && source.provenance.line == 0) source.provenance.line = line;
      }
    }
    return graph;
  }

  std::vector<LoweredSite> sites;

 private:
  int32_t mark_of(const Node& node) {
    const Provenance& place = node.provenance;
    // The backward op follows the forward one.
    const Op op = node.op == Op::attention_backward ? Op::attention : node.op;
    const PolicyKey key = {place.scope.empty() ? line_place(place) : place.scope, info(op).name};
    const auto [entry, is_new] =
        marks_.try_emplace(key.text(), static_cast<int32_t>(sites.size() + 1));
    if (is_new) sites.push_back({key, op, place});
    return entry->second;
  }

  std::map<std::string, int32_t> marks_;
};

}  // namespace

LoweredSites find_lowered_sites(const Graph& lowered) {
  SiteMarker marker;
  const Graph marked(marker.mark(lowered.data()));
  return {std::move(marker.sites), marked};
}

AutocastPolicy policy_for(const std::vector<LoweredSite>& sites,
                          const std::vector<CastClass>& classes) {
  AutocastPolicy policy;
  const auto ensure = [&](const PolicyKey& key, Op op, const Provenance& place, CastClass wanted) {
    if (cast_class_under(policy, info(op), place) != wanted) policy.overrides[key.text()] = wanted;
  };
  std::map<Op, std::map<CastClass, int64_t>> votes;
  for (size_t i = 0; i < sites.size(); ++i) ++votes[sites[i].op][classes[i]];
  for (const auto& [op, counts] : votes) {
    const auto most =
        std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; });
    ensure({"", info(op).name}, op, {}, most->first);
  }
  // An override also reaches the sites after it in this order: inner scopes, and linear.
  std::vector<size_t> order(sites.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return std::tie(sites[i].key.place, sites[i].op); });
  for (const size_t i : order) ensure(sites[i].key, sites[i].op, sites[i].provenance, classes[i]);
  return policy;
}

}  // namespace plait::internal
