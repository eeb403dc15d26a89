// Branches and loops. Their graphs become functions, which the regions call.
#include "absl/strings/str_cat.h"
#include "plait/interop/stablehlo/rules.h"
#include "plait/trace/subgraph.h"

namespace plait::internal::stablehlo {
namespace {

Callee define(Builder& b, const Node& node, const char* graph) {
  return define_function(b.module(), node.attributes.graph(graph).data(),
                         absl::StrCat(info(node.op).name, "_", graph));
}

Value pop(Values& values) {
  Value last = values.back();
  values.pop_back();
  return last;
}

// Returns the outputs. `in_range` gathers the callee's checks, and may be null if it has none.
Values call(Builder& b, const Callee& callee, const Values& operands, Value* in_range) {
  Values results = b.typed(absl::StrCat("func.call @", callee.name, "(", name_list(operands), ")"),
                           operands, callee.results);
  if (callee.checks) *in_range = b.apply("and", {*in_range, pop(results)});
  return results;
}

Values cond(Builder& b, const Node& node, const Values& operands, Types types) {
  const Callee if_true = define(b, node, "if_true");
  const Callee if_false = define(b, node, "if_false");
  const bool checks = if_true.checks || if_false.checks;
  if (checks) types.push_back({boolean});
  const auto branch = [&](const Callee& callee) {
    return b.region({}, [&](const Values&) {
      Value in_range = checks ? b.full({boolean}, true) : Value{};
      Values results = call(b, callee, {operands.begin() + 1, operands.end()}, &in_range);
      if (checks) results.push_back(in_range);
      return results;
    });
  };
  Values results = b.generic("if", {operands[0]}, "", {branch(if_true), branch(if_false)}, types);
  if (checks) b.require(pop(results));
  return results;
}

using Step = std::function<Values(const Values& state, Value* in_range)>;

// With `checks`, the loop also carries whether its indices were in range, and stops if not.
Values loop(Builder& b, Values state, bool checks, const Step& condition, const Step& body) {
  if (checks) state.push_back(b.full({boolean}, true));
  const Types types = types_of(state);
  const std::string goes_on = b.region(types, [&](Values current) {
    Value in_range = checks ? pop(current) : Value{};
    const Value verdict = condition(current, &in_range)[0];
    return Values{checks ? b.apply("and", {verdict, in_range}) : verdict};
  });
  const std::string step = b.region(types, [&](Values current) {
    Value in_range = checks ? pop(current) : Value{};
    Values next = body(current, &in_range);
    if (checks) next.push_back(in_range);
    return next;
  });
  state = b.generic("while", state, "", {goes_on, step}, types);
  if (checks) b.require(pop(state));
  return state;
}

Values while_loop(Builder& b, const Node& node, const Values& operands) {
  const Callee condition = define(b, node, "condition");
  const Callee body = define(b, node, "body");
  const int64_t carries = node.attributes.integer("carries");
  Values state = loop(
      b, operands, condition.checks || body.checks,
      [&](const Values& now, Value* in_range) { return call(b, condition, now, in_range); },
      [&](const Values& now, Value* in_range) {
        return chained(call(b, body, now, in_range), Values(now.begin() + carries, now.end()));
      });
  if (condition.checks) {
    // A condition's region cannot say why it ended the loop.
    Value in_range = b.full({boolean}, true);
    call(b, condition, state, &in_range);
    b.require(in_range);
  }
  state.resize(carries);
  return state;
}

// The start indices of element `position` on axis 0.
Values start_of(Builder& b, const Value& sequence, const Value& position) {
  const int64_t others = sequence.type.rank() - 1;
  return others == 0 ? Values{position}
                     : chained(Values{position}, Values(others, b.like(position, 0)));
}

Value element_of(Builder& b, const Value& sequence, const Value& position) {
  const Values operands = chained(Values{sequence}, start_of(b, sequence, position));
  const Shape sizes = with_ones_at(sequence.shape(), {0});
  const Values element = b.typed(
      absl::StrCat("stablehlo.dynamic_slice ", name_list(operands), ", sizes = ", list(sizes)),
      operands, {{sequence.dtype(), sizes}});
  return b.reshape(element[0], without(sizes, {0}));
}

Value with_element(Builder& b, const Value& sequence, const Value& position, const Value& element) {
  const Value row = b.reshape(element, inserted(element.shape(), 0, 1));
  const Values operands = chained(Values{sequence, row}, start_of(b, sequence, position));
  return b.typed("stablehlo.dynamic_update_slice " + name_list(operands), operands,
                 {sequence.type})[0];
}

// The state is the operands, the stacked results and the number of steps taken.
Values scan(Builder& b, const Node& node, const Values& operands, const Types& types) {
  const int64_t carries = node.attributes.integer("carries");
  const int64_t length = node.attributes.integer("length");
  const int64_t count = std::ssize(operands);
  Values state = operands;
  for (size_t i = carries; i < types.size(); ++i) state.push_back(b.full(types[i], 0));

  if (length > 0) {
    const Callee body = define(b, node, "body");
    const auto step = [&](Values now, Value* in_range) {
      const Value taken = pop(now);
      const Value position = node.attributes.flag("reverse")
                                 ? b.apply("subtract", {b.like(taken, length - 1), taken})
                                 : taken;
      Values inputs(now.begin(), now.begin() + count);
      for (int64_t i = carries + node.attributes.integer("shared"); i < count; ++i) {
        inputs[i] = element_of(b, inputs[i], position);
      }
      const Values outputs = call(b, body, inputs, in_range);
      std::copy_n(outputs.begin(), carries, now.begin());
      for (size_t i = carries; i < outputs.size(); ++i) {
        Value& stacked = now[count + i - carries];
        stacked = with_element(b, stacked, position, outputs[i]);
      }
      now.push_back(b.apply("add", {taken, b.like(taken, 1)}));
      return now;
    };
    state.push_back(b.full({i64}, 0));
    state = loop(
        b, state, body.checks,
        [&](const Values& now, Value*) { return Values{b.compare("LT", now.back(), length)}; },
        step);
    state.pop_back();
  }
  state.erase(state.begin() + carries, state.begin() + count);
  return state;
}

}  // namespace

Values control(Builder& b, const Node& node, const Values& operands, const Types& results) {
  switch (node.op) {
    case Op::cond:
      return cond(b, node, operands, results);
    case Op::scan:
      return scan(b, node, operands, results);
    case Op::while_loop:
      return while_loop(b, node, operands);
    default:
      return b.generic("optimization_barrier", operands, "", {}, results);
  }
}

}  // namespace plait::internal::stablehlo
