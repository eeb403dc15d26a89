// Attention that never stores its scores, as FlashAttention has it. A warp owns 16 rows: queries,
// or for the keys' gradient keys. The other side streams through shared memory, a tile at a time.
// The two gradients each compute the weights again, so they need no atomics and give the same bits
// every time.
#include <algorithm>

#include "absl/strings/str_join.h"
#include "plait/exec/codegen/builtins/builtins.h"
#include "plait/exec/codegen/expression.h"

namespace plait::internal {

const char* const kAttentionPrelude = R"cuda(
#define EACH(i, n) _Pragma("unroll") for (int i = 0; i < (n); ++i)

// COLUMNS tokens of one head, in whole steps of 16 features, with lines that start in different banks.
template <class C, int WIDTH> struct Tokens {
  static constexpr int STEPS = (WIDTH + 15) / 16, PITCH = STEPS * 16 + 8;
  typedef u32 Rows[STEPS][4];
  typedef float Sums[STEPS * 2][4];
  typedef float Scores[C::COLUMNS / 8][4];
  alignas(16) u16 at[C::COLUMNS * PITCH];

  FN void fetch(const u16* head, i64 stride, int first, int count) {
    EACH(turn, (C::COLUMNS * STEPS * 2 + 127) / 128) {
      const int piece = turn * 128 + threadIdx.x, token = piece / (STEPS * 2), feature = piece % (STEPS * 2) * 8;
      const bool inside = first + token < count && feature < WIDTH;
      if (token < C::COLUMNS) start_copy(at + token * PITCH + feature, inside ? head + (first + token) * stride + feature : head, inside);
    }
  }

  // A warp's own rows, as the left operand of a product. `rows` are the thread's two.
  static FN void load(Rows& to, const u16* head, i64 stride, const int (&rows)[2]) {
    EACH(step, STEPS) EACH(i, 4) {
      const int feature = step * 16 + i / 2 * 8 + threadIdx.x % 4 * 2;
      to[step][i] = feature < WIDTH ? *(const u32*)(head + rows[i % 2] * stride + feature) : 0;
    }
  }

  static FN void store(const Sums& from, const float (&factors)[2], u16* head, i64 stride, int row, int count) {
    EACH(half, 2) EACH(i, WIDTH / 8) {
      if (row + half * 8 >= count) continue;
      *(u32*)(head + (row + half * 8) * stride + i * 8 + threadIdx.x % 4 * 2) =
          pair_of_halves<C::BF16>(from[i][half * 2] * factors[half], from[i][half * 2 + 1] * factors[half]);
    }
  }

  // The inner product of each row with each token.
  FN void compare(const Rows& rows, Scores& to) const {
    const int lane = threadIdx.x % 32;
    EACH(i, C::COLUMNS / 8) EACH(j, 4) to[i][j] = 0;
    EACH(step, STEPS) EACH(i, C::COLUMNS / 16) {
      u32 b[4];
      load_matrices<false>(at + (i * 16 + lane % 8 + lane / 16 * 8) * PITCH + step * 16 + lane / 8 % 2 * 8, b);
      multiply_add<C::BF16>(to[2 * i], rows[step], b[0], b[1]);
      multiply_add<C::BF16>(to[2 * i + 1], rows[step], b[2], b[3]);
    }
  }

  // Adds the tokens to each row's sum, by these weights.
  FN void add_to(Sums& sums, const Scores& weights) const {
    const int lane = threadIdx.x % 32;
    EACH(i, C::COLUMNS / 16) {
      u32 a[4];
      EACH(j, 4) a[j] = pair_of_halves<C::BF16>(weights[2 * i + j / 2][j % 2 * 2], weights[2 * i + j / 2][j % 2 * 2 + 1]);
      EACH(step, STEPS) {
        u32 b[4];
        load_matrices<true>(at + (i * 16 + lane % 16) * PITCH + step * 16 + lane / 16 * 8, b);
        multiply_add<C::BF16>(sums[2 * step], a, b[0], b[1]);
        multiply_add<C::BF16>(sums[2 * step + 1], a, b[2], b[3]);
      }
    }
  }
};

// C holds the sizes. Of a tile of scores, a thread has [i][j]: row j / 2 of its two, and column
// 8 i + 2 (thread % 4) + j % 2. Scores are in units of log 2. Dropout multiplies what it keeps by `gain`.
template <class C>
FN void attend(void* shared, float scale, float gain,
               const u16* __restrict__ q, const u16* __restrict__ k, const u16* __restrict__ v,
               const u16* __restrict__ cotangent, const float* __restrict__ log_totals,
               const float* __restrict__ through_totals, const float* __restrict__ bias,
               const u8* __restrict__ kept, u16* result, void* second_result) {
  typedef Tokens<C, C::WIDTH> A;        // keys or queries
  typedef Tokens<C, C::VALUE_WIDTH> B;  // values or the cotangent
  struct Stage { A a; B b; };
  Stage* stages = (Stage*)shared;
  constexpr bool FORWARD = C::FORWARD, BY_KEY = C::BY_KEY;
  constexpr int GROUP = C::HEADS / C::KEY_HEADS, PIECES = C::COLUMNS / 8;
  constexpr int ROWS = BY_KEY ? C::KEYS : C::QUERIES, TOKENS = BY_KEY ? C::QUERIES : C::KEYS;
  constexpr int ROW_HEADS = BY_KEY ? C::KEY_HEADS : C::HEADS, COLUMN_HEADS = BY_KEY ? C::HEADS : C::KEY_HEADS;
  constexpr int BLOCKS = (ROWS + 63) / 64;
  constexpr float LOG2_E = 1.4426950408889634f;
  const float hidden = __uint_as_float(0xff800000);

  // Under a causal mask, the blocks with the most work start first.
  const int block = blockIdx.x % BLOCKS, top = (BY_KEY ? block : BLOCKS - 1 - block) * 64;
  const int row_head = blockIdx.x / BLOCKS % ROW_HEADS;
  const i64 batch = blockIdx.x / BLOCKS / ROW_HEADS;
  const int row = top + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, pair = threadIdx.x % 4 * 2;
  const int rows[2] = {row < ROWS ? row : ROWS - 1, row + 8 < ROWS ? row + 8 : ROWS - 1};
  const i64 own = batch * ROWS * ROW_HEADS + row_head;
  int begin = C::CAUSAL && BY_KEY ? top : 0;
  int end = C::CAUSAL && !BY_KEY && !C::GIVES_SCORES && top + 64 < TOKENS ? top + 64 : TOKENS;
  // Padding hides the same keys from every query. Tiles of those at either end are left out.
  if constexpr (C::HAS_BIAS && C::BIAS_QUERY == 0 && C::BIAS_KEY != 0 && !C::GIVES_SCORES && (!BY_KEY || GROUP == 1 || C::BIAS_HEAD == 0)) {
    const float* of_head = bias + batch * C::BIAS_BATCH + row_head * C::BIAS_HEAD;
    const int last = !BY_KEY ? end : top + 64 < ROWS ? top + 64 : ROWS;
    int low = C::KEYS, high = 0;
    _Pragma("unroll 8") for (int key = (BY_KEY ? top : 0) + threadIdx.x % 32; key < last; key += 32) {
      if (of_head[key] != hidden) low = key < low ? key : low, high = key + 1;
    }
    EACH(bit, 5) {
      const int other_low = __shfl_xor_sync(~0U, low, 1 << bit), other_high = __shfl_xor_sync(~0U, high, 1 << bit);
      low = other_low < low ? other_low : low, high = other_high > high ? other_high : high;
    }
    if (!BY_KEY) begin = low / C::COLUMNS * C::COLUMNS;
    if (!BY_KEY || high == 0) end = high;
  }
  const int tiles = begin < end ? (end - begin + C::COLUMNS - 1) / C::COLUMNS : 0, turns = tiles * (BY_KEY ? GROUP : 1);

  const auto head_at = [&](int turn) { return BY_KEY ? row_head * GROUP + (GROUP > 1 ? turn / tiles : 0) : row_head; };
  const auto first_at = [&](int turn) { return begin + (BY_KEY && GROUP > 1 ? turn % tiles : turn) * C::COLUMNS; };
  const auto fetch = [&](int turn) {
    const i64 other = batch * TOKENS * COLUMN_HEADS + (BY_KEY ? head_at(turn) : row_head / GROUP);
    stages[turn % 2].a.fetch((BY_KEY ? q : k) + other * C::WIDTH, COLUMN_HEADS * C::WIDTH, first_at(turn), TOKENS);
    stages[turn % 2].b.fetch((BY_KEY ? cotangent : v) + other * C::VALUE_WIDTH, COLUMN_HEADS * C::VALUE_WIDTH, first_at(turn), TOKENS);
  };
  if (turns > 0) fetch(0);

  typename A::Rows own_a;
  typename B::Rows own_b;
  A::load(own_a, (BY_KEY ? k : q) + own * C::WIDTH, ROW_HEADS * C::WIDTH, rows);
  if constexpr (!FORWARD) B::load(own_b, (BY_KEY ? v : cotangent) + own * C::VALUE_WIDTH, ROW_HEADS * C::VALUE_WIDTH, rows);
  typename A::Sums sums_a = {};
  typename B::Sums sums_b = {};
  float largest[2] = {hidden, hidden}, totals[2] = {};

  _Pragma("unroll 1") for (int turn = 0; turn < turns; ++turn) {
    wait_for_copies();
    __syncthreads();
    if (turn + 1 < turns) fetch(turn + 1);
    const Stage& stage = stages[turn % 2];
    const int head = head_at(turn), first = first_at(turn);
    const auto column_of = [&](int i, int j) { return first + i * 8 + pair + j % 2; };
    // What lies past an end is read from the last place before it, and then hidden.
    const auto inside = [&](int i, int j) { return TOKENS % C::COLUMNS == 0 || column_of(i, j) < TOKENS ? column_of(i, j) : TOKENS - 1; };
    const auto query_of = [&](int i, int j) { return BY_KEY ? inside(i, j) : rows[j / 2]; };
    const auto key_of = [&](int i, int j) { return BY_KEY ? rows[j / 2] : inside(i, j); };

    typename A::Scores biases = {}, scores;
    if constexpr (C::HAS_BIAS) {
      const float* of_head = bias + batch * C::BIAS_BATCH + head * C::BIAS_HEAD;
      EACH(i, PIECES) EACH(j, 4) {
        const float* at = of_head + query_of(i, j) * C::BIAS_QUERY + key_of(i, j) * C::BIAS_KEY;
        if constexpr (BY_KEY || C::BIAS_KEY == 0 || C::KEYS % C::COLUMNS != 0) {
          biases[i][j] = *at;
        } else if (j % 2 == 0) {
          const Pack<float, 2> both = *(const Pack<float, 2>*)at;
          biases[i][j] = both.at[0], biases[i][j + 1] = both.at[1];
        }
      }
    }
    // The bits of the thread's two rows, or of both rows in each of its columns.
    u64 row_bits[2];
    u32 column_bits[PIECES][2];
    if constexpr (C::HAS_DROPOUT) {
      const u8* of_head = kept + batch * C::KEPT_BATCH + head * C::KEPT_HEAD;
      if constexpr (BY_KEY) {
        EACH(i, PIECES) EACH(j, 2) column_bits[i][j] = ((const u16*)(of_head + query_of(i, j) * C::KEPT_QUERY))[row / 16] >> row % 8;
      } else {
        EACH(j, 2) row_bits[j] = ((const u64*)(of_head + rows[j] * C::KEPT_QUERY))[first / 64] >> (first % 64 + pair);
      }
    }
    const auto is_kept = [&](int i, int j) {
      return !C::HAS_DROPOUT || (BY_KEY ? column_bits[i][j % 2] >> j / 2 * 8 & 1 : u32(row_bits[j / 2] >> (i * 8 + j % 2)) & 1);
    };

    stage.a.compare(own_a, scores);
    EACH(i, PIECES) EACH(j, 4) {
      scores[i][j] = C::HAS_BIAS ? fmaf(biases[i][j], LOG2_E, scores[i][j] * (scale * LOG2_E)) : scores[i][j] * (scale * LOG2_E);
    }
    const bool crosses = C::CAUSAL && (BY_KEY ? first < top + 64 : first + C::COLUMNS > top);
    if (crosses || (TOKENS % C::COLUMNS != 0 && first + C::COLUMNS > TOKENS)) {
      EACH(i, PIECES) EACH(j, 4) {
        if (column_of(i, j) >= TOKENS || (C::CAUSAL && key_of(i, j) > query_of(i, j))) scores[i][j] = hidden;
      }
    }

    if constexpr (FORWARD) {
      EACH(half, 2) {
        float most = largest[half];
        EACH(i, PIECES) EACH(j, 2) most = fmax(most, scores[i][half * 2 + j]);
        EACH(bit, 2) most = fmax(most, __shfl_xor_sync(~0U, most, 1 << bit));
        const float shift = most == hidden ? 0 : most, shrink = rough_exp2(largest[half] - shift);
        largest[half] = most;
        totals[half] *= shrink;
        EACH(j, 2) {
          EACH(i, B::STEPS * 2) sums_b[i][half * 2 + j] *= shrink;
          EACH(i, PIECES) {
            float& score = scores[i][half * 2 + j];
            totals[half] += score = rough_exp2(score - shift);
            if (!is_kept(i, half * 2 + j)) score = 0;
          }
        }
      }
      stage.b.add_to(sums_b, scores);
    } else {
      const i64 line = (batch * C::HEADS + head) * C::QUERIES;
      EACH(i, PIECES) EACH(j, 4) scores[i][j] = rough_exp2(fmaf(log_totals[line + query_of(i, j)], -LOG2_E, scores[i][j]));
      typename A::Scores slopes;
      stage.b.compare(own_b, slopes);
      EACH(i, PIECES) EACH(j, 4) {
        const float through_total = through_totals[line + query_of(i, j)];
        slopes[i][j] = scores[i][j] * fmaf(is_kept(i, j) ? slopes[i][j] : 0, gain, -through_total);
        if (!is_kept(i, j)) scores[i][j] = 0;
      }
      if constexpr (BY_KEY) stage.b.add_to(sums_b, scores);
      if constexpr (C::GIVES_SCORES) {
        EACH(i, PIECES) EACH(j, 4) {
          if (row + j / 2 * 8 >= ROWS || column_of(i, j) >= TOKENS) continue;
          float* to = (float*)second_result + (line + rows[j / 2]) * TOKENS + column_of(i, j);
          if constexpr (TOKENS % 2 != 0) *to = slopes[i][j];
          else if (j % 2 == 0) *(Pack<float, 2>*)to = {slopes[i][j], slopes[i][j + 1]};
        }
      } else {
        stage.a.add_to(sums_a, slopes);
      }
    }
  }

  if constexpr (FORWARD) {
    float factors[2];
    EACH(half, 2) {
      EACH(bit, 2) totals[half] += __shfl_xor_sync(~0U, totals[half], 1 << bit);
      factors[half] = gain / totals[half];
      if (pair == 0 && row + half * 8 < ROWS) {
        ((float*)second_result)[(batch * C::HEADS + row_head) * ROWS + row + half * 8] = largest[half] / LOG2_E + log(totals[half]);
      }
    }
    B::store(sums_b, factors, result + own * C::VALUE_WIDTH, ROW_HEADS * C::VALUE_WIDTH, row, ROWS);
  } else if constexpr (!C::GIVES_SCORES) {
    A::store(sums_a, {scale, scale}, result + own * C::WIDTH, ROW_HEADS * C::WIDTH, row, ROWS);
    if constexpr (BY_KEY) {
      B::store(sums_b, {gain, gain}, (u16*)second_result + own * C::VALUE_WIDTH, ROW_HEADS * C::VALUE_WIDTH, row, ROWS);
    }
  }
}
)cuda";

KernelBody write_attention(const CustomSignature& call) {
  constexpr int64_t kRows = 64;
  const Shape& q = call.operands[0].shape;
  const Shape& v = call.operands[2].shape;
  const bool forward = call.attribute<std::string>("computes") == "output";
  const bool by_key = call.attribute<std::string>("computes") == "keys";
  const bool gives_scores = call.attribute<std::string>("computes") == "scores";
  const bool has_bias = call.attribute<bool>("bias");
  const bool has_dropout = call.attributes.contains("rate");
  const double rate = has_dropout ? call.attribute<double>("rate") : 0;
  const bool is_wide = std::max(q[3], v[3]) > 64;
  const int64_t columns = is_wide && !forward ? 32 : 64;

  std::vector<std::string> pointers;
  std::vector<Ints> strides;  // of the bias and the bits, with 0 where they broadcast
  size_t next = 0;
  for (const bool is_given : {true, true, true, !forward, !forward, !forward, has_bias, has_dropout,
                              !gives_scores, gives_scores || call.results.size() > 1}) {
    if (pointers.size() == 6 || pointers.size() == 7) {
      const Shape shape = is_given ? call.operands[next].shape : Shape(4, 1);
      Ints& steps = strides.emplace_back(row_major_strides(shape));
      for (size_t axis = 0; axis < shape.size(); ++axis) steps[axis] *= shape[axis] > 1 ? 1 : 0;
    }
    pointers.push_back(is_given ? absl::StrCat("p", next++) : "nullptr");
  }

  // Enumerators, since a struct within a function cannot have static members.
  Lines lines;
  lines.open("struct C");
  lines.add("enum : bool { BF16 = ", call.operands[0].dtype == bf16, ", FORWARD = ", forward,
            ", BY_KEY = ", by_key, ", GIVES_SCORES = ", gives_scores,
            ", CAUSAL = ", call.attribute<bool>("causal"), ", HAS_BIAS = ", has_bias,
            ", HAS_DROPOUT = ", has_dropout, " };");
  lines.add("enum : int { COLUMNS = ", columns, ", HEADS = ", q[2], ", KEY_HEADS = ", v[2],
            ", QUERIES = ", q[1], ", KEYS = ", v[1], ", WIDTH = ", q[3], ", VALUE_WIDTH = ", v[3],
            " };");
  lines.add("enum : i64 { BIAS_BATCH = ", strides[0][0], ", BIAS_HEAD = ", strides[0][1],
            ", BIAS_QUERY = ", strides[0][2], ", BIAS_KEY = ", strides[0][3],
            ", KEPT_BATCH = ", strides[1][0], ", KEPT_HEAD = ", strides[1][1],
            ", KEPT_QUERY = ", strides[1][2], " };");
  lines.close(";");
  lines.add("extern __shared__ Pack<u8, 16> shared[];");
  lines.add("attend<C>(shared, ", literal(call.attribute<double>("scale"), f32), ", ",
            literal(rate < 1 ? 1 / (1 - rate) : 0.0, f32), ", ", absl::StrJoin(pointers, ", "),
            ");");

  const auto tile_bytes = [&](int64_t width) {
    return columns * (ceil_div(width, 16) * 16 + 8) * 2;
  };
  const Shape& rows = by_key ? v : q;
  return {lines.text(), rows[0] * rows[2] * ceil_div(rows[1], kRows), 4 * kWarp,
          2 * (tile_bytes(q[3]) + tile_bytes(v[3])), is_wide || by_key ? 2 : 3};
}

}  // namespace plait::internal
