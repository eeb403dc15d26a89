// If, Scan and Loop.
#include "plait/interop/onnx/ops/steps.h"
#include "plait/trace/subgraph.h"

namespace plait::internal::onnx {
namespace {

// A loop that could also be a while_loop is unrolled up to here, which gives it a reverse mode.
constexpr int64_t kMaxOptionalSteps = 256;

// What `form` records, or nothing if the node does not fit that form. It may leave dead nodes.
template <class Form>
std::optional<Results> attempt(const Form& form) {
  try {
    return form();
  } catch (const Error& error) {
    const bool is_misfit = error.code() == absl::StatusCode::kFailedPrecondition ||
                           error.code() == absl::StatusCode::kUnimplemented;
    if (!is_misfit) throw;
    return std::nullopt;
  }
}

Tensor as_truth(const Value& value) {
  const Tensor x = as_scalar(value.as_tensor());
  if (x.dtype() != boolean) fail("a condition is ", to_string(x.type()), ", but must be a bool.");
  return x;
}

bool known_truth(const Operation& op, const Value& value) {
  const Array array = op.known_values().require(as_truth(value), "the condition");
  return value_or_throw(array.to_vector<int64_t>())[0] != 0;
}

void check_same_types(const Types& a, const Types& b, const char* what) {
  if (a.size() != b.size()) fail(what, " differ in number.");
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] == b[i]) continue;
    refuse(what, " are ", to_string(a[i]), " and ", to_string(b[i]), ", but need one type.");
  }
}

Results convert_if(Operation& op) {
  const file::Graph& if_true = op.graph("then_branch");
  const file::Graph& if_false = op.graph("else_branch");
  const Tensor predicate = as_truth(op.value(0));
  bool do_shapes_differ = false;
  const auto both = [&]() -> Results {
    std::optional<Types> first;
    const auto branch = [&](const file::Graph& graph) {
      Tensors results = as_tensors(op.run(graph, {}));
      do_shapes_differ = first && *first != types_of(results);
      if (first) check_same_types(*first, types_of(results), "the branches' results");
      first = types_of(results);
      return results;
    };
    return record_cond(
        predicate, [&] { return branch(if_true); }, [&] { return branch(if_false); });
  };
  if (!op.known_values().is_known_for_each_size(predicate)) {
    if (std::optional<Results> results = attempt(both)) return *std::move(results);
    // The error is the branches' own, unless it is their shapes that need a fixed condition.
    if (!do_shapes_differ) return both();
  } else if (op.known_values().is_sized(predicate)) {
    // A branch may make sense only at the sizes that lead to it.
    if (absl::StatusOr<Results> results = guarded(both); results.ok()) return *std::move(results);
  }
  return op.run(known_truth(op, predicate) ? if_true : if_false, {});
}

// Checks that the first of `results` can be the next carries.
Tensors with_carries(const Tensors& carries, const Values& results) {
  Tensors tensors = as_tensors(results);
  if (tensors.size() < carries.size()) fail("its body has too few outputs.");
  check_same_types(types_of(carries), types_of(Cursor(tensors).next(carries.size())),
                   "a loop's values before and after a step");
  return tensors;
}

Ints scan_setting(Operation& op, const char* name, size_t count) {
  const auto size = static_cast<int64_t>(count);
  return checked_list(op.ints(name, Ints(count, 0)), name, size, -kMaxRank);
}

Results convert_scan(Operation& op) {
  const file::Graph& body = op.graph("body");
  const int64_t count = checked_number(op.integer("num_scan_inputs"), "num_scan_inputs", 1);
  if (static_cast<size_t>(count) > op.input_count()) fail("it has too few inputs.");
  Cursor<Tensor> inputs(as_tensors(op.values_from(0)));
  const Tensors initial = inputs.next(op.input_count() - count);
  Tensors sequences = inputs.rest();
  const Ints axes = scan_setting(op, "scan_input_axes", count);
  const Ints backwards = scan_setting(op, "scan_input_directions", count);
  for (int64_t i = 0; i < count; ++i) {
    sequences[i] = move_axis(sequences[i], axes[i], 0);
    if (backwards[i] != 0) sequences[i] = flip(sequences[i], 0);
  }

  const Body step = [&](const Tensors& arguments) {
    return with_carries(initial, op.run(body, {arguments.begin(), arguments.end()}));
  };
  Tensors results = record_scan(step, initial, sequences, sequences[0].size(0), false);
  const size_t stacked = results.size() - initial.size();
  const Ints result_axes = scan_setting(op, "scan_output_axes", stacked);
  const Ints prepends = scan_setting(op, "scan_output_directions", stacked);
  for (size_t i = 0; i < stacked; ++i) {
    Tensor& result = results[initial.size() + i];
    result = move_axis(prepends[i] != 0 ? flip(result, 0) : result, 0, result_axes[i]);
  }
  return results;
}

// The three forms that a Loop can take.
class Loop {
 public:
  explicit Loop(Operation& op)
      : op_(op),
        body_(op.graph("body")),
        starts_(op.has_input(1) ? as_truth(op.value(1)) : ones({}, boolean)),
        initial_(op.values_from(2)) {}

  // For a known number of steps that keep their shapes.
  Results as_scan() const {
    if (!op_.has_input(0)) refuse("it has no trip count.");
    const Dim count = op_.known_size(0);
    const int64_t length = known_truth(op_, starts_) ? max(count, 0).code() : 0;
    const Tensors carries = chained(Tensors{zeros({}, i64)}, as_tensors(initial_));
    const Body step = [&](const Tensors& arguments) {
      Values results = run(arguments[0], {arguments.begin() + 1, arguments.end()});
      if (length != 0 && !known_truth(op_, results[0])) refuse("it ends early.");
      results[0] = arguments[0] + 1;
      return with_carries(carries, results);
    };
    const Tensors results = record_scan(step, carries, {}, length, false);
    return Tensors(results.begin() + 1, results.end());
  }

  // For steps whose shapes or conditions follow from their numbers.
  Results unrolled(int64_t most_steps) const {
    const int64_t count = op_.has_input(0) ? op_.known_int(0) : kEndless;
    Values carries = initial_;
    std::vector<Tensors> outputs;
    Value goes_on = starts_;
    for (int64_t i = 0; i < count && known_truth(op_, goes_on); ++i) {
      if (i == most_steps) refuse("it has too many steps.");
      Cursor<Value> results(run(full({}, i, i64), carries));
      goes_on = results.next(1)[0];
      carries = results.next(carries.size());
      const Tensors further = as_tensors(results.rest());
      outputs.resize(further.size());
      for (size_t k = 0; k < further.size(); ++k) outputs[k].push_back(further[k]);
    }
    for (const Tensors& steps : outputs) carries.emplace_back(stack(steps));
    return carries;
  }

  bool can_be_while_loop() const { return op_.output_count() <= initial_.size(); }

  Results as_while_loop() const {
    const Tensor count = op_.has_input(0) ? as_scalar(op_.input(0)) : full({}, kEndless, i64);
    const Tensors carries = chained(Tensors{zeros({}, i64), starts_}, as_tensors(initial_));
    const Body condition = [&](const Tensors& arguments) {
      return Tensors{logical_and(arguments[0] < count, arguments[1])};
    };
    const Body step = [&](const Tensors& arguments) {
      Values results = run(arguments[0], {arguments.begin() + 2, arguments.end()});
      results.insert(results.begin(), arguments[0] + 1);
      results.resize(carries.size());
      return with_carries(carries, results);
    };
    const Tensors results = record_while_loop(condition, step, carries);
    return Tensors(results.begin() + 2, results.end());
  }

  static constexpr int64_t kEndless = std::numeric_limits<int64_t>::max();

 private:
  // Gives whether to go on, the next carries, and the further outputs.
  Values run(const Tensor& number, const Values& carries) const {
    const Tensor yes = ones({}, boolean);
    Values results = op_.run(body_, chained(Values{number, yes}, carries));
    if (results.size() < 1 + carries.size()) fail("its body has too few outputs.");
    // Without a condition at the start, that of the body does not count.
    results[0] = op_.has_input(1) ? as_truth(results[0]) : yes;
    return results;
  }

  Operation& op_;
  const file::Graph& body_;
  Tensor starts_;
  Values initial_;
};

Results convert_loop(Operation& op) {
  if (!op.has_input(0) && !op.has_input(1)) fail("it has neither a trip count nor a condition.");
  const Loop loop(op);
  std::optional<Results> results = attempt([&] { return loop.as_scan(); });
  if (!results && loop.can_be_while_loop()) {
    results = attempt([&] { return loop.unrolled(kMaxOptionalSteps); });
    if (!results) results = attempt([&] { return loop.as_while_loop(); });
  }
  // Its error says what would have to be known.
  return results ? *std::move(results) : loop.unrolled(Loop::kEndless);
}

}  // namespace

Converters control_converters() {
  return {{"If", 1, convert_if}, {"Loop", 1, convert_loop}, {"Scan", 9, convert_scan}};
}

}  // namespace plait::internal::onnx
