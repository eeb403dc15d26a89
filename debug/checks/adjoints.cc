#include "plait/debug/checks/adjoints.h"

#include <cmath>

#include "plait/debug/checks/widen.h"
#include "plait/rewrite/autodiff/reverse_mode.h"
#include "plait/trace/ops.h"

namespace plait::internal {

Graph adjoint_graph(Trace& trace, const Tensor& objective, const Tensors& watched,
                    const std::vector<size_t>& wrt,
                    const std::function<Tensors(const Tensors&, const SparseTensors&)>& measure) {
  const GraphData forward =
      trace.finish(chained(watched, Tensors{objective}), numbered_names("v", watched.size() + 1));
  ReverseMode reverse(forward, wrt);
  reverse.seed_with_one(watched.size());
  reverse.sweep();
  Tensors values;
  SparseTensors adjoints;
  for (size_t i = 0; i < watched.size(); ++i) {
    values.push_back(reverse.output(i));
    adjoints.push_back(reverse.cotangent_of_output(i));
  }
  const Rewriting without_a_line(Node{});
  const Tensors outputs = measure(values, adjoints);
  return Graph(
      without_dead_nodes(reverse.joint_graph(outputs, numbered_names("out", outputs.size()))));
}

RandomDirections::RandomDirections(Trace& trace, size_t count)
    : keys_(random_split(trace.add_input("key", {u32, {2}}), static_cast<int64_t>(count) + 1)) {}

Tensor RandomDirections::next_like(const Tensor& tensor) {
  const Tensor uniform = random_uniform(select(keys_, 0, used_++), tensor.shape());
  return kept_cast((uniform - 0.5) * std::sqrt(12.0), tensor.dtype());
}

Tensors add_numbered_inputs(Trace& trace, const std::vector<NamedType>& types) {
  Tensors inputs;
  for (const NamedType& input : types) {
    inputs.push_back(trace.add_input(absl::StrCat("in", inputs.size()), input.type));
  }
  return inputs;
}

Tensor finite_part(const Tensor& tensor) { return where(is_finite(tensor), tensor, 0); }

}  // namespace plait::internal
