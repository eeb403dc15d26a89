// The type rules that ops.def names. `infer_types` has checked the number of operands and their
// element types before a rule runs. A rule checks everything else, since attributes may come from
// a file.
#pragma once

#include <type_traits>

#include "plait/graph/op.h"

namespace plait::internal {

using TypeRuleFunction = std::remove_pointer_t<TypeRule>;

// type_rules_basic.cc
TypeRuleFunction constant_type, literal_type, full_type, iota_type, same_type, predicate_type,
    cast_type, where_type, check_index_type, sum_type, extremum_type, gather_type, scatter_add_type,
    dot_general_type, linear_type;

// type_rules_view.cc
TypeRuleFunction reshape_type, transpose_type, broadcast_type, slice_type, pad_type, flip_type,
    concat_type;

// type_rules_window.cc
TypeRuleFunction unfold_type, fold_type, convolution_type, convolution_backward_input_type,
    convolution_backward_weight_type, pool_type, pool_backward_type;

// type_rules_nn.cc
TypeRuleFunction softmax_type, norm_type, norm_backward_type, rms_norm_backward_type,
    cross_entropy_type, cross_entropy_backward_type, loss_type, huber_loss_type, variance_type,
    masked_mean_type, softplus_type, elu_type, leaky_relu_type, random_bits_type, dropout_type,
    check_type, batch_norm_eval_type;

// type_rules_sequence.cc
TypeRuleFunction cumulative_type, argsort_type, vector_norm_type, normalize_type,
    cosine_similarity_type, resize_type, upsample_linear_type;

// type_rules_attention.cc
TypeRuleFunction attention_type, attention_backward_type;

// type_rules_collective.cc
TypeRuleFunction all_reduce_type, all_gather_type, shard_type, own_copy_type;

// Checks that the rules share.
void check_axis(int64_t axis, const TensorType& type);
void check_axes(const Ints& axes, const TensorType& type);  // in range and distinct
void check_cotangent(const TensorType& cotangent, const TensorType& result);
void check_epsilon(const Attributes& attributes);

}  // namespace plait::internal
