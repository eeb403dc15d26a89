// Everything a user of Plait needs. What is in plait::internal may change at any time.
#pragma once

// IWYU pragma: begin_exports
#include "plait/exec/jit.h"
#include "plait/exec/options.h"
#include "plait/exec/program.h"
#include "plait/exec/reference/fold_constants.h"
#include "plait/graph/array.h"
#include "plait/graph/device.h"
#include "plait/graph/error.h"
#include "plait/graph/graph.h"
#include "plait/graph/io/save.h"
#include "plait/graph/io/text.h"
#include "plait/graph/type.h"
#include "plait/rewrite/autocast.h"
#include "plait/rewrite/grad.h"
#include "plait/rewrite/simplify.h"
#include "plait/rewrite/vjp.h"
#include "plait/rewrite/vmap.h"
#include "plait/trace/capture.h"
#include "plait/trace/ops.h"
#include "plait/trace/scopes.h"
#include "plait/trace/tensor.h"
#include "plait/trace/tree.h"
// IWYU pragma: end_exports
