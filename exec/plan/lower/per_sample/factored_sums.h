// Sums over per-sample gradients, from their factors. One example's term is L'R, for L of tokens x
// rows and R of tokens x columns. For a scatter_add, L has a single 1 for each token.
#pragma once

#include "plait/exec/plan/ir/options.h"
#include "plait/exec/plan/lower/per_sample/batch_sums.h"
#include "plait/trace/replayer.h"

namespace plait::internal {

struct FactorSizes {
  int64_t tokens = 0;  // of all factored terms together
  int64_t rows = 0;
  int64_t columns = 0;
};

FactorSizes sizes_of(const GraphData& graph, const BatchSum& sum);

// A scatter_add's indices. Once it is factored, nothing else may be left to report a bad one.
Tensor checked_rows(const GraphData& graph, const Node& scatter, const Replayer& values);

bool can_factor_squares(const GraphData& graph, const BatchSum& sum);
bool can_factor_total(const GraphData& graph, const BatchSum& sum, const PlanOptions& options);
// As in `weighs_the_sums`.
bool has_weighted_sums(const GraphData& graph, const BatchTerm& term, const PlanOptions& options);
// Whether a product with its operands exchanged would lie as the sum does.
bool is_better_transposed(const GraphData& graph, const BatchTerm& term);

// These record the sum, in f32 or wider and in any shape with the right order of elements.
Tensor factored_squares(const DefUse& links, const BatchSum& sum, const Replayer& values,
                        const PlanOptions& options);
Tensor factored_total(const GraphData& graph, const BatchSum& sum, const Replayer& values,
                      const PlanOptions& options);

}  // namespace plait::internal
