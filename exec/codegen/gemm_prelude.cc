// The matmul of a FusedGemm. A block stays on its multiprocessor and takes tile after tile:
//
//   one thread    has the copy engine fetch the factors into a ring of stages
//   eight warps   multiply them with wgmma, and leave the rounded tile in squares of 64 x 64
//   eight warps   each run the epilogue on a square, while the next tile is multiplied
//
// The blocks of a cluster have tiles above one another, and each fetches a share of the rhs for
// all.
#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "plait/exec/codegen/prelude.h"

namespace plait::internal {
namespace {

constexpr const char* kPipeline = R"cuda(
struct alignas(64) TensorMap { u64 words[16]; };
#define GRID_CONSTANT __grid_constant__

FN void init_barrier(u32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(barrier), "r"(arrivals) : "memory");
}
FN void wait_for(u32 barrier, u32 parity) {
  asm volatile("{ .reg .pred done; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
               "@!done bra AGAIN; }" :: "r"(barrier), "r"(parity) : "memory");
}
FN void arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(barrier) : "memory");
}
FN void arrive_in_block(u32 barrier, u32 block) {
  asm volatile("{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;"
               "mbarrier.arrive.shared::cluster.b64 _, [there]; }" :: "r"(barrier), "r"(block) : "memory");
}
// A warp's arrival in each of BLOCKS.
template <int BLOCKS> FN void arrive_in_cluster(u32 barrier) {
  if (threadIdx.x % 32 >= BLOCKS) return;
  if constexpr (BLOCKS == 1) arrive(barrier);
  else arrive_in_block(barrier, threadIdx.x % 32);
}
FN void expect_bytes(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(barrier), "r"(bytes) : "memory");
}
// After the barriers are initialised.
template <int BLOCKS> FN void meet_cluster() {
  asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async;" ::: "memory");
  __syncthreads();
  if constexpr (BLOCKS > 1) asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// To the same place in each of BLOCKS. What lies outside the tensor arrives as zeros.
template <int BLOCKS> FN void fetch_box(u32 to, const TensorMap& map, int x, int y, int z, u32 barrier) {
#define COPY "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
  if constexpr (BLOCKS == 1) {
    asm volatile(COPY " [%0], [%1, {%2, %3, %4}], [%5];"
                 :: "r"(to), "l"(&map), "r"(x), "r"(y), "r"(z), "r"(barrier) : "memory");
  } else {
    asm volatile(COPY ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;"
                 :: "r"(to), "l"(&map), "r"(x), "r"(y), "r"(z), "r"(barrier), "h"(u16((1 << BLOCKS) - 1)) : "memory");
  }
}

// A factor's tile is lines of 128 bytes: one for each element of its side if it runs along the
// depth, and else 64 for each 64 elements of its side. This block fetches share `rank` of BLOCKS.
template <int SIDE, bool ALONG_DEPTH, int BLOCKS>
FN void fetch_tile(u32 to, const TensorMap& map, int side, int k, int batch, int rank, u32 barrier) {
  if constexpr (ALONG_DEPTH) {
    const int first = rank * (SIDE / BLOCKS);
    fetch_box<BLOCKS>(to + first * 128, map, k, side + first, batch, barrier);
  } else {
    const int first = rank * (64 / BLOCKS);
#pragma unroll
    for (int i = 0; i < SIDE; i += 64) {
      fetch_box<BLOCKS>(to + (i + first) * 128, map, side + i, k + first, batch, barrier);
    }
  }
}

// wgmma's descriptor of 16 terms of such a tile, whose lines are swizzled in groups of eight. `tile`
// counts units of 16 bytes.
template <bool ALONG_DEPTH> FN u64 describe_tile(u32 tile, int step) {
  const u32 low = tile + (step * (ALONG_DEPTH ? 2 : 128) + ((ALONG_DEPTH ? 1 : 64 * 128 / 16) << 16));
  return u64(1 << 30 | 8 * 128 / 16) << 32 | low;
}

// A position in a ring of N, and the parity of the lap.
template <int N> struct Ring {
  u32 at = 0, lap = 0;
  FN void advance() { if (++at == N) at = 0, lap ^= 1; }
};

// Of the START that each thread starts with.
template <int COUNT, int START = 96> FN void set_registers() {
  if constexpr (COUNT > START) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(COUNT));
  if constexpr (COUNT < START) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(COUNT));
}

struct Square {
  const u16* elements;
  u32 full, lap;
  FN void wait() const { wait_for(full, lap); }
};

// Each part of a tile has four warps that multiply, a ring of four squares, and a warp for each.
template <class G> struct Pipeline {
  static constexpr int PART_BYTES = 64 * 128, LHS_BYTES = 2 * PART_BYTES, STAGE_BYTES = LHS_BYTES + G::WIDTH * 128;
  static constexpr int SQUARES = G::WIDTH / 64, STEPS = (G::DEPTH + 63) / 64;
  u32 start;

  FN u32 stage(u32 i) const { return start + i * STAGE_BYTES; }
  FN u32 square(u32 i) const { return stage(G::STAGES) + i * PART_BYTES; }
  FN u32 stage_full(u32 i) const { return square(8) + 8 * i; }
  FN u32 stage_free(u32 i) const { return stage_full(8 + i); }
  FN u32 square_full(u32 i) const { return stage_full(16 + i); }
  FN u32 square_free(u32 i) const { return stage_full(24 + i); }

  FN void fetch(const TensorMap& lhs, const TensorMap& rhs) const {
    Ring<G::STAGES> ring;
    for (int turn = 0; has_tile<G>(turn); ++turn) {
      const Place at = place_tile<G>(turn);
#pragma unroll 1
      for (int k = 0; k < G::DEPTH; k += 64, ring.advance()) {
        const u32 full = stage_full(ring.at), to = stage(ring.at);
        wait_for(stage_free(ring.at), ring.lap ^ 1);
        expect_bytes(full, STAGE_BYTES);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          fetch_tile<64, G::LHS_ALONG_DEPTH, 1>(
              to + i * PART_BYTES, lhs, (at.part + i) * G::LINES, k, at.batch * G::LHS_BATCHED, 0, full);
        }
        fetch_tile<G::WIDTH, G::RHS_ALONG_DEPTH, G::CLUSTER>(
            to + LHS_BYTES, rhs, at.column, k, at.batch * G::RHS_BATCHED, blockIdx.x % G::CLUSTER, full);
      }
    }
    // The block must outlive the arrivals of its cluster.
    for (int i = 0; i < G::STAGES; ++i, ring.advance()) wait_for(stage_free(ring.at), ring.lap ^ 1);
  }

  template <int WIDTH> FN static void add_products(float* sums, int column, u32 stage, int warp, int k, int step) {
    wgmma<G::BF16, !G::LHS_ALONG_DEPTH, !G::RHS_ALONG_DEPTH>(
        *(float (*)[WIDTH / 2])(sums + column / 2),
        describe_tile<G::LHS_ALONG_DEPTH>(stage + warp / 4 * (PART_BYTES / 16), step),
        describe_tile<G::RHS_ALONG_DEPTH>(stage + (LHS_BYTES + column * 128) / 16, step), k + step);
  }

  FN void multiply(const u16* bias, int warp) const {
    const int lane = threadIdx.x % 32;
    Ring<G::STAGES> ring;
    Ring<4> squares;
    float sums[G::WIDTH / 2];
    for (int turn = 0; has_tile<G>(turn); ++turn) {
      u32 pairs[G::WIDTH / 64];
      if constexpr (G::BIAS) {
        const int first = place_tile<G>(turn).column / 2 + lane;
#pragma unroll
        for (int i = 0; i < G::WIDTH / 64; ++i) pairs[i] = ((const u32*)bias)[min(first + 32 * i, G::COLUMNS / 2 - 1)];
      }
#pragma unroll 1
      for (int k = 0; k < STEPS; ++k, ring.advance()) {
        const u32 tiles = start % (1 << 18) / 16 + ring.at * (STAGE_BYTES / 16);
        wait_for(stage_full(ring.at), ring.lap);
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
        for (int step = 0; step < 4; ++step) {
          // One instruction must fit the registers that a thread starts with.
#pragma unroll
          for (int i = 0; i < G::WIDTH / 128; ++i) add_products<128>(sums, 128 * i, tiles, warp, k, step);
          if constexpr (G::WIDTH % 128 != 0) add_products<64>(sums, G::WIDTH - 64, tiles, warp, k, step);
        }
        // The other part's warps keep the tensor cores busy meanwhile.
        asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
        arrive_in_cluster<G::CLUSTER>(stage_free(ring.at));
      }
#pragma unroll
      for (float& sum : sums) asm volatile("" : "+f"(sum) :: "memory");

#pragma unroll
      for (int i = 0; i < SQUARES; ++i, squares.advance()) {
        const u32 own = warp / 4 * 4 + squares.at;
        wait_for(square_free(own), squares.lap ^ 1);
#pragma unroll
        for (int quarter = 0; quarter < 4; ++quarter) {
          u32 words[4];
#pragma unroll
          for (int j = 0; j < 2; ++j) {
            const int group = 8 * i + 2 * quarter + j;  // of eight columns
            float* four = sums + 4 * group;
            if constexpr (G::BIAS) {
              const u32 pair = __shfl_sync(0xffffffffu, pairs[group / 8], group % 8 * 4 + lane % 4);
#pragma unroll
              for (int n = 0; n < 4; ++n) four[n] += G::BF16 ? from_bf16(pair >> n % 2 * 16) : from_f16(pair >> n % 2 * 16);
            }
            words[2 * j] = pair_of_halves<G::BF16>(four[0], four[1]);
            words[2 * j + 1] = pair_of_halves<G::BF16>(four[2], four[3]);
          }
          asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                       :: "r"(square(own) + 2 * square_offset(warp % 4 * 16 + lane % 16, 16 * quarter + lane / 16 * 8)),
                          "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]) : "memory");
        }
        __syncwarp();
        if (lane == 0) arrive(square_full(own));
      }
    }
  }

  template <class Epilogue> FN void finish(int warp, Epilogue epilogue) const {
    Square own = {(const u16*)__cvta_shared_to_generic(square(warp)), square_full(warp), 0};
    for (int i = warp % 4; has_tile<G>(i / SQUARES); i += 4, own.lap ^= 1) {
      const Place at = place_square<G>(i, warp / 4);
      if (is_inside<G>(at)) epilogue(at, own);
      else own.wait();
      __syncwarp();
      if (threadIdx.x % 32 == 0) arrive(square_free(warp));
    }
  }
};

template <class G, class Epilogue>
FN void run_gemm(const TensorMap& lhs, const TensorMap& rhs, const u16* bias, Epilogue epilogue) {
  extern __shared__ Pack<u8, 16> shared[];
  const Pipeline<G> pipeline = {(u32(__cvta_generic_to_shared(shared)) + 1023) / 1024 * 1024};
  const int warp = __shfl_sync(0xffffffffu, threadIdx.x / 32, 0);
  if (threadIdx.x < 8) {
    init_barrier(pipeline.stage_full(threadIdx.x), 1);
    init_barrier(pipeline.stage_free(threadIdx.x), 8 * G::CLUSTER);
    init_barrier(pipeline.square_full(threadIdx.x), 4);
    init_barrier(pipeline.square_free(threadIdx.x), 1);
  }
  meet_cluster<G::CLUSTER>();
  constexpr int FOR_SUMS = G::WIDTH > 128 ? G::WIDTH / 2 + 32 : 96;
  if (warp < 8) {
    set_registers<FOR_SUMS>();
    pipeline.multiply(bias, warp);
  } else if (warp < 16) {
    set_registers<224 - FOR_SUMS>();
    pipeline.finish(warp - 8, epilogue);
  } else {
    set_registers<32>();
    if (threadIdx.x == 512) pipeline.fetch(lhs, rhs);
  }
}
)cuda";

// A warpgroup's sums[64, width] = a[64, 16] b[16, width], added to the old sums if `adds`.
std::string wgmma_function(int64_t width) {
  const int64_t count = width / 2;
  std::string names;
  std::string constraints;
  for (int64_t i = 0; i < count; ++i) {
    absl::StrAppend(&names, i > 0 ? ",%" : "%", i);
    absl::StrAppend(&constraints, i > 0 ? "," : "", "\"+f\"(d[", i, "])");
  }
  return absl::Substitute(R"cuda(
template <bool BF16, int TRANSPOSE_A, int TRANSPOSE_B> FN void wgmma(float (&d)[$1], u64 a, u64 b, int adds) {
#define WGMMA(TYPE) \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %$5, 0; wgmma.mma_async.sync.aligned.m64n$0k16.f32." TYPE "." TYPE \
               " {$2}, %$1, %$4, p, 1, 1, %$6, %$7; }" \
               : $3 : "l"(a), "l"(b), "r"(adds), "n"(TRANSPOSE_A), "n"(TRANSPOSE_B))
  if constexpr (BF16) { WGMMA("bf16"); } else { WGMMA("f16"); }
#undef WGMMA
}
)cuda",
                          width, count, names, constraints, count + 1, count + 2, count + 3,
                          count + 4);
}

}  // namespace

const char* const kGemmTilePrelude = R"cuda(
struct Place { int batch, part, column; };

template <class G> FN bool has_tile(int turn) {
  return blockIdx.x / G::CLUSTER + turn * (G::BLOCKS / G::CLUSTER) < G::CLUSTER_TILES;
}

// Tiles are taken in bands, so that those that run together share both factors in the L2 cache.
template <class G> FN Place place_tile(int turn) {
  constexpr u32 DOWN = (G::PARTS - 1) / (2 * G::CLUSTER) + 1, ACROSS = (G::COLUMNS + G::WIDTH - 1) / G::WIDTH;
  constexpr u32 BAND = 16 / G::CLUSTER;
  const u32 tile = blockIdx.x / G::CLUSTER + turn * (G::BLOCKS / G::CLUSTER), in_batch = tile % (DOWN * ACROSS);
  const u32 top = in_batch / (BAND * ACROSS) * BAND, in_band = in_batch % (BAND * ACROSS);
  const u32 across = top + BAND <= DOWN ? in_band / BAND : in_band / (DOWN % BAND + (DOWN % BAND == 0));
  const u32 down = top + in_band - across * (top + BAND <= DOWN ? BAND : DOWN % BAND);
  return {int(tile / (DOWN * ACROSS)), int(2 * (down * G::CLUSTER + blockIdx.x % G::CLUSTER)), int(across * G::WIDTH)};
}

// Counts through the squares of the upper or the lower part of all the block's tiles.
template <class G> FN Place place_square(u32 i, int lower) {
  const Place tile = place_tile<G>(i / (G::WIDTH / 64));
  return {tile.batch, tile.part + lower, int(tile.column + i % (G::WIDTH / 64) * 64)};
}
template <class G> FN bool is_inside(Place at) { return at.part < G::PARTS && at.column < G::COLUMNS; }

// Swizzled, so that the same columns of eight lines are in different banks.
FN u32 square_offset(u32 line, u32 column) { return line * 64 + (column ^ line % 8 * 8); }
)cuda";

const std::string& gemm_hardware_prelude() {
  static const auto* const text =
      new std::string(wgmma_function(64) + wgmma_function(128) + wgmma_function(192) + kPipeline);
  return *text;
}

}  // namespace plait::internal
