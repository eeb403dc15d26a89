// Kernels for work that is no loop nest of independent rows. exec/plan/lower records a custom call
// of each, named "plait." and then as here. `p0`, `p1`, ... are its operands and its result.
#pragma once

#include "plait/exec/codegen/kernel_body.h"
#include "plait/graph/custom_signature.h"

namespace plait::internal {

// Attention of halves, with tensors [batch, tokens, heads, width]. By `computes`:
//   "output": from q, k and v, the output and the log-sum-exp [batch, heads, queries];
//   "queries": from those three, the output's cotangent, the log-sum-exp and each query's sum of
//              output x cotangent, the cotangent of q;
//   "keys": from the same, those of k and v.
// Then come an f32 bias if `bias`, and with a `rate` the weights that are kept, as bits in rows of
// whole 64-bit words. Both broadcast. It has the attributes `causal` and `scale`.
KernelBody write_attention(const CustomSignature& call);
extern const char* const kAttentionPrelude;

// A convolution in which each channel is a group, with channels last. By `computes`:
//   "output": from the input [N, H, W, C] and the weight [KH, KW, C];
//   "input": from the output and the weight;
//   "weight": from the input and the output, as f32 terms [parts, KH, KW, C] that are to be summed.
// It has the attributes `stride`, `padding` and `dilation`.
KernelBody write_depthwise(const CustomSignature& call, const Target& target);

// On Hopper, the sum over examples of weight * L'R, as f32 terms [parts, rows, columns] that are to
// be summed. It takes halves L [examples, tokens, at least rows] and R [examples, tokens, at least
// columns], whose widths are multiples of 8, f32 weights, and bools that say which examples count.
// A part is `examples_each` examples, a multiple of 4 if they have at most 32 tokens. It has the
// attribute `tile_width`.
KernelBody write_weighted_matmul(const CustomSignature& call, const Target& target);
extern const char* const kWeightedMatmulPrelude;

// On Hopper, from halves L and R [examples, at most 128 tokens, multiples of 8] to f64 [examples,
// 5]. For a pair of an example's tokens, let l and r be their inner products in L and R, in f32,
// and a and g the products of their lengths there. It sums l r, |l r|, a |r|, |l| g and a g over
// the pairs.
KernelBody write_gram_sums(const CustomSignature& call);
extern const char* const kGramSumsPrelude;

// An item is 32 bits that order as its key does, and then the key's position. Items of all ones
// fill the last tile. Both kernels have `threads` threads for each `tile` of items.
//
// From [rows, length] to i64[rows, tiles x tile], with each tile in order. The operand holds keys,
// of whose bits it takes the 32 from `shift` on, perhaps `descending`. Without those it holds
// items.
KernelBody write_sort_tiles(const CustomSignature& call);
// Merges each pair of sorted runs of `run` items.
KernelBody write_merge_runs(const CustomSignature& call);
extern const char* const kSortPrelude;

// The running sums of [rows, length], which start again after each `segment`, a multiple of 32.
KernelBody write_scan_segments(const CustomSignature& call);

}  // namespace plait::internal
