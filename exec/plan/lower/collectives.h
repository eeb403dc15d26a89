// What the planner does to a graph's ops that join ranks.
#pragma once

#include "plait/exec/plan/ir/plan.h"
#include "plait/graph/ir.h"

namespace plait::internal {

// At the start of `lower`, also in subgraphs: drops the ops that send nothing, but for own_shard,
// and brings the others into the form of a Collective.
GraphData lower_collectives(GraphData graph, const PlanOptions& options);

// After `lower`: joins the sums into buckets, each right after its operands, and puts off the work
// that only uses their results. Until here the graph is the same on all ranks, and so are the
// buckets.
GraphData schedule_collectives(GraphData graph, const PlanOptions& options);

}  // namespace plait::internal
