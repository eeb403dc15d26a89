// The passes from a lowered graph to steps. plan.cc says what each does.
#pragma once

#include "plait/exec/plan/ir/draft.h"

namespace plait::internal {

extern const Choice kFewerStores;

inline bool has_a_donor(const PlannedBuffer& buffer, const Donors& donors) {
  return buffer.kind == PlannedBuffer::Kind::output && donors.contains(buffer.position);
}

void make_tasks(Draft& draft);
void hoist_small_statements(Draft& draft);
void fuse_tasks(Draft& draft);
void fuse_gemm_epilogues(Draft& draft);
void complete_collectives(Draft& draft);

}  // namespace plait::internal
