#include "plait/trace/trace.h"

#include <algorithm>
#include <atomic>
#include <tuple>

#include "absl/strings/str_join.h"
#include "plait/trace/casting.h"

namespace plait {
namespace internal {
namespace {

thread_local Trace* innermost_trace = nullptr;
std::atomic<uint64_t> next_trace_id = 1;

constexpr const char* kEmptyTensor = "a Tensor is used before anything was assigned to it.";

std::string escaped_message(const TensorType& type) {
  return absl::StrCat("the ", to_string(type), " tensor escaped its trace: it belongs to another ",
                      "thread, or to a capture or transform that has ended.\nReturn it from the ",
                      "traced function instead of storing it outside.");
}

Provenance provenance_at(std::source_location location) {
  return {.file = location.file_name(), .line = static_cast<int32_t>(location.line())};
}

bool is_in_users_code() { return innermost_trace != nullptr && !innermost_trace->origin(); }

bool is_automatic(const Node& node) {
  if (node.op != Op::cast) return is_weak(node.op);
  const std::string& reason = node.attributes.text("reason");
  return reason == kPromotionCast || reason == kAutocastCast;
}

}  // namespace

std::string join_scopes(const std::string& outer, const std::string& inner) {
  return outer.empty() || inner.empty() ? outer + inner : outer + "/" + inner;
}

Trace::Trace(Kind kind) : id_(next_trace_id++), kind_(kind), outer_(innermost_trace) {
  if (outer_ != nullptr && kind != Kind::root) {
    const BlockSettings& outer = outer_->settings_;
    settings_.mixed_types_promote = outer.mixed_types_promote;
    if (outer.autocast && (kind == Kind::nested || outer.autocast->always_first)) {
      settings_.autocast = outer.autocast;
    }
  }
  innermost_trace = this;
}

Trace::~Trace() { innermost_trace = outer_; }

bool Trace::any_open() { return innermost_trace != nullptr; }

Trace& Trace::current() {
  if (innermost_trace == nullptr) fail("no function is being traced.");
  return *innermost_trace;
}

Trace* Trace::find_open(uint64_t id) {
  Trace* trace = innermost_trace;
  while (trace != nullptr && trace->id_ != id) trace = trace->outer_;
  return trace;
}

const Proxy& Trace::proxy_of(const Tensor& tensor) {
  if (tensor.proxy_ == nullptr) {
    fail(innermost_trace == nullptr ? "" : innermost_trace->error_prefix(), kEmptyTensor);
  }
  // A call looks at its operands first.
  constexpr size_t kMaxNoted = 32;
  if (innermost_trace != nullptr && innermost_trace->is_in_call_ &&
      innermost_trace->read_in_call_.size() < kMaxNoted) {
    innermost_trace->read_in_call_.emplace_back(tensor.proxy_->trace, tensor.proxy_->value);
  }
  return *tensor.proxy_;
}

Tensor Trace::tensor_for(ValueId value) const {
  return Tensor(std::make_shared<const Proxy>(Proxy{id_, value, graph_.types[value]}));
}

std::string Trace::error_prefix() const {
  return origin_ ? absl::StrCat(location_prefix(place()), origin_->name, ": ") : "";
}

Provenance Trace::place() const {
  Provenance place = origin_.value().provenance;
  place.scope = join_scopes(settings_.name_scope, place.scope);
  // A subgraph starts with the scope around it. A transform's result gets that on replay.
  for (const Trace* open = this; open->kind_ != Kind::root && open->outer_ != nullptr;) {
    const std::string& own = open->settings_.name_scope;
    open = open->outer_;
    const std::string& outer = open->settings_.name_scope;
    if (!is_within_scope(own, outer)) place.scope = join_scopes(outer, place.scope);
  }
  return place;
}

// A helper's line is the same for every layer, but the name of a parameter is not.
std::string Trace::inputs_in_call() const {
  constexpr size_t kMaxListed = 4;
  std::vector<std::string> inputs;
  std::map<uint64_t, std::vector<NodeId>> producers;
  for (const auto& [id, value] : read_in_call_) {
    const Trace* trace = find_open(id);
    if (trace == nullptr) continue;
    const GraphData& graph = trace->graph_;
    if (!producers.contains(id)) producers[id] = find_producers(graph);
    const std::string* name = find_input_behind(graph, producers[id], value);
    if (name == nullptr || name->find('.') == std::string::npos) continue;
    if (std::ranges::count(inputs, *name) == 0) inputs.push_back(*name);
    if (inputs.size() == kMaxListed) break;
  }
  return inputs.empty() ? "" : "\nThe call reads " + absl::StrJoin(inputs, ", ") + ".";
}

bool Trace::sees(uint64_t trace) const {
  for (const Trace* open = this; open != nullptr; open = open->outer_) {
    if (open->id_ == trace) return true;
    if (open->kind_ == Kind::root) break;
  }
  return false;
}

Tensor Trace::add_input(std::string name, TensorType type) {
  return tensor_for(graph_.add_input(std::move(name), std::move(type)));
}

Tensors Trace::adopt(const GraphData& graph) {
  graph_ = graph;
  Tensors tensors;
  tensors.reserve(graph.types.size());
  for (ValueId value = 0; value < std::ssize(graph.types); ++value) {
    tensors.push_back(tensor_for(value));
  }
  return tensors;
}

ValueId Trace::resolve(const Tensor& tensor) {
  const Proxy& proxy = proxy_of(tensor);
  if (!sees(proxy.trace)) fail_here(escaped_message(proxy.type));
  if (proxy.trace == id_) return proxy.value;
  const auto [entry, is_new] = captured_inputs_.try_emplace({proxy.trace, proxy.value});
  if (is_new) {
    entry->second = graph_.add_input(absl::StrCat("closure", captured_.size()), proxy.type);
    captured_.push_back(tensor);
  }
  return entry->second;
}

Tensors Trace::append(Op op, const Tensors& operands, Attributes attributes) {
  if (!origin_) fail_internal(info(op).name, " is recorded outside a Call or a Rewriting.");
  Node node{.op = op, .attributes = std::move(attributes), .provenance = origin_->provenance};
  node.provenance.scope = join_scopes(settings_.name_scope, node.provenance.scope);
  node.pinned = !operands.empty() && (origin_->pinned || settings_.autocast != nullptr);
  for (const Tensor& operand : operands) node.operands.push_back(resolve(operand));
  try {
    graph_.add_node(std::move(node));
  } catch (const Error& error) {
    fail_here(error.what());
  }
  if (is_in_call_) {
    if (const auto fault = key_uses_.add(graph_, calls_)) fail_here(*fault);
  }
  Tensors results;
  for (const ValueId result : graph_.nodes.back().results) results.push_back(tensor_for(result));
  return results;
}

Tensors Trace::add_results(NodeId id, Attributes attributes) {
  Node& node = graph_.nodes.at(id);
  const Types types = infer_types(node.op, graph_.types_of(node.operands), attributes);
  node.attributes = std::move(attributes);
  Tensors added;
  for (size_t i = node.results.size(); i < types.size(); ++i) {
    node.results.push_back(static_cast<ValueId>(graph_.types.size()));
    graph_.types.push_back(types[i]);
    added.push_back(tensor_for(node.results.back()));
  }
  return added;
}

Tensor Trace::weak_scalar(Scalar number, DType dtype) {
  const bool is_size = is_named_size(number);
  return append(is_size ? Op::size : Op::literal, {},
                {{"dtype", dtype}, {is_size ? "size" : "value", to_attribute(number)}})[0];
}

Tensor Trace::cast_if_needed(const Tensor& tensor, DType dtype, const char* reason) {
  if (tensor.dtype() == dtype) return tensor;
  return append(Op::cast, {tensor}, {{"dtype", dtype}, {"reason", std::string(reason)}})[0];
}

Tensors Trace::record(Op op, const std::vector<Operand>& operands, Attributes attributes,
                      std::optional<DType> traced) {
  const OpInfo& op_info = info(op);
  DataOperands data;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!operands[i].number()) {
      resolve(operands[i].tensor());
      if (op_info.is_data(i)) data.tensors.push_back(operands[i].tensor().dtype());
    } else if (op_info.is_data(i)) {
      data.numbers.push_back(largest_value_of(*operands[i].number()));
    } else {
      fail_internal("operand ", i, " of ", op_info.name, " cannot be a number.");
    }
  }

  const DType promoted = promoted_type(op_info, data, attributes);
  const bool under_scope = settings_.autocast && !origin_.value().pinned && op != Op::cast;
  DType dtype = promoted;
  if (under_scope) {
    const AutocastOptions& scope = *settings_.autocast;
    dtype = autocast_type(op_info, data, attributes, scope,
                          scope.policy.overrides.empty() ? Provenance() : place(), traced);
  }
  // Otherwise the operands stay as they are, and the type rule rejects a mix.
  const bool may_cast =
      op_info.promotes() || ((settings_.mixed_types_promote || origin_.value().rewriting) &&
                             std::ranges::all_of(data.tensors, is_float));

  Tensors tensors;
  tensors.reserve(operands.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    if (const std::optional<Scalar>& number = operands[i].number()) {
      tensors.push_back(weak_scalar(*number, dtype));
    } else if (op_info.is_data(i) && may_cast) {
      const char* reason = dtype == promoted ? kPromotionCast : kAutocastCast;
      tensors.push_back(cast_if_needed(operands[i].tensor(), dtype, reason));
    } else {
      tensors.push_back(operands[i].tensor());
    }
  }
  return append(op, tensors, std::move(attributes));
}

// They came in the order of their first uses, which the compiler may have chosen.
void Trace::order_closures() {
  if (captured_.size() < 2) return;
  std::map<ValueId, size_t> ranks;
  for (const NodeId id : canonical_order(graph_)) {
    for (const ValueId operand : graph_.nodes[id].operands) ranks.emplace(operand, ranks.size());
  }
  for (const NamedValue& output : graph_.outputs) ranks.emplace(output.value, ranks.size());
  const size_t first = graph_.inputs.size() - captured_.size();
  std::map<size_t, std::pair<ValueId, Tensor>> ordered;
  for (size_t i = 0; i < captured_.size(); ++i) {
    const ValueId value = graph_.inputs[first + i].value;
    ordered[ranks.emplace(value, ranks.size()).first->second] = {value, captured_[i]};
  }
  size_t next = 0;
  for (const auto& [rank, closure] : ordered) {
    std::tie(graph_.inputs[first + next].value, captured_[next]) = closure;
    ++next;
  }
}

GraphData Trace::finish(const Tensors& outputs, const std::vector<std::string>& names) {
  graph_.outputs.clear();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const ValueId value = resolve(outputs[i]);
    graph_.outputs.push_back({names.at(i), value});
  }
  order_closures();
  std::vector<bool> read(graph_.types.size());
  std::vector<bool> keep(graph_.nodes.size());
  for (const NamedValue& output : graph_.outputs) read[output.value] = true;
  for (size_t id = keep.size(); id-- > 0;) {
    const Node& node = graph_.nodes[id];
    keep[id] = !is_automatic(node) || read[node.results[0]];
    if (!keep[id]) continue;
    for (const ValueId operand : node.operands) read[operand] = true;
  }
  return compacted(std::move(graph_), keep);
}

Call::Call(const char* name, std::source_location location) : Call(name, location, nullptr) {}

// The delegated constructor has finished when these check, so a failure runs the destructor.
Call::Call(const char* name, const TensorArg& first) : Call(name, first.location(), &first) {
  trace_->resolve(first);
}

Call::Call(const char* name, const Operand& first)
    : Call(name, first.location(), first.number() ? nullptr : &first.tensor()) {
  if (!first.number()) trace_->resolve(first.tensor());
}

Call::Call(const char* name, std::source_location location, const Tensor* first)
    : trace_(innermost_trace), outermost_(trace_ != nullptr && !trace_->origin()) {
  if (trace_ == nullptr) {
    internal::fail(location_prefix(provenance_at(location)), name, ": ",
                   first != nullptr
                       ? escaped_message(first->type())
                       : "no function is being traced. Use it inside a function that is given to "
                         "capture or jit.");
  }
  if (!outermost_) return;
  trace_->origin() = Origin{.name = name, .provenance = provenance_at(location)};
  ++trace_->calls_;
  trace_->is_in_call_ = true;
}

Call::~Call() {
  if (!outermost_) return;
  trace_->origin().reset();
  trace_->is_in_call_ = false;
  trace_->read_in_call_.clear();
}

int64_t Call::axis(int64_t axis, const Tensor& tensor, int64_t extra) const {
  const int64_t rank = tensor.rank() + extra;
  if (axis < -rank || axis >= rank) {
    fail("axis ", axis, " is out of range for ", to_string(tensor.type()),
         rank == 0 ? ", which has no axes." : absl::StrCat(". Use ", -rank, " to ", rank - 1, "."));
  }
  return axis < 0 ? axis + rank : axis;
}

const TensorType& Call::type_of(const Tensor& tensor) const {
  trace_->resolve(tensor);
  return tensor.type();
}

Rewriting::Rewriting(const Node& node, const std::string& made_by, NodeId forward)
    : trace_(&Trace::current()), saved_(std::move(trace_->origin())) {
  Origin origin{.name = info(node.op).name,
                .provenance = node.provenance,
                .pinned = node.pinned || (saved_ && saved_->pinned),
                .rewriting = true};
  if (!made_by.empty()) origin.provenance.made_by = made_by;
  origin.provenance.forward = forward;
  trace_->origin() = std::move(origin);
}

Rewriting::~Rewriting() { trace_->origin() = std::move(saved_); }

}  // namespace internal

const TensorType& Tensor::type() const { return internal::Trace::proxy_of(*this).type; }

// The library's own code, which runs within a Call or a Rewriting, knows what a code is.
const Shape& Tensor::shape(std::source_location location) const {
  const Shape& sizes = type().shape;
  if (internal::any_named(sizes) && internal::is_in_users_code()) {
    internal::Call("shape", location)
        .fail(to_string(type()), " has a named size, which has no value yet. Use dims().");
  }
  return sizes;
}

int64_t Tensor::size(int64_t axis, std::source_location location) const {
  const Dim size = dim(axis, location);
  if (internal::is_named(size) && internal::is_in_users_code()) {
    internal::Call("size", location)
        .fail("axis ", axis, " of ", to_string(type()), " has no value yet. Use dim(", axis, ").");
  }
  return size;
}

Dim Tensor::dim(int64_t axis, std::source_location location) const {
  const internal::Call call("size", TensorArg(*this, location));
  return {type().shape[call.axis(axis, *this)], location};
}

}  // namespace plait
