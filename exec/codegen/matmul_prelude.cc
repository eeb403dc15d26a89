// The inner loops of product kernels.
#include "plait/exec/codegen/prelude.h"

namespace plait::internal {

const char* const kMatmulPrelude = R"cuda(
// An operand's tile in shared memory. Sixteen more bytes a line spread a column over all banks.
template <class T, int SIDE_, int DEPTH_, bool ALONG_DEPTH_> struct Tile {
  static constexpr int SIDE = SIDE_, DEPTH = DEPTH_;
  static constexpr bool ALONG_DEPTH = ALONG_DEPTH_;
  static constexpr int PITCH = (ALONG_DEPTH ? DEPTH : SIDE) + 16 / sizeof(T);
  alignas(16) T elements[(ALONG_DEPTH ? SIDE : DEPTH) * PITCH];

  FN T* at(int side, int k) { return elements + (ALONG_DEPTH ? side * PITCH + k : k * PITCH + side); }
};

// Each warp sums M x N products of halves.
template <class Lhs, class Rhs, int M, int N, bool BF16> struct WarpSums {
  float sums[M / 16][N / 8][4];

  FN static int first_row() { return threadIdx.x / 32 / (Rhs::SIDE / N) * M; }
  FN static int first_column() { return threadIdx.x / 32 % (Rhs::SIDE / N) * N; }

  // A square of 16 as four of 8, in the order in which an operand needs them.
  template <bool K_FIRST, class T> FN static void read(T& tile, int side, int k, u32 (&to)[4]) {
    const int lane = threadIdx.x % 32, line = lane % 8, first = lane & 8, second = lane / 16 * 8;
    load_matrices<!T::ALONG_DEPTH>(
        tile.at(side + (K_FIRST ? second : first) + (T::ALONG_DEPTH ? line : 0),
                k + (K_FIRST ? first : second) + (T::ALONG_DEPTH ? 0 : line)), to);
  }

  FN void add(Lhs& lhs, Rhs& rhs) {
#pragma unroll
    for (int k = 0; k < Lhs::DEPTH; k += 16) {
      u32 b[N / 16][4];
#pragma unroll
      for (int j = 0; j < N / 16; ++j) read<true>(rhs, first_column() + 16 * j, k, b[j]);
#pragma unroll
      for (int i = 0; i < M / 16; ++i) {
        u32 a[4];
        read<false>(lhs, first_row() + 16 * i, k, a);
#pragma unroll
        for (int j = 0; j < N / 8; ++j) {
          multiply_add<BF16>(sums[i][j], a, b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
        }
      }
    }
  }

  template <int PITCH> FN void spill(float (*result)[PITCH]) {
    const int row = first_row() + threadIdx.x % 32 / 4, column = first_column() + threadIdx.x % 4 * 2;
#pragma unroll
    for (int i = 0; i < M / 8; ++i) {
#pragma unroll
      for (int j = 0; j < N / 8; ++j) {
        const float* pair = sums[i / 2][j] + i % 2 * 2;
        *(Pack<float, 2>*)&result[row + 8 * i][column + 8 * j] = {pair[0], pair[1]};
      }
    }
  }
};

// Each warp sums M x N products of floats, as doubles. Hopper's tensor cores do that as fast as its
// other cores multiply floats, but with a small part of the instructions and of the reads.
template <class Lhs, class Rhs, int M, int N> struct WideSums {
  double sums[M / 16][N / 8][4];

  FN static int first_row() { return threadIdx.x / 32 / (Rhs::SIDE / N) * M; }
  FN static int row() { return first_row() + threadIdx.x % 32 / 4; }
  FN static int first_column() { return threadIdx.x / 32 % (Rhs::SIDE / N) * N; }

  FN void add(Lhs& lhs, Rhs& rhs) {
#pragma unroll
    for (int step = 0; step < Lhs::DEPTH; step += 4) {
      const int k = step + threadIdx.x % 4;
      double b[N / 8];
#pragma unroll
      for (int j = 0; j < N / 8; ++j) b[j] = *rhs.at(first_column() + 8 * j + threadIdx.x % 32 / 4, k);
#pragma unroll
      for (int i = 0; i < M / 16; ++i) {
        const double upper = *lhs.at(row() + 16 * i, k), lower = *lhs.at(row() + 16 * i + 8, k);
#pragma unroll
        for (int j = 0; j < N / 8; ++j) multiply_add(sums[i][j], upper, lower, b[j]);
      }
    }
  }

  template <int PITCH> FN void spill(float (*result)[PITCH]) {
#pragma unroll
    for (int i = 0; i < M / 8; ++i) {
#pragma unroll
      for (int j = 0; j < N / 8; ++j) {
        const double* pair = sums[i / 2][j] + i % 2 * 2;
        *(Pack<float, 2>*)&result[row() + 8 * i][first_column() + 8 * j + threadIdx.x % 4 * 2] = {float(pair[0]), float(pair[1])};
      }
    }
  }
};

// Each thread sums M x N products of floats.
template <class Lhs, class Rhs, int M, int N> struct ThreadSums {
  float sums[M][N];

  // Neighbouring threads share reads of both operands, which halves the time that a read takes.
  FN static int row_thread() { return threadIdx.x % 2 + threadIdx.x / 2 / (Rhs::SIDE / N) * 2; }
  FN static int column_thread() { return threadIdx.x / 2 % (Rhs::SIDE / N); }

  // Where the i-th of a thread's COUNT lies on the tile's side.
  template <class T, int COUNT> FN static int place(int thread, int i) {
    constexpr int THREADS = T::SIDE / COUNT;
    return T::ALONG_DEPTH ? i * THREADS + thread : (i / 4 * THREADS + thread) * 4 + i % 4;
  }

  template <class T, int COUNT> FN static void read(T& tile, int thread, int k, float (&to)[COUNT][4]) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      const Pack<float, 4> four = *(Pack<float, 4>*)(
          T::ALONG_DEPTH ? tile.at(place<T, COUNT>(thread, i), k)
                         : tile.at(place<T, COUNT>(thread, i / 4 * 4), k + i % 4));
#pragma unroll
      for (int j = 0; j < 4; ++j) (T::ALONG_DEPTH ? to[i][j] : to[i / 4 * 4 + j][i % 4]) = four.at[j];
    }
  }

  FN void add(Lhs& lhs, Rhs& rhs) {
#pragma unroll
    for (int k = 0; k < Lhs::DEPTH; k += 4) {
      float a[M][4], b[N][4];
      read(lhs, row_thread(), k, a);
      read(rhs, column_thread(), k, b);
#pragma unroll
      for (int term = 0; term < 4; ++term) {
#pragma unroll
        for (int i = 0; i < M * N; ++i) {
          sums[i / N][i % N] = fmaf(a[i / N][term], b[i % N][term], sums[i / N][i % N]);
        }
      }
    }
  }

  template <int PITCH> FN void spill(float (*result)[PITCH]) {
#pragma unroll
    for (int i = 0; i < M * N; ++i) {
      result[place<Lhs, M>(row_thread(), i / N)][place<Rhs, N>(column_thread(), i % N)] =
          sums[i / N][i % N];
    }
  }
};

)cuda";

}  // namespace plait::internal
