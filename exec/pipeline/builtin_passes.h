// The passes that a pipeline's text can name.
#pragma once

#include <vector>

#include "plait/exec/pipeline/pass_options.h"
#include "plait/rewrite/passes/pass.h"

namespace plait::internal {

struct OptionHelp {
  const char* name;
  const char* example;  // a value
  const char* meaning;
};

struct BuiltinPass {
  const char* name;
  const char* summary;
  std::vector<OptionHelp> options;
  Pass::Function (*configure)(const PassOptions&);
};

std::vector<BuiltinPass> builtin_passes();

}  // namespace plait::internal
