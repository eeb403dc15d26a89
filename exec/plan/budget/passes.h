// The passes that run only if a plan is over its budget. plan.cc says what each does.
#pragma once

#include "plait/exec/plan/ir/draft.h"

namespace plait::internal {

inline constexpr const char* kChunking = "chunking";
inline constexpr const char* kRematerialization = "rematerialization";

GraphData chunk_the_batch(GraphData graph, const PlanOptions& options);
void start_sums_in_place(Draft& draft);
void rematerialize(Draft& draft);

}  // namespace plait::internal
