#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "plait/graph/fft_form.h"

namespace plait::internal {

// Calls `body(begin, end)` on ranges that cover [0, count), on any threads. An item takes roughly
// `item_cost` cycles.
using RangeRunner = absl::FunctionRef<void(int64_t count, double item_cost,
                                           absl::FunctionRef<void(int64_t, int64_t)> body)>;

// The `fft` op on `batch` dense signals of float or double. It leaves the input as it is.
template <class T>
void host_fft(const FftForm& form, int64_t batch, const T* input, T* output, RangeRunner run);

}  // namespace plait::internal
