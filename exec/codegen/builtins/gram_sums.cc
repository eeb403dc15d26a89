// A block streams the tokens of a few examples through wgmma, and keeps both Gram matrices in
// registers. Each warpgroup has 64 rows, from the diagonal on.
#include "plait/exec/codegen/builtins/builtins.h"
#include "plait/exec/plan/ir/fused_gemm.h"

namespace plait::internal {

const char* const kGramSumsPrelude = R"cuda(
template <class G> struct GramPipeline {
  static constexpr int STAGE_BYTES = G::LINES * 128, THREADS = 2 * G::LINES, EACH = G::LINES / G::TOKENS;
  struct Exchange { double lengths[2][G::LINES], sums[5][G::LINES]; };
  u32 start;

  FN u32 stage_full(u32 i) const { return start + G::STAGES * STAGE_BYTES + 8 * i; }
  FN u32 stage_free(u32 i) const { return stage_full(16 + i); }
  FN Exchange& exchange() const { return *(Exchange*)__cvta_shared_to_generic(stage_full(32)); }
  FN static void meet() { asm volatile("bar.sync 1, %0;" :: "n"(THREADS) : "memory"); }

  FN void fetch(const TensorMap& map, int width, Ring<G::STAGES>& ring) const {
#pragma unroll 1
    for (int k = 0; k < width; k += 64, ring.advance()) {
      wait_for(stage_free(ring.at), ring.lap ^ 1);
      expect_bytes(stage_full(ring.at), STAGE_BYTES);
      fetch_box<1>(start + ring.at * STAGE_BYTES, map, k, blockIdx.x * EACH * G::TOKENS, 0, stage_full(ring.at));
    }
  }

  template <int FIRST, int N> FN void multiply(float (&gram)[N], int width, Ring<G::STAGES>& ring, double* lengths) const {
#pragma unroll 1
    for (int k = 0; k < width; k += 64, ring.advance()) {
      const u32 tile = start % (1 << 18) / 16 + ring.at * (STAGE_BYTES / 16) + FIRST * 128 / 16;
      wait_for(stage_full(ring.at), ring.lap);
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
      for (int step = 0; step < 4; ++step) {
        wgmma<G::BF16, 0, 0>(gram, describe_tile<true>(tile, step), describe_tile<true>(tile, step), k + step);
      }
      asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
      arrive_in_cluster<1>(stage_free(ring.at));
    }
#pragma unroll
    for (float& one : gram) asm volatile("" : "+f"(one) :: "memory");
    float squares[2] = {};
#pragma unroll
    for (int i = 0; i < 32; ++i) squares[i / 2 % 2] = row_of(i) == column_of(i) ? gram[i] : squares[i / 2 % 2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = row_of(2 * half);
      if (row % 8 / 2 == threadIdx.x % 4) lengths[FIRST + row] = sqrt(double(squares[half]) + 0x1p-126);
    }
  }
  FN static int row_of(int i) { return threadIdx.x % 128 / 32 * 16 + i / 2 % 2 * 8 + threadIdx.x % 32 / 4; }
  FN static int column_of(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }

  template <int FIRST> FN void sum_rows() const {
    constexpr int N = (G::LINES - FIRST) / 2;
    Ring<G::STAGES> ring;
    Exchange& all = exchange();
    float left[N], right[N];
    multiply<FIRST>(left, G::LEFT, ring, all.lengths[0]);
    multiply<FIRST>(right, G::RIGHT, ring, all.lengths[1]);
    meet();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = FIRST + row_of(2 * half), first = row / G::TOKENS * G::TOKENS;
      double sums[5] = {};
#pragma unroll
      for (int j = 0; j < N / 2; ++j) {
        const int i = j / 2 * 4 + 2 * half + j % 2, column = FIRST + column_of(i);
        if (u32(column - first) >= G::TOKENS) continue;
        // A pair beyond the diagonal's square stands for its mirror image too.
        const double copies = i < 32 ? 1 : 2, l = copies * left[i], r = right[i];
        const double a = copies * all.lengths[0][column], g = all.lengths[1][column];
        sums[0] += l * r, sums[1] += fabs(l * r), sums[2] += a * fabs(r), sums[3] += fabs(l) * g, sums[4] += a * g;
      }
      const double a = all.lengths[0][row], g = all.lengths[1][row];
      sums[2] *= a, sums[3] *= g, sums[4] *= a * g;
#pragma unroll
      for (int i = 0; i < 5; ++i) {
        for (int other = 1; other < 4; other *= 2) sums[i] += __shfl_xor_sync(0xffffffffu, sums[i], other);
        if (threadIdx.x % 4 == 0) all.sums[i][row] = sums[i];
      }
    }
  }

  // Eight threads take each sum of an example.
  FN void write(double* result) const {
    meet();
    for (int base = 0; base < 5 * EACH; base += THREADS / 8) {
      const int task = min(base + threadIdx.x / 8, 5 * EACH - 1), example = blockIdx.x * EACH + task / 5;
      double sum = 0;
      for (int i = threadIdx.x % 8; i < G::TOKENS; i += 8) sum += exchange().sums[task % 5][task / 5 * G::TOKENS + i];
      for (int other = 1; other < 8; other *= 2) sum += __shfl_xor_sync(0xffffffffu, sum, other);
      if (threadIdx.x % 8 == 0 && example < G::EXAMPLES) result[i64(example) * 5 + task % 5] = sum;
    }
  }
};

template <class G> FN void gram_gemm(const TensorMap& left, const TensorMap& right, double* result) {
  extern __shared__ Pack<u8, 16> shared[];
  const GramPipeline<G> pipeline = {(u32(__cvta_generic_to_shared(shared)) + 1023) / 1024 * 1024};
  const int warp = __shfl_sync(0xffffffffu, threadIdx.x / 32, 0);
  if (threadIdx.x < G::STAGES) {
    init_barrier(pipeline.stage_full(threadIdx.x), 1);
    init_barrier(pipeline.stage_free(threadIdx.x), G::LINES / 16);
  }
  meet_cluster<1>();
  if (warp < G::LINES / 16) {
    if (warp < 4) pipeline.template sum_rows<0>();
    else pipeline.template sum_rows<G::LINES - 64>();
    pipeline.write(result);
  } else if (threadIdx.x % 32 == 0) {
    Ring<G::STAGES> ring;
    pipeline.fetch(left, G::LEFT, ring);
    pipeline.fetch(right, G::RIGHT, ring);
  }
}
)cuda";

KernelBody write_gram_sums(const CustomSignature& call) {
  constexpr int64_t kStages = 8;
  constexpr int64_t kBarriersAndAlignmentBytes = 256 + 1024;
  const int64_t examples = call.operands[0].shape[0];
  const int64_t tokens = call.operands[0].shape[1];
  const int64_t lines_of_a_block = ceil_div(tokens, kGemmPartLines) * kGemmPartLines;
  Lines lines;
  lines.add_constants("G", {{"EXAMPLES", examples},
                            {"TOKENS", tokens},
                            {"LINES", lines_of_a_block},
                            {"LEFT", call.operands[0].shape[2]},
                            {"RIGHT", call.operands[1].shape[2]},
                            {"STAGES", kStages},
                            {"BF16", call.operands[0].dtype == bf16}});
  lines.add("gram_gemm<G>(p0, p1, p2);");
  const auto map_of = [&](const TensorType& factor) {
    const auto width = static_cast<uint64_t>(factor.shape[2]);
    return TensorMapShape{{width, static_cast<uint64_t>(examples * tokens), 1},
                          {2 * width, 2 * width},
                          {kGemmTileDepth, static_cast<uint32_t>(lines_of_a_block), 1}};
  };
  const int64_t bytes_of_a_line = kStages * kGemmTileDepth * 2 + 7 * size_of(f64);
  return {.text = lines.text(),
          .blocks = ceil_div(examples, lines_of_a_block / tokens),
          .threads = 2 * lines_of_a_block + kWarp,
          .shared_bytes = lines_of_a_block * bytes_of_a_line + kBarriersAndAlignmentBytes,
          .tensor_maps = {map_of(call.operands[0]), map_of(call.operands[1])}};
}

}  // namespace plait::internal
