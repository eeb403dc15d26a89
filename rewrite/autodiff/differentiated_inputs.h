// Which inputs a derivative is taken by, and what the new inputs and outputs are called.
#pragma once

#include <cstddef>
#include <set>
#include <string>
#include <vector>

#include "plait/graph/ir.h"
#include "plait/rewrite/autodiff/grad.h"
#include "plait/trace/function_form.h"

namespace plait::internal {

// Both return positions among the graph's inputs, and fail on an input that is no float.
std::vector<size_t> chosen_inputs(const char* transform, const GraphData& graph,
                                  const GradOptions& options);
std::vector<size_t> chosen_inputs(const TransformCall& call, const FlatArguments& arguments,
                                  const std::vector<size_t>& chosen_arguments);

// A graph that is differentiated twice may hold a name such as "grad.x" already.
class UniqueNames {
 public:
  explicit UniqueNames(const std::vector<std::string>& taken = {})
      : taken_(taken.begin(), taken.end()) {}

  // `wanted`, or failing that `wanted` with "_2", "_3" and so on.
  std::string claim(const std::string& wanted);

 private:
  std::set<std::string> taken_;
};

}  // namespace plait::internal
