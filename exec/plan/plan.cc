// The planner's table of contents. A plan is first a graph, then tasks, then steps. Each row has a
// pass's name, its code, when it runs, what it does, and what it leaves true.
#include "plait/exec/plan/plan.h"

#include "plait/exec/plan/budget/passes.h"
#include "plait/exec/plan/fuse/passes.h"
#include "plait/exec/plan/lower/passes.h"
#include "plait/exec/plan/memory/passes.h"

namespace plait::internal {
namespace {

// clang-format off

// lower/: from any graph to one of the ops that kernels and libraries take. How an op is computed,
// and any algebra that holds only for execution, belongs here.
PlanPasses graph_passes() {
  return {
      {"order_replica_scatters", order_replica_scatters, kOnGpu | kTopLevel,
       "Fixes the order of the scatters that every rank computes, so that replicas stay equal."},
      {"name_origins", name_origins, kAlways,
       "Labels each node with its op, which its parts inherit and steps show."},
      {"lower_collectives", lower_collectives, kAlways,
       "Drops the collectives that send nothing, and has the others work along axis 0."},
      {"expand", expand, kAlways,
       "Inlines calls, and decomposes the composites that no kernel or library takes.",
       &kExpanded},
      {"simplify", simplify_graph, kAlways,
       "Merges equal nodes, and drops idle views and casts."},
      {"fold_constants", fold_graph_constants, kAlways,
       "Computes small constant values now."},
      {"drop_empty_work", drop_empty_work, kAlways,
       "Replaces contractions and scans over nothing by their results."},
      {kChunking, chunk_the_batch, kOverBudget | kTopLevel,
       "Finds the batch, and computes it a few examples at a time in a loop."},
      {"forward_laplacians", use_forward_laplacians, kRelaxed,
       "Takes a second directional derivative from the forward tangents alone."},
      {"lower_convolutions", lower_convolutions, kAlways,
       "Gives a convolution to cuDNN or a depthwise kernel, or unfolds it into a matmul.",
       &kCudnnConvolutions},
      {"per_sample", factor_per_sample_sums, kAlways,
       "Reads per-sample gradients by their factors: in clipped_grad, and if relaxed anywhere."},
      {"sparse_sums", drop_added_zeros, kRelaxed,
       "Adds up the gradients of slices and gathers without their zeros."},
      {"order_scatters", order_scatters, kOnGpu | kDeterministic,
       "Sums the updates that meet in a scatter_add first, in a fixed order."},
      {"lower_sorts_and_scans", lower_sorts_and_scans, kOnGpu,
       "Gives long sorts and running sums to Plait's own kernels."},
      {"lower_linalg", lower_linalg, kAlways,
       "Widens factorisations of halves, and completes what cuSOLVER leaves undefined."},
      {"aligned_products", align_matmuls, kOnGpu,
       "Pads a long odd axis of a half matmul, for cuBLASLt's fast kernels."},
      {"joined_products", join_summed_matmuls, kOnGpu | kRelaxed,
       "Makes one matmul of a sum of thin ones, as in a recurrent layer's gradient."},
      {"direct_products", write_matmuls_directly, kAlways,
       "Lets a matmul write an output itself, transposed or in f32."},
      {"lower_matmuls", lower_matmuls, kAlways,
       "Makes a batched matmul of each dot_general and linear, or if it is small a sum.",
       &kBatchedMatmuls},
      {"lower_attention", lower_attention, kAlways,
       "Gives attention to cuDNN, or with dropout or where that refuses to Plait's own kernels."},
      {"lower_indexing", lower_indexing, kAlways,
       "Checks indices, widens a scatter_add, and makes a tree of a long concat.",
       &kCheckedIndices},
      {"split_long_matmuls", split_long_matmuls, kOnGpu,
       "Cuts a long f32 matmul with a small result into a batch of shorter ones."},
      {"replace_refused_matmuls", replace_refused_matmuls, kOnGpu,
       "Makes a sum of a matmul that cuBLASLt refuses and that tiles do not suit."},
      {"split_reductions", split_reductions, kAlways,
       "Cuts a reduction with few rows into two stages."},
      {"simplify_lowered", simplify_graph, kAlways,
       "Simplifies again, for the last time."},
      {"product_bias", absorb_biases, kOnGpu | kRelaxed,
       "Lets cuBLASLt add the row that follows a half matmul."},
      {"schedule_collectives", schedule_collectives, kAlways,
       "Joins sums over the ranks into buckets, and starts each as early as it can."},
      {"recompute_for_budget", recompute_activations, kOverBudget,
       "Does what the next pass does, whatever the size of the arena."},
      {"recompute", kRecompute, kAlways,
       "If that shrinks a large arena, computes activations again for the backward pass."},
      {"fewer_stores", kFewerStores, kOnGpu | kTopLevel,
       "If that touches fewer bytes, lets each reader compute a cheap value for itself."},
  };
}

// fuse/: which values are in memory, in what layout, and which loops share a kernel.
PlanPasses task_passes() {
  return {
      {"store", make_tasks, kAlways,
       "Gives some values a buffer, and a loop or a call that fills it. Readers compute the rest."},
      {"hoist", hoist_small_statements, kOnGpu,
       "Moves a small loop before the large reductions that it does not depend on."},
  };
}

// fuse/ and then memory/: where each buffer lies. exec/codegen/ and exec/cpu/ then make code of the
// kernels.
PlanPasses step_passes() {
  return {
      {"fuse", fuse_tasks, kAlways,
       "Joins loops that share a buffer into kernels, and drops stores that no other step reads."},
      {"drop_duplicate_stores", drop_duplicate_stores, kAlways,
       "Keeps one buffer where a recomputed value has fused with its original."},
      {"gemm_epilogues", fuse_gemm_epilogues, kOnGpu,
       "On Hopper, runs the kernel that reads a half matmul's result inside that matmul."},
      {"sums_in_place", start_sums_in_place, kOverBudget,
       "Writes the initial value of a loop's sum where the loop will keep that sum."},
      {kRematerialization, rematerialize, kOverBudget,
       "Repeats steps where their results are needed, in place of keeping those."},
      {"complete_collectives", complete_collectives, kAlways,
       "Waits for each collective as late as it can, and checks that the ranks run alike."},
      {"donate", write_into_donors, kAlways,
       "Writes outputs over their donated inputs, once no index can fail."},
      {"in_place", overwrite_dying_buffers, kAlways,
       "Writes a large result over an operand that is no longer needed."},
      {"outputs_as_scratch", use_outputs_as_scratch, kAlways,
       "Keeps intermediate values in outputs that are written later."},
      {"arena", lay_out_arena, kAlways,
       "Gives the other buffers offsets, reusing the memory of dead ones.",
       &kDisjointBuffers},
      {"rebase_loads", rebase_loads, kOnGpu,
       "Moves the start of a slice into its pointer, so that more steps share their code."},
  };
}

// clang-format on

}  // namespace

const PlanPasses& plan_passes() {
  static const PlanPasses* const all = [] {
    auto* passes = new PlanPasses;
    for (const auto& [form, list] : {std::pair(Draft::Form::graph, graph_passes()),
                                     std::pair(Draft::Form::tasks, task_passes()),
                                     std::pair(Draft::Form::steps, step_passes())}) {
      for (const PlanPass& pass : list) passes->emplace_back(pass).form = form;
    }
    return passes;
  }();
  return *all;
}

}  // namespace plait::internal
