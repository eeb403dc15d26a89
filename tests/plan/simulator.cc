#include "plait/tests/plan/simulator.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "plait/exec/cpu/tiled_kernel.h"
#include "plait/exec/fft/host_fft.h"
#include "plait/exec/linalg/host_linalg.h"
#include "plait/exec/plan/ir/dependencies.h"
#include "plait/exec/plan/ir/walk.h"
#include "plait/graph/core/buffer.h"
#include "plait/graph/core/fail.h"
#include "plait/tests/plan/emulator.h"
#include "plait/tests/support/backends.h"
#include "plait/trace/ops.h"
#include "plait/trace/trace.h"

namespace plait::test {
namespace {

using internal::Attributes;
using internal::data_of;
using internal::HeadStrides;
using internal::Ints;
using internal::Op;
using Tensors = std::vector<Tensor>;

// A tensor in a step's memory.
struct Strided {
  void* start = nullptr;
  TensorType type;
  Ints strides = {};  // none for row-major

  void* address(int64_t element) const {
    int64_t offset = strides.empty() ? element : 0;
    for (size_t axis = strides.size(); axis-- > 0; element /= type.shape[axis]) {
      offset += element % type.shape[axis] * strides[axis];
    }
    return static_cast<std::byte*>(start) + offset * size_of(type.dtype);
  }
};

void copy_elements(const Strided& to, const Strided& from) {
  const int64_t count = to.type.num_elements();
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(to.address(i), from.address(i), size_of(to.type.dtype));
  }
}

Array poisoned(const TensorType& type) {
  Array array = internal::allocate_host_array(type);
  std::fill_n(static_cast<uint8_t*>(data_of(array)), type.num_bytes(), 0xff);
  return array;
}

// A library may write before it has read everything, so the results are spoilt first.
void compute(const std::vector<Strided>& results, const std::vector<Strided>& operands,
             const std::function<Tensors(const Tensors&)>& fn) {
  for (const Strided& to : results) copy_elements(to, {data_of(poisoned(to.type)), to.type});
  Arrays inputs;
  for (const Strided& from : operands) {
    copy_elements({data_of(inputs.emplace_back(poisoned(from.type))), from.type}, from);
  }
  const Arrays outputs = run_on(reference(), fn, inputs);
  for (size_t i = 0; i < results.size(); ++i) {
    if (outputs[i].type() != results[i].type) internal::fail("a call has the wrong result type.");
    copy_elements(results[i], {data_of(outputs[i]), results[i].type});
  }
}

auto one_node(Op op, const Attributes& attributes) {
  return [=](const Tensors& x) {
    const internal::Rewriting in_place_of(internal::Node{.op = op});
    return internal::Trace::current().append(op, x, attributes);
  };
}

void run_call(const internal::Gemm& call, std::span<void*> at) {
  const auto strides = [](const internal::MatrixStrides& s) {
    return Ints{s.batch, s.row, s.column};
  };
  std::vector<Strided> operands = {
      {at[0], {call.dtype, {call.batch, call.m, call.k}}, strides(call.lhs)},
      {at[1], {call.dtype, {call.batch, call.k, call.n}}, strides(call.rhs)}};
  if (call.adds_bias) operands.push_back({at[3], {call.result_dtype, {call.n}}});
  compute({{at[2], {call.result_dtype, {call.batch, call.m, call.n}}}}, operands,
          [&](const Tensors& x) {
            const Tensor y = matmul(cast(x[0], f64), cast(x[1], f64));
            return Tensors{cast(call.adds_bias ? y + cast(x[2], f64) : y, call.result_dtype)};
          });
}

void run_call(const internal::Convolution& call, std::span<void*> at) {
  const auto channels_last = [&](void* start, const Shape& shape) {
    Ints strides(shape.size(), 1);
    int64_t step = shape[1];
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (axis != 1) strides[axis] = std::exchange(step, step * shape[axis]);
    }
    return Strided{start, {call.dtype, shape}, strides};
  };
  const auto spatial = [](const Shape& shape) { return Ints(shape.begin() + 2, shape.end()); };
  const Strided input = channels_last(at[0], call.input);
  const Strided weight = channels_last(at[1], call.weight);
  const Strided output = channels_last(at[2], call.output);
  const Attributes common = {{"dilation", call.dilation},
                             {"groups", call.groups},
                             {"padding", call.padding},
                             {"stride", call.stride}};
  if (call.computes == internal::ConvolutionResult::output) {
    compute({output}, {input, weight}, one_node(Op::convolution, common));
  } else if (call.computes == internal::ConvolutionResult::input) {
    compute({input}, {output, weight},
            one_node(Op::convolution_backward_input, common.with("size", spatial(call.input))));
  } else {
    compute({weight}, {input, output},
            one_node(Op::convolution_backward_weight, common.with("window", spatial(call.weight))));
  }
}

void run_call(const internal::Attention& call, std::span<void*> at) {
  const Shape q = {call.batch, call.heads, call.queries, call.width};
  const Shape k = {call.batch, call.key_heads, call.keys, call.width};
  const Shape v = {call.batch, call.key_heads, call.keys, call.value_width};
  const Shape o = {call.batch, call.heads, call.queries, call.value_width};
  const auto heads = [&](size_t i, const Shape& shape, const HeadStrides& s) {
    if ((s.batch | s.head | s.token) % 8 != 0 || reinterpret_cast<uintptr_t>(at[i]) % 16 != 0) {
      internal::fail("an operand of attention is not aligned.");
    }
    return Strided{at[i], {call.dtype, shape}, {s.batch, s.head, s.token, 1}};
  };
  std::vector<Strided> operands = {heads(0, q, call.query), heads(1, k, call.key),
                                   heads(2, v, call.value)};
  std::vector<Strided> results = {heads(3, o, call.output),
                                  {at[4], {f32, {call.batch, call.heads, call.queries}}}};
  if (call.backward) {
    operands.insert(operands.begin(), heads(8, o, call.output_gradient));
    operands.insert(operands.end(), results.begin(), results.end());
    results = {heads(5, q, call.query_gradient), heads(6, k, call.key_gradient),
               heads(7, v, call.value_gradient)};
  }
  if (!call.bias.empty()) operands.push_back({at.back(), {f32, call.bias}});
  compute(results, operands,
          one_node(call.backward ? Op::attention_backward : Op::attention,
                   {{"causal", call.causal}, {"scale", call.scale}}));
}

// A small kernel on the CPU loads everything before it stores, which would hide a race.
void check_loads_of_stored_arguments(const internal::Kernel& kernel) {
  using Kind = internal::Instruction::Kind;
  for (const internal::Instruction& store : kernel.instructions) {
    const auto races = [&](const internal::Instruction& load) {
      return load.kind == Kind::load && load.argument == store.argument &&
             load.index != store.index;
    };
    if (store.kind == Kind::store && std::ranges::any_of(kernel.instructions, races)) {
      internal::fail("a kernel loads an element that another thread stores.");
    }
  }
}

template <class T>
void run_fft(const internal::Fft& fft, std::span<void*> at) {
  internal::host_fft(fft.form, fft.batch, static_cast<const T*>(at[0]), static_cast<T*>(at[1]),
                     [](int64_t count, double /*cost*/, auto body) { body(0, count); });
}

class Simulator final : public internal::Machine {
 public:
  Simulator(const internal::Plan& plan, bool always_emulates)
      : plan_(plan), always_emulates_(always_emulates) {}

  void run(const internal::Step& step, std::span<void*> at) override {
    if (is_generated(step)) {
      const auto* kernel = step.as<internal::Kernel>();
      if (kernel != nullptr) check_loads_of_stored_arguments(*kernel);
      // The CPU's interpreter lacks what only plans for a GPU have.
      if (always_emulates_ || kernel == nullptr || kernel->rows_in_a_group() > 1) {
        if (!emulator_) emulator_.emplace(plan_);
        emulator_->launch(step, at);
      } else if (internal::TiledKernel(*kernel).run({at.begin(), at.end()}, 1)) {
        internal::fail("an index is out of range in ", step.description());
      }
    } else if (const auto* gemm = step.as<internal::Gemm>()) {
      run_call(*gemm, at);
    } else if (const auto* linalg = step.as<internal::LinalgCall>()) {
      internal::run_linalg(*linalg, at, 0, linalg->batch);
    } else if (const auto* fft = step.as<internal::Fft>()) {
      fft->dtype == f64 ? run_fft<double>(*fft, at) : run_fft<float>(*fft, at);
    } else if (const auto* convolution = step.as<internal::Convolution>()) {
      run_call(*convolution, at);
    } else {
      run_call(*step.as<internal::Attention>(), at);
    }
  }
  void copy(void* target, const void* source, size_t bytes) override {
    std::memcpy(target, source, bytes);
  }
  bool read_flag(const void* flag) override { return *static_cast<const uint8_t*>(flag) != 0; }

 private:
  const internal::Plan& plan_;
  bool always_emulates_;
  std::optional<Emulator> emulator_;
};

// Mostly takes the last step that is ready, which is as far from the plan's order as can be.
std::vector<size_t> random_order(const internal::Plan& plan, Random random) {
  const size_t count = plan.steps.size();
  const auto dependencies =
      internal::find_dependencies(plan, std::vector<int>(count, internal::kNoWorkspace));
  std::vector<bool> has_run(count);
  std::vector<size_t> order;
  while (order.size() < count) {
    std::vector<size_t> ready;
    for (size_t step = 0; step < count; ++step) {
      const auto is_done = [&](size_t earlier) -> bool { return has_run[earlier]; };
      if (!has_run[step] && std::ranges::all_of(dependencies[step], is_done)) ready.push_back(step);
    }
    order.push_back(random.below(4) > 0 ? ready.back() : ready[random.below(std::ssize(ready))]);
    has_run[order.back()] = true;
  }
  return order;
}

Arrays run_plan(Simulator& machine, const internal::Plan& plan, const Arrays& inputs,
                std::optional<uint64_t> order_seed) {
  Arrays copies;
  std::vector<void*> addresses;
  for (const Array& input : inputs) {
    addresses.push_back(data_of(copies.emplace_back(internal::copy_to_host(input))));
  }
  Arrays outputs;
  for (const NamedType& output : plan.outputs) {
    const auto donor = plan.donors.find(outputs.size());
    outputs.push_back(donor == plan.donors.end()
                          ? poisoned(output.type)
                          : std::exchange(copies[donor->second], inputs[donor->second]));
    addresses.push_back(data_of(outputs.back()));
  }
  std::vector<void*> constants;
  for (const Array& constant : plan.constants) constants.push_back(data_of(constant));
  const Array arena = poisoned({u8, {plan.arena_bytes}});
  const internal::Frame frame = {addresses, constants, data_of(arena)};

  if (order_seed) {
    for (const size_t step : random_order(plan, Random(*order_seed))) {
      internal::run_step(plan, plan.steps[step], frame, machine);
    }
  } else {
    internal::run_steps(plan, frame, machine);
  }
  if (!std::ranges::equal(copies, inputs, internal::same_bits)) {
    internal::fail("a step wrote to an input that was not donated.");
  }
  return outputs;
}

}  // namespace

Arrays simulate(const internal::Plan& plan, const Arrays& inputs,
                std::optional<uint64_t> order_seed) {
  Simulator machine(plan, /*always_emulates=*/false);
  return run_plan(machine, plan, inputs, order_seed);
}

Arrays emulate(const internal::Plan& plan, const Arrays& inputs) {
  Simulator machine(plan, /*always_emulates=*/true);
  return run_plan(machine, plan, inputs, std::nullopt);
}

}  // namespace plait::test
