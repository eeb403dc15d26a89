// Ops that join the processes of a job, which all run the same program. `ranks` is their number.
// A derivative through these is that of the sum of all ranks' results, by this rank's argument.
// `data_parallel` places such ops for you.
#pragma once

#include <cstdint>

#include "plait/trace/tensor.h"

namespace plait {

// The sum of all ranks' `x`.
Tensor all_reduce(const TensorArg& x, int64_t ranks);

// All ranks' `x`, joined along `axis` in the order of the ranks.
Tensor all_gather(const TensorArg& x, int64_t ranks, int64_t axis = 0);

// The sum of all ranks' `x` is cut into equal parts along `axis`. Rank r gets part r.
Tensor reduce_scatter(const TensorArg& x, int64_t ranks, int64_t axis = 0);

}  // namespace plait
