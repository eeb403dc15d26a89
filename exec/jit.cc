#include "plait/exec/jit.h"

#include "plait/graph/core/buffer.h"
#include "plait/graph/core/element.h"
#include "plait/graph/core/fail.h"

namespace plait::internal {

Array scalar_array(Scalar number, DType dtype) {
  if (!fits(number, dtype) && convert(number, dtype).to_double() != 0) {
    fail("jit: the argument ", format_scalar(number), " does not fit in ", to_string(dtype),
         ". Pass an f64 Array.");
  }
  Array array = allocate_host_array({dtype, {}});
  write_element(data_of(array), dtype, 0, number);
  return array;
}

}  // namespace plait::internal
