// The passes that decide where buffers lie. plan.cc says what each does.
#pragma once

#include "plait/exec/plan/ir/draft.h"

namespace plait::internal {

extern const Choice kRecompute;
void recompute_activations(Draft& draft);

void drop_duplicate_stores(Draft& draft);
void write_into_donors(Draft& draft);
void overwrite_dying_buffers(Draft& draft);
void use_outputs_as_scratch(Draft& draft);
void lay_out_arena(Draft& draft);
void rebase_loads(Draft& draft);

extern const Invariant kDisjointBuffers;

// The size that the arena would have now.
int64_t arena_bytes_needed(const Routine& routine);

// If `step` is a kernel that can write the buffer `target` over the buffer `source`, makes it read
// `target` instead and returns true. The caller must then give both buffers the same memory.
bool try_to_overwrite(Step& step, int source, int target);

}  // namespace plait::internal
