// Recording the ops that hold graphs, for the user's calls and for rewrites alike.
//
// Each function given here is called once, in a trace of its own that has the current origin and
// scopes. The outer tensors that it uses become further operands. Where there is no result, no node
// is recorded.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "plait/graph/ir.h"
#include "plait/trace/lists.h"
#include "plait/trace/trace.h"

namespace plait::internal {

using Body = std::function<Tensors(const Tensors&)>;
using Branch = std::function<Tensors()>;

// Float results of different types promote.
Tensors record_cond(const Tensor& predicate, const Branch& if_true, const Branch& if_false);

// `step` goes from the carries and the elements to the next carries, which are cast to the initial
// ones' float types, and the further results.
Tensors record_scan(const Body& step, const Tensors& initial, const Tensors& sequences,
                    int64_t length, bool reverse);
Tensors record_while_loop(const Body& condition, const Body& step, const Tensors& initial);

// For a checkpoint or a composite. `attributes` may hold another body, which is replaced.
Tensors record_call(Op op, const Body& body, const Tensors& arguments, Attributes attributes = {});
// `rule` takes the arguments, the results, and the cotangents or tangents. What it gives is cast to
// the primals' float types. There must be an argument.
Tensors record_custom(Op op, const Body& body, const Body& rule, const Tensors& arguments);

// Records `node` on `operands`, whose float types may be new, under the current scopes.
Tensors record_subgraphs_again(const Node& node, const Types& traced, const Tensors& operands);

// The operands of a user's op, cast as its class says if an autocast scope is open.
Tensors cast_by_class(Tensors operands, const Types& traced, CastClass cast_class);

// While it lives, the current trace has no origin, so that the user's ops get their own lines.
class UsersTurn {
 public:
  UsersTurn();
  UsersTurn(const UsersTurn&) = delete;
  UsersTurn& operator=(const UsersTurn&) = delete;
  ~UsersTurn();

 private:
  Trace* trace_;
  std::optional<Origin> saved_;
};

template <class Fn, class... Args>
auto call_users(const Fn& fn, const Args&... args) {
  const UsersTurn turn;
  return fn(args...);
}

// Something for each operand of a scan or a while_loop, by role.
template <class T>
struct LoopOperands {
  std::vector<T> carries;
  std::vector<T> shared;
  std::vector<T> sequences;
};

template <class T>
LoopOperands<T> loop_operands(const Attributes& attributes, const std::vector<T>& by_operand) {
  Cursor<T> list(by_operand);
  LoopOperands<T> parts;
  parts.carries = list.next(attributes.integer("carries"));
  const bool is_scan = attributes.find("shared") != nullptr;
  parts.shared = is_scan ? list.next(attributes.integer("shared")) : list.rest();
  parts.sequences = list.rest();
  return parts;
}

bool holds_subgraphs(Op op);
// The attributes whose graphs give the node's results: a body, or two branches. Their inputs are
// the node's last operands.
std::vector<const char*> body_names(Op op);
inline const GraphData& subgraph_of(const Attributes& attributes, const char* name = "body") {
  return attributes.graph(name).data();
}

Types types_of(const Tensors& tensors);
// "prefix0", "prefix1" and so on.
std::vector<std::string> numbered_names(const char* prefix, size_t count);

}  // namespace plait::internal
