// The pipeline of gemm_prelude.cc with two sets of sums: wgmma makes one example's, which the
// threads then scale and add to the total. So no factor is scaled, and none is rounded again.
#include <algorithm>
#include <bit>

#include "plait/exec/codegen/builtins/builtins.h"
#include "plait/exec/codegen/gemm_kernel.h"

namespace plait::internal {

// A stage has 64 lines: a run of one example's tokens, or RUN tokens each of several examples.
const char* const kWeightedMatmulPrelude = R"cuda(
template <class G> struct WeightedPipeline {
  static constexpr int PART_BYTES = 64 * 128, LHS_BYTES = 2 * PART_BYTES, STAGE_BYTES = LHS_BYTES + G::WIDTH * 128;
  static constexpr int SHARING = 64 / G::RUN, RUNS = (G::TOKENS + 63) / 64;
  u32 start;

  FN u32 stage(u32 i) const { return start + i * STAGE_BYTES; }
  FN u32 stage_full(u32 i) const { return stage(G::STAGES) + 8 * i; }
  FN u32 stage_free(u32 i) const { return stage_full(8 + i); }
  FN static int end_of(Place at) { return min((at.batch + 1) * G::EACH, G::EXAMPLES); }

  FN void fetch(const TensorMap& lhs, const TensorMap& rhs) const {
    Ring<G::STAGES> ring;
    const int line = blockIdx.x % G::CLUSTER * (64 / G::CLUSTER);  // the first of this block's share
    for (int turn = 0; has_tile<G>(turn); ++turn) {
      const Place at = place_tile<G>(turn);
#pragma unroll 1
      for (int example = at.batch * G::EACH; example < end_of(at); example += SHARING) {
#pragma unroll 1
        for (int k = 0; k < G::TOKENS; k += 64, ring.advance()) {
          const u32 full = stage_full(ring.at), to = stage(ring.at);
          wait_for(stage_free(ring.at), ring.lap ^ 1);
          expect_bytes(full, STAGE_BYTES);
#pragma unroll
          for (int i = 0; i < 2; ++i) fetch_box<1>(to + i * PART_BYTES, lhs, (at.part + i) * 64, k, example, full);
#pragma unroll
          for (int i = 0; i < G::WIDTH; i += 64) {
            fetch_box<G::CLUSTER>(to + LHS_BYTES + (i + line) * 128, rhs, at.column + i, k + line % G::RUN,
                                  example + line / G::RUN, full);
          }
        }
      }
    }
    // The block must outlive the arrivals of its cluster.
    for (int i = 0; i < G::STAGES; ++i, ring.advance()) wait_for(stage_free(ring.at), ring.lap ^ 1);
  }

  template <int STEPS> FN void add_products(float (&sums)[G::WIDTH / 2], u32 at, int warp, int first, int adds) const {
    const u32 tiles = start % (1 << 18) / 16 + at * (STAGE_BYTES / 16);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
      wgmma<G::BF16, 1, 1>(sums, describe_tile<false>(tiles + warp / 4 * (PART_BYTES / 16), first + step),
                           describe_tile<false>(tiles + LHS_BYTES / 16, first + step), adds + step);
    }
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
    for (float& sum : sums) asm volatile("" : "+f"(sum) :: "memory");
  }

  FN void multiply(const float* weights, const u8* counts, float* result, int warp) const {
    Ring<G::STAGES> ring;
    float sums[G::WIDTH / 2];
    for (int turn = 0; has_tile<G>(turn); ++turn) {
      const Place at = place_tile<G>(turn);
      float totals[G::WIDTH / 2] = {};
#pragma unroll 1
      for (int example = at.batch * G::EACH; example < end_of(at); example += SHARING, ring.advance()) {
        const int own = example + threadIdx.x % SHARING;
        const float own_weight = weights[min(own, G::EXAMPLES - 1)];
        const int own_count = own < G::EXAMPLES ? counts[own] : 0;
#pragma unroll 1
        for (int run = 0; run < RUNS - 1; ++run, ring.advance()) {
          wait_for(stage_full(ring.at), ring.lap);
          add_products<4>(sums, ring.at, warp, 0, run);
          arrive_in_cluster<G::CLUSTER>(stage_free(ring.at));
        }
        wait_for(stage_full(ring.at), ring.lap);
#pragma unroll
        for (int i = 0; i < SHARING; ++i) {
          add_products<(G::TOKENS - 1) % 64 / 16 + 1>(sums, ring.at, warp, i * G::RUN / 16, RUNS - 1);
          if (i == SHARING - 1) arrive_in_cluster<G::CLUSTER>(stage_free(ring.at));
          const float weight = __shfl_sync(0xffffffffu, own_weight, i);
          if (__shfl_sync(0xffffffffu, own_count, i) == 0) continue;
#pragma unroll
          for (int j = 0; j < G::WIDTH / 2; ++j) totals[j] = fmaf(weight, sums[j], totals[j]);
        }
      }
      const int left = at.column + threadIdx.x % 4 * 2;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int row = at.part * 64 + warp * 16 + half * 8 + threadIdx.x % 32 / 4;
        if (row >= G::ROWS) continue;
        float* to = result + (i64(at.batch) * G::ROWS + row) * G::COLUMNS + left;
#pragma unroll
        for (int j = 0; j < G::WIDTH; j += 8) {
          const float* pair = totals + j / 2 + 2 * half;
          if (G::COLUMNS % G::WIDTH != 0 && left + j >= G::COLUMNS) continue;
          if constexpr (G::COLUMNS % 2 == 0) {
            *(Pack<float, 2>*)(to + j) = {{pair[0], pair[1]}};
          } else {
            to[j] = pair[0];
            if (left + j + 1 < G::COLUMNS) to[j + 1] = pair[1];
          }
        }
      }
    }
  }
};

template <class G>
FN void weighted_gemm(const TensorMap& lhs, const TensorMap& rhs, const float* weights, const u8* counts, float* result) {
  extern __shared__ Pack<u8, 16> shared[];
  const WeightedPipeline<G> pipeline = {(u32(__cvta_generic_to_shared(shared)) + 1023) / 1024 * 1024};
  const int warp = __shfl_sync(0xffffffffu, threadIdx.x / 32, 0);
  if (threadIdx.x < 8) {
    init_barrier(pipeline.stage_full(threadIdx.x), 1);
    init_barrier(pipeline.stage_free(threadIdx.x), 8 * G::CLUSTER);
  }
  meet_cluster<G::CLUSTER>();
  if (warp < 8) {
    set_registers<232, 168>();
    pipeline.multiply(weights, counts, result, warp);
  } else {
    set_registers<40, 168>();
    if (threadIdx.x == 256) pipeline.fetch(lhs, rhs);
  }
}
)cuda";

KernelBody write_weighted_matmul(const CustomSignature& call, const Target& target) {
  constexpr int64_t kThreads = 384;
  constexpr int64_t kMaxStages = 8;
  constexpr int64_t kBarriersAndAlignmentBytes = 128 + 1024;
  const int64_t examples = call.operands[0].shape[0];
  const int64_t tokens = call.operands[0].shape[1];
  const Shape& result = call.results[0].shape;
  const int64_t width = call.attribute<int64_t>("tile_width");
  const int64_t run = std::clamp(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(tokens))),
                                 int64_t{16}, kGemmTileDepth);
  const int64_t down = ceil_div(result[1], 2 * kGemmPartLines);
  const int64_t cluster = cluster_blocks(down, target);
  const int64_t tiles = result[0] * ceil_div(down, cluster) * ceil_div(result[2], width);
  const int64_t blocks = std::min(tiles * cluster, target.multiprocessors);
  const int64_t stage_bytes = (2 * kGemmPartLines + width) * kGemmTileDepth * 2;
  const int64_t stages =
      std::min(kMaxStages, (target.shared_bytes - kBarriersAndAlignmentBytes) / stage_bytes);

  Lines lines;
  lines.add_constants("G", {{"EXAMPLES", examples},
                            {"EACH", call.attribute<int64_t>("examples_each")},
                            {"TOKENS", tokens},
                            {"RUN", run},
                            {"ROWS", result[1]},
                            {"PARTS", ceil_div(result[1], kGemmPartLines)},
                            {"COLUMNS", result[2]},
                            {"WIDTH", width},
                            {"CLUSTER", cluster},
                            {"CLUSTER_TILES", tiles},
                            {"BLOCKS", blocks},
                            {"STAGES", stages},
                            {"BF16", call.operands[0].dtype == bf16}});
  lines.add("weighted_gemm<G>(p0, p1, p2, p3, p4);");
  const auto map_of = [&](const TensorType& factor, int64_t box_lines) {
    const auto side = static_cast<uint64_t>(factor.shape[2]);
    const auto length = static_cast<uint64_t>(tokens);
    return TensorMapShape{{side, length, static_cast<uint64_t>(examples)},
                          {2 * side, 2 * side * length},
                          {kGemmTileDepth, static_cast<uint32_t>(std::min(run, box_lines)),
                           static_cast<uint32_t>(ceil_div(box_lines, run))}};
  };
  return {lines.text(),
          blocks,
          kThreads,
          stages * stage_bytes + kBarriersAndAlignmentBytes,
          1,
          cluster,
          {map_of(call.operands[0], kGemmTileDepth),
           map_of(call.operands[1], kGemmTileDepth / cluster)}};
}

}  // namespace plait::internal
