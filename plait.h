// Everything a user of Plait needs. What is in plait::internal may change at any time.
#pragma once

#if __cplusplus < 202002L
#error "Plait needs C++20. Compile with -std=c++20 or later."
#endif

#include "absl/base/config.h"

// Abseil's releases lay a Status out differently, and the linker cannot see a return type.
#if defined(PLAIT_SYSTEM_ABSL_VERSION) && PLAIT_SYSTEM_ABSL_VERSION != ABSL_LTS_RELEASE_VERSION
#error "These headers of Abseil are not those of the release that Plait was built with."
#endif

// IWYU pragma: begin_exports
#include "plait/debug/checks/checks.h"
#include "plait/debug/minimize.h"
#include "plait/debug/tune.h"
#include "plait/debug/values/compare.h"
#include "plait/debug/values/print.h"
#include "plait/exec/by_name.h"
#include "plait/exec/communicator.h"
#include "plait/exec/devices.h"
#include "plait/exec/jit.h"
#include "plait/exec/memory.h"
#include "plait/exec/options.h"
#include "plait/exec/pipeline/pipeline.h"
#include "plait/exec/pipeline/plugin.h"
#include "plait/exec/program.h"
#include "plait/exec/reference/fold_constants.h"
#include "plait/exec/stream.h"
#include "plait/graph/core/array.h"
#include "plait/graph/core/device.h"
#include "plait/graph/core/error.h"
#include "plait/graph/core/type.h"
#include "plait/graph/diff/diff.h"
#include "plait/graph/graph.h"
#include "plait/graph/io/array_files.h"
#include "plait/graph/io/save.h"
#include "plait/graph/io/text.h"
#include "plait/rewrite/autocast.h"
#include "plait/rewrite/autodiff/grad.h"
#include "plait/rewrite/autodiff/jvp.h"
#include "plait/rewrite/autodiff/vjp.h"
#include "plait/rewrite/batching/vmap.h"
#include "plait/rewrite/jacobian.h"
#include "plait/rewrite/passes/decompose_graph.h"
#include "plait/rewrite/passes/extract.h"
#include "plait/rewrite/passes/graph_view.h"
#include "plait/rewrite/passes/pass.h"
#include "plait/rewrite/passes/pattern.h"
#include "plait/rewrite/passes/taps.h"
#include "plait/rewrite/sharding/data_parallel.h"
#include "plait/rewrite/simplify/simplify.h"
#include "plait/rewrite/subgraphs/checkpoint.h"
#include "plait/rewrite/subgraphs/composite.h"
#include "plait/rewrite/subgraphs/custom_derivatives.h"
#include "plait/rewrite/training/clipping.h"
#include "plait/rewrite/training/loss_scale.h"
#include "plait/rewrite/training/optimizers.h"
#include "plait/trace/capture.h"
#include "plait/trace/control_flow.h"
#include "plait/trace/custom_call.h"
#include "plait/trace/ops.h"
#include "plait/trace/scopes.h"
#include "plait/trace/tensor.h"
#include "plait/trace/tree.h"
#include "plait/version.h"
// IWYU pragma: end_exports
