// Learning rates as functions of the step, which counts from 0. They run on the host: pass the rate
// to the step as a number.
#pragma once

#include <cstdint>

namespace plait {

// Rises in a line from 0 to `peak`, falls in a line to `end` at `total_steps`, and stays there.
struct LinearSchedule {
  double peak = 0;
  int64_t warmup_steps = 0;
  int64_t total_steps = 0;  // with the warm-up
  double end = 0;

  double operator()(int64_t step) const;
};

// The same, but it falls along half a cosine.
struct CosineSchedule {
  double peak = 0;
  int64_t warmup_steps = 0;
  int64_t total_steps = 0;
  double end = 0;

  double operator()(int64_t step) const;
};

}  // namespace plait
