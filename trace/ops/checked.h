// Assertions on values, which only a run can know.
#pragma once

#include <string>

#include "plait/trace/tensor.h"

namespace plait {

// `x` itself, but a run that computes it, or a derivative through it, fails with `message` unless
// all of the bools in `condition` are true. Go on with the result: unused work is dropped.
Tensor checked(const TensorArg& x, const Tensor& condition, const std::string& message);

// `x` itself, marked so that `expose_taps` can make an output of it, and of its derivatives, after
// any transforms. It costs nothing otherwise. Go on with the result here too.
Tensor tap(const TensorArg& x, const std::string& name);

}  // namespace plait
