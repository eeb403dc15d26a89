// The work that a plan hands to a library. Sizes and strides count elements.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "plait/exec/linalg/linalg_call.h"
#include "plait/exec/plan/target.h"
#include "plait/graph/core/type.h"
#include "plait/graph/fft_form.h"

namespace plait {
struct CustomSignature;
}

namespace plait::internal {

// A batch of matrices. One of the row and column strides is 1, and the other is at least the
// length of what it steps over. A batch stride of 0 shares one matrix.
struct MatrixStrides {
  int64_t batch = 0;
  int64_t row = 0;
  int64_t column = 0;
  // On the CPU, the rows and the columns may each be several axes, as those of a convolution's
  // patches are. These hold (extent, stride), innermost first, and `row` and `column` are the first
  // strides.
  std::vector<std::pair<int64_t, int64_t>> row_axes = {};
  std::vector<std::pair<int64_t, int64_t>> column_axes = {};

  auto operator<=>(const MatrixStrides&) const = default;
};

// result[b] = lhs[b] (m x k) times rhs[b] (k x n), accumulated in float32 or wider and rounded
// once. The result is dense and row-major. No size is 0. Arguments: lhs, rhs, result, any bias.
struct Gemm {
  DType dtype = f32;         // of both operands
  DType result_dtype = f32;  // `dtype`, or f32 for half operands
  int64_t batch = 1;
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  MatrixStrides lhs;
  MatrixStrides rhs;
  // Adds a dense vector of n elements of the result's type to each row, before the rounding.
  bool adds_bias = false;

  auto operator<=>(const Gemm&) const = default;
};

// Which of a convolution's three tensors is computed from the other two.
enum class ConvolutionResult : uint8_t { output, input, weight };

// A cross-correlation over two or three spatial axes, accumulated in float32 and rounded once.
// Shapes are logical: input [N, C, spatial...], weight [K, C / groups, window...] and output
// [N, K, spatial...]. In memory all three are dense with axis 1 last. No size is 0.
// Arguments: input, weight, output.
struct Convolution {
  ConvolutionResult computes = ConvolutionResult::output;
  DType dtype = f32;  // f32, f16 or bf16, for all three tensors
  Shape input;
  Shape weight;
  Shape output;
  std::vector<int64_t> stride;
  std::vector<int64_t> padding;  // the same on both sides
  std::vector<int64_t> dilation;
  int64_t groups = 1;

  auto operator<=>(const Convolution&) const = default;
};

// A tensor [batch, heads, tokens, width] whose last stride is 1.
struct HeadStrides {
  int64_t batch = 0;
  int64_t head = 0;
  int64_t token = 0;

  auto operator<=>(const HeadStrides&) const = default;
};

// The `attention` op or its backward op, as graph/ops.def defines them. The log-sum-exp is a dense
// f32 [batch, heads, queries]. No size is 0, and widths and strides are multiples of 8.
// Arguments: query, key, value, output and log-sum-exp, then if it is backward the gradients of the
// first four, and last any bias.
struct Attention {
  bool backward = false;
  DType dtype = bf16;  // or f16
  int64_t batch = 1;
  int64_t heads = 1;
  int64_t key_heads = 1;
  int64_t queries = 1;
  int64_t keys = 1;
  int64_t width = 1;  // of a query and a key
  int64_t value_width = 1;
  double scale = 1;
  bool causal = false;
  // Empty, or the dense shape [batch or 1, heads or 1, queries, keys] of an f32 bias.
  Shape bias;
  HeadStrides query, key, value, output;
  // The cotangents, for a backward call.
  HeadStrides query_gradient, key_gradient, value_gradient, output_gradient;

  auto operator<=>(const Attention&) const = default;
};

// The `fft` op. No size is 0. Arguments: the operand and the result, both row-major.
struct Fft {
  DType dtype = f32;  // or f64
  int64_t batch = 1;
  FftForm form;

  auto operator<=>(const Fft&) const = default;
};

// A user's op, or one of exec/codegen/builtins. Arguments: the operands and then the results, all
// row-major.
struct CustomCall {
  std::string name;
  std::shared_ptr<const CustomSignature> signature;

  bool is_builtin() const;
  auto operator<=>(const CustomCall&) const = default;
};

// fuse/library_steps.cc lays out a call's arguments, and a back end gives it a workspace and
// launches it.
using LibraryCall = std::variant<Gemm, Convolution, Attention, Fft, LinalgCall, CustomCall>;

// Whether the library takes such calls there. Only the device can tell if it takes this one.
bool is_supported(const LibraryCall& call, const Target& target);

// What the planner knows of a call before it has chosen layouts and fused casts.
LibraryCall without_layouts(const LibraryCall& call);

std::string to_string(const LibraryCall& call);

}  // namespace plait::internal
