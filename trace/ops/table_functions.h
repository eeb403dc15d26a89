// One function for each PLAIT_FUNCTION of graph/ops.def, which documents them: `gelu(x)`,
// `softmax(x, axis)` and so on. Half types are computed in f32 and rounded once.
#pragma once

#include <cstdint>

#include "plait/trace/tensor.h"

// `macro` applied to each of up to six parameters, with commas between.
#define PLAIT_EACH(macro, first, ...) macro first __VA_OPT__(, PLAIT_EACH_2(macro, __VA_ARGS__))
#define PLAIT_EACH_2(macro, first, ...) macro first __VA_OPT__(, PLAIT_EACH_3(macro, __VA_ARGS__))
#define PLAIT_EACH_3(macro, first, ...) macro first __VA_OPT__(, PLAIT_EACH_4(macro, __VA_ARGS__))
#define PLAIT_EACH_4(macro, first, ...) macro first __VA_OPT__(, PLAIT_EACH_5(macro, __VA_ARGS__))
#define PLAIT_EACH_5(macro, first, ...) macro first __VA_OPT__(, macro __VA_ARGS__)

namespace plait {

#define PLAIT_PARAMETER(type, name, ...) type name __VA_OPT__(= __VA_ARGS__)
#define PLAIT_FUNCTION(name, aten, ...) Tensor name(PLAIT_EACH(PLAIT_PARAMETER, __VA_ARGS__));
#include "plait/graph/ops.def"
#undef PLAIT_PARAMETER

}  // namespace plait
