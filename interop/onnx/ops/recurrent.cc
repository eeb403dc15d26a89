// RNN, GRU and LSTM, as a scan for each direction. The inputs' products are taken before it.
#include "plait/interop/onnx/ops/steps.h"
#include "plait/trace/subgraph.h"

namespace plait::internal::onnx {
namespace {

// The inputs of all three ops.
constexpr size_t kX = 0;
constexpr size_t kWeight = 1;
constexpr size_t kRecurrence = 2;
constexpr size_t kBias = 3;
constexpr size_t kLengths = 4;
constexpr size_t kFirstState = 5;
constexpr size_t kPeepholes = 7;

using Activation = Tensor (*)(const TensorArg&);

// What one direction has.
struct Layer {
  Tensor recurrence;
  Tensor recurrence_bias;
  std::optional<Tensor> peepholes;
  std::vector<Activation> activations;
  bool resets_after_product = false;
};

struct Cell {
  int64_t gates;
  size_t states;
  std::vector<std::string> activations;
  // From the states and the input's share of the gates to the next states.
  Tensors (*step)(const Layer&, const Tensors& states, const Tensor& from_input);
};

Tensors rnn_step(const Layer& layer, const Tensors& states, const Tensor& from_input) {
  return {layer.activations[0](from_input +
                               linear(states[0], layer.recurrence, layer.recurrence_bias))};
}

Tensors gru_step(const Layer& layer, const Tensors& states, const Tensor& from_input) {
  const Tensor& hidden = states[0];
  const Tensors inputs = chunk(from_input, 3, 1);
  const Tensors weights = chunk(layer.recurrence, 3);
  const Tensors biases = chunk(layer.recurrence_bias, 3);
  const auto recur = [&](const Tensor& x, int gate) {
    return linear(x, weights[gate], biases[gate]);
  };
  const Tensor update = layer.activations[0](inputs[0] + recur(hidden, 0));
  const Tensor reset = layer.activations[0](inputs[1] + recur(hidden, 1));
  const Tensor candidate =
      layer.activations[1](inputs[2] + (layer.resets_after_product ? reset * recur(hidden, 2)
                                                                   : recur(reset * hidden, 2)));
  const Tensor kept = update * hidden;
  return {(1 - update) * candidate + kept};
}

Tensors lstm_step(const Layer& layer, const Tensors& states, const Tensor& from_input) {
  const Tensors sums =
      chunk(from_input + linear(states[0], layer.recurrence, layer.recurrence_bias), 4, 1);
  const auto gate = [&](int index, const Tensor& cell) {
    if (!layer.peepholes) return layer.activations[0](sums[index]);
    return layer.activations[0](sums[index] + chunk(*layer.peepholes, 3)[index] * cell);
  };
  // ONNX's order is input, output, forget, candidate.
  const Tensor kept = gate(2, states[1]) * states[1];
  const Tensor candidate = layer.activations[1](sums[3]);
  const Tensor cell = kept + gate(0, states[1]) * candidate;
  const Tensor shown = layer.activations[2](cell);
  return {gate(1, cell) * shown, cell};
}

std::vector<Activation> activations_of(Operation& op, const Cell& cell, size_t direction) {
  const size_t count = cell.activations.size();
  const bool are_given = op.has("activations");
  const std::vector<std::string> names = are_given ? op.texts("activations") : cell.activations;
  const size_t first = are_given ? direction * count : 0;
  if (names.size() < first + count) fail("it needs ", count, " activations for each direction.");
  std::vector<Activation> functions;
  for (size_t i = first; i < first + count; ++i) {
    if (names[i] != "Sigmoid" && names[i] != "Tanh" && names[i] != "Relu") {
      refuse("only the activations Sigmoid, Tanh and Relu are supported.");
    }
    functions.push_back(names[i] == "Sigmoid" ? sigmoid : names[i] == "Tanh" ? tanh : relu);
  }
  return functions;
}

// The last states, and then the hidden states of all steps.
Tensors scan_layer(const Cell& cell, const Layer& layer, const Tensors& initial,
                   const Tensor& from_input, const std::optional<Tensor>& is_live, bool reverse) {
  const Body step = [&](const Tensors& arguments) {
    Cursor<Tensor> list(arguments);
    const Tensors states = list.next(cell.states);
    const Tensors element = list.rest();
    Tensors next = cell.step(layer, states, element[0]);
    if (!is_live) return chained(next, Tensors{next[0]});
    // Past a sequence's end, the states stand still and the output is zero.
    const Tensor output = where(element[1], next[0], 0);
    for (size_t i = 0; i < next.size(); ++i) next[i] = where(element[1], next[i], states[i]);
    return chained(next, Tensors{output});
  };
  return record_scan(step, initial, is_live ? Tensors{from_input, *is_live} : Tensors{from_input},
                     from_input.size(0), reverse);
}

Results run_cell(Operation& op, const Cell& cell, bool resets_after_product = false) {
  const std::string direction = op.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = direction == "bidirectional" ? 2 : 1;
  const bool is_batch_first = op.flag("layout");
  const auto relaid = [&](const Tensor& x) { return is_batch_first ? swap_axes(x, 0, 1) : x; };
  check_rank(op.floats(kX), 3, 3);
  check_rank(op.input(kRecurrence), 3, 3);
  const Tensor x = relaid(op.input(kX));
  const int64_t hidden =
      checked_number(op.integer("hidden_size", op.input(kRecurrence).size(2)), "hidden_size", 1);
  const int64_t width = cell.gates * hidden;

  std::optional<Tensor> is_live;
  if (op.has_input(kLengths)) {
    check_has_shape(op.input(kLengths), {x.size(1)}, "sequence_lens");
    const Tensor times = along(iota(x.size(0)), 0, 3);
    is_live = times < along(op.input(kLengths), 1, 3);
  }

  std::vector<Tensors> results(cell.states + 1);
  for (int64_t way = 0; way < directions; ++way) {
    // This direction's part of an input, or zeros.
    const auto part = [&](size_t index, const Shape& shape) {
      if (index >= kBias && !op.has_input(index)) return zeros(shape, x.dtype());
      const bool is_state = index >= kFirstState && index < kPeepholes;
      const Tensor whole = is_state ? relaid(op.input(index)) : op.input(index);
      check_one_type({x, whole});
      check_has_shape(whole, joined({directions}, shape), absl::StrCat("input ", index));
      return select(whole, 0, way);
    };
    const Tensors biases = chunk(part(kBias, {2 * width}), 2);
    Layer layer = {part(kRecurrence, {width, hidden}), biases[1], std::nullopt,
                   activations_of(op, cell, way), resets_after_product};
    if (cell.states == 2 && op.has_input(kPeepholes))
      layer.peepholes = part(kPeepholes, {3 * hidden});
    Tensors initial;
    while (initial.size() < cell.states) {
      initial.push_back(part(kFirstState + initial.size(), {x.size(1), hidden}));
    }
    const Tensor from_input = linear(x, part(kWeight, {width, x.size(2)}), biases[0]);
    const Tensors scanned =
        scan_layer(cell, layer, initial, from_input, is_live, way == 1 || direction == "reverse");
    for (size_t i = 0; i < scanned.size(); ++i) results[i].push_back(scanned[i]);
  }

  const Tensor y = stack(results.back(), 1);
  Tensors outputs = {is_batch_first ? move_axis(y, 2, 0) : y};
  for (size_t i = 0; i < cell.states; ++i) outputs.push_back(relaid(stack(results[i])));
  return outputs;
}

Results convert_rnn(Operation& op) { return run_cell(op, {1, 1, {"Tanh"}, rnn_step}); }

Results convert_gru(Operation& op) {
  return run_cell(op, {3, 1, {"Sigmoid", "Tanh"}, gru_step}, op.flag("linear_before_reset"));
}

Results convert_lstm(Operation& op) {
  if (op.flag("input_forget")) refuse("input_forget=1 is not supported.");
  return run_cell(op, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step});
}

}  // namespace

Converters recurrent_converters() {
  return {{"GRU", 7, convert_gru}, {"LSTM", 7, convert_lstm}, {"RNN", 7, convert_rnn}};
}

}  // namespace plait::internal::onnx
