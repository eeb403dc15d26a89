// A graph under construction. Each thread has a stack of open traces, and every op is recorded in
// the innermost one.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <source_location>
#include <string>
#include <utility>
#include <vector>

#include "plait/graph/core/fail.h"
#include "plait/graph/ir.h"
#include "plait/trace/key_uses.h"
#include "plait/trace/scopes.h"
#include "plait/trace/tensor.h"

namespace plait::internal {

using Tensors = std::vector<Tensor>;

struct Proxy {
  uint64_t trace;
  ValueId value;
  TensorType type;
};

// What AutocastScope and NameScope change.
struct BlockSettings {
  std::shared_ptr<const AutocastOptions> autocast;
  // True under an enabled scope, also behind a derivative that the scope has yet to be applied to.
  bool mixed_types_promote = false;
  std::string name_scope;
};

inline bool is_named_size(Scalar number) {
  const auto* integer = std::get_if<int64_t>(&number.value());
  return integer != nullptr && is_named(*integer);
}
// What decides whether a number fits a type.
inline Scalar largest_value_of(Scalar number) {
  return is_named_size(number) ? Dim(std::get<int64_t>(number.value())).bounds().max : number;
}

std::string join_scopes(const std::string& outer, const std::string& inner);

// On whose behalf nodes are being recorded: a user's call, or a node that a rewrite is replacing.
struct Origin {
  std::string name;  // for errors
  Provenance provenance;
  bool pinned = false;
  bool rewriting = false;
};

class Trace {
 public:
  enum class Kind : uint8_t {
    root,        // sees nothing of the traces around it
    nested,      // may use their tensors, and inherits their autocast scope
    derivative,  // as nested, but only an `always_first` scope is inherited
  };

  // Opens the trace. It closes when it is destroyed.
  explicit Trace(Kind kind);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  static bool any_open();
  static Trace& current();
  static Trace* find_open(uint64_t id);
  static const Proxy& proxy_of(const Tensor& tensor);
  static bool is_unassigned(const Tensor& tensor) { return tensor.proxy_ == nullptr; }

  uint64_t id() const { return id_; }
  const GraphData& graph() const { return graph_; }
  BlockSettings& settings() { return settings_; }
  std::optional<Origin>& origin() { return origin_; }

  // The origin's provenance, with the scopes of this trace and of those around it.
  Provenance place() const;

  // Add every input before any outer tensor is used: those become further inputs.
  Tensor add_input(std::string name, TensorType type);
  // The outer tensors that were used, in the order of their inputs, which `finish` settles.
  const Tensors& captured() const { return captured_; }

  // Starts an empty trace as an exact copy of `graph`, and returns a tensor for each value.
  Tensors adopt(const GraphData& graph);

  // The value that `tensor` has here. Fails if it escaped from a trace that has closed.
  ValueId resolve(const Tensor& tensor);

  // Records an op, with the casts that promotion and the autocast scope call for. Needs an origin.
  Tensors record(Op op, const std::vector<Operand>& operands, Attributes attributes,
                 std::optional<DType> traced = std::nullopt);
  // Records exactly this op.
  Tensors append(Op op, const Tensors& operands, Attributes attributes);
  // Gives node `id` attributes with which it has further results, and returns those.
  Tensors add_results(NodeId id, Attributes attributes);
  // Records a literal, or a named size.
  Tensor weak_scalar(Scalar number, DType dtype);
  // Records a cast unless `tensor` has the type already.
  Tensor cast_if_needed(const Tensor& tensor, DType dtype, const char* reason);

  // The graph so far, less the literals and automatic casts that nothing reads. Ends recording.
  GraphData finish(const Tensors& outputs, const std::vector<std::string>& names);

  template <class... Pieces>
  [[noreturn]] void fail_here(const Pieces&... pieces) const {
    fail(error_prefix(), pieces..., inputs_in_call());
  }

 private:
  friend class Call;

  Tensor tensor_for(ValueId value) const;
  void order_closures();
  std::string error_prefix() const;
  std::string inputs_in_call() const;
  bool sees(uint64_t trace) const;

  uint64_t id_;
  Kind kind_;
  Trace* outer_;
  GraphData graph_;
  BlockSettings settings_;
  std::optional<Origin> origin_;
  Tensors captured_;
  std::map<std::pair<uint64_t, ValueId>, ValueId> captured_inputs_;
  KeyUses key_uses_;
  int64_t calls_ = 0;  // of the public API by the user, the present one included
  bool is_in_call_ = false;
  std::vector<std::pair<uint64_t, ValueId>> read_in_call_;  // by trace and value
};

// Marks a call of the public API, so that nodes and errors get its name and the user's line. Within
// another Call or a Rewriting it does nothing: the outermost one is the user's.
class Call {
 public:
  Call(const char* name, std::source_location location);
  // Also checks that `first` may be used here.
  Call(const char* name, const TensorArg& first);
  Call(const char* name, const Operand& first);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  template <class... Pieces>
  [[noreturn]] void fail(const Pieces&... pieces) const {
    trace_->fail_here(pieces...);
  }

  // `axis` counted from the start. `extra` is the number of axes about to be added to `tensor`.
  int64_t axis(int64_t axis, const Tensor& tensor, int64_t extra = 0) const;
  // The type of a further operand, after the check that the first one gets.
  const TensorType& type_of(const Tensor& tensor) const;

 private:
  Call(const char* name, std::source_location location, const Tensor* first);

  Trace* trace_;
  bool outermost_;
};

// While it lives, recorded nodes stand in for `node`: they get its line, scope and pin, and mixed
// operand types promote. `forward` is a node of the current trace.
class Rewriting {
 public:
  explicit Rewriting(const Node& node, const std::string& made_by = "", NodeId forward = kNoNode);
  Rewriting(const Rewriting&) = delete;
  Rewriting& operator=(const Rewriting&) = delete;
  ~Rewriting();

 private:
  Trace* trace_;
  std::optional<Origin> saved_;
};

// Records an op with one result in the current trace.
inline Tensor record(Op op, const std::vector<Operand>& operands, Attributes attributes = {}) {
  return Trace::current().record(op, operands, std::move(attributes))[0];
}

}  // namespace plait::internal
