// The passes over graphs. plan.cc says what each does.
#pragma once

#include <string>
#include <vector>

#include "plait/exec/plan/ir/draft.h"

namespace plait::internal {

GraphData order_replica_scatters(GraphData graph, const PlanOptions& options);
void name_origins(Draft& draft);
GraphData lower_collectives(GraphData graph, const PlanOptions& options);
GraphData expand(GraphData graph, const PlanOptions& options);
GraphData simplify_graph(GraphData graph, const PlanOptions& options);
GraphData fold_graph_constants(GraphData graph, const PlanOptions& options);
GraphData drop_empty_work(GraphData graph, const PlanOptions& options);
GraphData use_forward_laplacians(GraphData graph, const PlanOptions& options);
GraphData lower_convolutions(GraphData graph, const PlanOptions& options);
GraphData factor_per_sample_sums(GraphData graph, const PlanOptions& options);
GraphData drop_added_zeros(GraphData graph, const PlanOptions& options);
GraphData join_summed_matmuls(GraphData graph, const PlanOptions& options);
GraphData order_scatters(GraphData graph, const PlanOptions& options);
GraphData lower_linalg(GraphData graph, const PlanOptions& options);
GraphData lower_sorts_and_scans(GraphData graph, const PlanOptions& options);
GraphData align_matmuls(GraphData graph, const PlanOptions& options);
GraphData write_matmuls_directly(GraphData graph, const PlanOptions& options);
GraphData lower_matmuls(GraphData graph, const PlanOptions& options);
GraphData lower_attention(GraphData graph, const PlanOptions& options);
GraphData lower_indexing(GraphData graph, const PlanOptions& options);
GraphData split_long_matmuls(GraphData graph, const PlanOptions& options);
GraphData replace_refused_matmuls(GraphData graph, const PlanOptions& options);
GraphData split_reductions(GraphData graph, const PlanOptions& options);
GraphData absorb_biases(GraphData graph, const PlanOptions& options);
GraphData schedule_collectives(GraphData graph, const PlanOptions& options);

// For the pass that users name. It gives a reason for each per-sample gradient that stays whole.
GraphData unfold_per_sample_convolutions(GraphData graph);
GraphData factor_and_explain(GraphData graph, const PlanOptions& options,
                             std::vector<std::string>& declined);

extern const Invariant kExpanded;
extern const Invariant kCudnnConvolutions;
extern const Invariant kBatchedMatmuls;
extern const Invariant kCheckedIndices;

// Whether cuDNN works on values that every rank computes, which only `deterministic` makes alike.
bool replicas_need_deterministic(const GraphData& graph);

}  // namespace plait::internal
