// Answers compare.py. A request is a line on stdin, and a reply is a line of JSON on stdout.
//
//   time WORKLOAD NUMERICS          see measure.h
//   first WORKLOAD NUMERICS
//   profile WORKLOAD NUMERICS       replies {"text": ...}
//   half WORKLOAD NUMERICS          runs it once, and replies {"outputs": [{"name", "shape"}, ...]}
//   float32 WORKLOAD NUMERICS       the same without autocast
//   output INDEX                    copies one of those outputs to the start of the shared file
//
// The reply to a request that fails is {"error": ...}.
#pragma once

#include "plait/tools/benchmark/measure.h"

namespace plait::benchmark {

// Each workload's inputs are in the folder of its name under `settings.data`. `shared_file` is an
// open descriptor, or -1. Returns at the end of stdin.
void serve(const Trial& settings, int shared_file);

}  // namespace plait::benchmark
