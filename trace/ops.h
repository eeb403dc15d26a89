// All ops.
#pragma once

#include "plait/trace/ops/activation.h"
#include "plait/trace/ops/convolution.h"
#include "plait/trace/ops/create.h"
#include "plait/trace/ops/einsum.h"
#include "plait/trace/ops/elementwise.h"
#include "plait/trace/ops/index.h"
#include "plait/trace/ops/loss.h"
#include "plait/trace/ops/matmul.h"
#include "plait/trace/ops/nn.h"
#include "plait/trace/ops/random.h"
#include "plait/trace/ops/reduce.h"
#include "plait/trace/ops/selection.h"
#include "plait/trace/ops/shape.h"
