#include "plait/trace/ops/search.h"

#include "plait/trace/ops/arguments.h"
#include "plait/trace/ops/create.h"
#include "plait/trace/ops/elementwise.h"
#include "plait/trace/ops/index.h"
#include "plait/trace/trace.h"

namespace plait {

Tensor searchsorted(const TensorArg& sorted, const Tensor& values, const SearchOptions& options) {
  const internal::Call call("searchsorted", sorted);
  const Shape& shape = call.type_of(values).shape;
  const bool is_vector = sorted.rank() == 1;
  const bool has_rows =
      sorted.rank() > 1 && sorted.rank() == values.rank() &&
      internal::broadcast_shapes(internal::with_ones_at(sorted.shape(), {sorted.rank() - 1}),
                                 shape) == shape;
  if (!is_vector && !has_rows) {
    call.fail(to_string(sorted.type()), " must be a vector, or have a row for each of ",
              to_string(values.type()), ".");
  }
  const Dim size = sorted.size(-1);
  const Tensor edges = internal::never_empty(sorted, {-1}, false);
  Tensor low = zeros(values.shape(), i64);
  Tensor high = low + size;
  for (int64_t span = size.bounds().max; span > 0; span /= 2) {
    const Tensor middle = floor_divide(low + high, 2);
    const Tensor is_done = low == high;
    const Tensor place = where(is_done, 0, middle);
    const Tensor edge = is_vector ? take(edges, 0, place) : gather(edges, -1, place);
    const Tensor goes_left = logical_or(options.right ? edge > values : edge >= values, is_done);
    low = where(goes_left, low, middle + 1);
    high = where(goes_left, middle, high);
  }
  return low;
}

}  // namespace plait
