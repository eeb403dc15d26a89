// The passes that a pipeline's text can name.
#pragma once

#include <vector>

#include "plait/exec/pipeline/pass_options.h"
#include "plait/rewrite/passes/pass.h"
#include "plait/trace/scopes.h"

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

// For a policy file, which is that pass alone.
std::vector<OptionHelp> autocast_option_help();
AutocastOptions autocast_options(const PassOptions& given);

}  // namespace plait::internal
