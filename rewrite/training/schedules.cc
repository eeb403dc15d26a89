#include "plait/rewrite/training/schedules.h"

#include <cmath>
#include <numbers>

namespace plait {
namespace {

// `left` maps the share of the decay's steps that are done to the share of its height that is left.
template <class Schedule>
double rate_at(const Schedule& schedule, int64_t step, double (*left)(double)) {
  const auto& [peak, warmup, total, end] = schedule;
  if (step < 0) return 0;
  if (step < warmup) return peak * static_cast<double>(step) / static_cast<double>(warmup);
  if (step >= total) return end;
  const double done = static_cast<double>(step - warmup) / static_cast<double>(total - warmup);
  return end + (peak - end) * left(done);
}

}  // namespace

double LinearSchedule::operator()(int64_t step) const {
  return rate_at(*this, step, [](double done) { return 1 - done; });
}

double CosineSchedule::operator()(int64_t step) const {
  return rate_at(*this, step,
                 [](double done) { return (1 + std::cos(std::numbers::pi * done)) / 2; });
}

}  // namespace plait
