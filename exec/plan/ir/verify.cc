#include "plait/exec/plan/ir/verify.h"

#include <algorithm>

#include "plait/graph/core/fail.h"

namespace plait::internal {
namespace {

using Kind = Instruction::Kind;

void verify_graph(const Draft& draft) {
  check_graph(draft.graph, /*is_lowered=*/true);
  const auto has_type = [&](const NamedValue& value, const NamedType& expected) {
    return draft.graph.types[value.value] == expected.type;
  };
  if (!std::ranges::equal(draft.graph.inputs, draft.routine.inputs, has_type) ||
      !std::ranges::equal(draft.graph.outputs, draft.routine.outputs, has_type)) {
    fail("the graph has other inputs or outputs than it came with.");
  }
}

// Follows the reads and writes of a routine's buffers, in order.
class Accesses {
 public:
  explicit Accesses(const Draft& draft) : draft_(draft), is_written_(buffers().size()) {}

  const PlannedBuffer& touch(int id, bool writes) {
    if (id < 0 || id >= std::ssize(buffers())) fail("there is no buffer ", id, ".");
    const PlannedBuffer& buffer = buffers()[id];
    const bool is_input = buffer.kind == PlannedBuffer::Kind::input;
    const bool is_given = is_input || buffer.kind == PlannedBuffer::Kind::constant;
    const auto is_donor = [&](const auto& entry) {
      return is_input && std::cmp_equal(entry.second, buffer.position);
    };
    if (writes && is_given && std::ranges::none_of(draft_.options.donors, is_donor)) {
      fail("it writes b", id, ", which is an input or a constant.");
    }
    if (!writes && !is_given && !is_written_[id] && buffer.elements > 0) {
      fail("it reads b", id, " before that is written.");
    }
    if (writes) is_written_[id] = true;
    return buffer;
  }

  void add(const Step& step) {
    if (const auto* kernel = step.as<Kernel>()) {
      add(kernel->instructions, {kernel->rows, kernel->columns}, &step.arguments);
      return;
    }
    for (const Argument& argument : step.arguments) touch(argument.buffer, argument.is_written);
    const auto* fused = step.as<FusedGemm>();
    if (fused != nullptr && !placed_epilogue(*fused, Index::variable(kTileInner, fused->gemm.n))) {
      fail("its epilogue reads past a tile.");
    }
    const auto* call = step.as<LibraryCall>();
    if (call != nullptr && !draft_.options.can_call(*call)) fail("no library takes the call.");
  }

  void add(const Statement& statement) { add(statement.instructions, statement.extents, nullptr); }

  void add(const Fence& fence) {
    for (const int id : fence.buffers) touch(id, /*writes=*/false);
  }

  void check_outputs() const {
    std::vector<bool> is_done(draft_.routine.outputs.size());
    for (size_t id = 0; id < buffers().size(); ++id) {
      const PlannedBuffer& buffer = buffers()[id];
      if (buffer.kind == PlannedBuffer::Kind::output && !buffer.scratch_offset && is_written_[id]) {
        is_done.at(buffer.position) = true;
      }
    }
    for (size_t i = 0; i < is_done.size(); ++i) {
      const NamedType& output = draft_.routine.outputs[i];
      if (!is_done[i] && !draft_.options.donors.contains(i) && output.type.num_elements() > 0) {
        fail("nothing writes the output '", output.name, "'.");
      }
    }
  }

 private:
  const std::vector<PlannedBuffer>& buffers() const { return draft_.routine.buffers; }

  // Without `arguments`, an instruction names its buffer.
  void add(const Instructions& instructions, const Shape& extents,
           const std::vector<Argument>* arguments) {
    for (int id = 0; id < std::ssize(instructions); ++id) {
      const Instruction& one = instructions[id];
      for (const int read : one.dependencies()) {
        if (read < 0 || read >= id) fail("instruction ", id, " reads instruction ", read, ".");
      }
      if (one.kind != Kind::load && !one.writes()) continue;
      if (arguments != nullptr && (one.argument >= std::ssize(*arguments) ||
                                   (one.writes() && !(*arguments)[one.argument].is_written))) {
        fail("instruction ", id, " does not fit argument ", one.argument, ".");
      }
      const Argument given =
          arguments == nullptr ? Argument{one.argument} : (*arguments)[one.argument];
      if (one.kind == Kind::accumulate) touch(given.buffer, /*writes=*/false);
      check_ends(one, extents, touch(given.buffer, one.writes()), given.offset);
    }
  }

  // An index's `min` and `max` are only bounds, so this tries the first and the last element.
  static void check_ends(const Instruction& access, const Shape& extents,
                         const PlannedBuffer& buffer, int64_t start) {
    if (access.guard != kNoGuard) return;
    for (const bool last : {false, true}) {
      const int64_t offset = start + access.index.evaluate([&](const Digit& leaf) {
        if (!last) return int64_t{0};
        return leaf.base == Digit::Base::variable ? extents.at(leaf.id) - 1 : leaf.base_max;
      });
      if (offset < 0 || (offset + 1) * size_of(access.dtype) > buffer.bytes()) {
        fail("it reaches element ", offset, " of a buffer of ", buffer.elements, ".");
      }
    }
  }

  const Draft& draft_;
  std::vector<bool> is_written_;
};

template <class Item, class Add>
void verify_each(const char* noun, const std::vector<Item>& items, const Add& add) {
  for (size_t i = 0; i < items.size(); ++i) {
    try {
      add(items[i]);
    } catch (const Error& error) {
      fail(noun, " ", i + 1, ": ", error.what());
    }
  }
}

}  // namespace

void verify(const Draft& draft) {
  if (draft.form == Draft::Form::graph) return verify_graph(draft);
  Accesses accesses(draft);
  const auto add = [&](const auto& work) { accesses.add(work); };
  if (draft.form == Draft::Form::tasks) {
    verify_each("task", draft.tasks, [&](const Task& task) { std::visit(add, task); });
  } else {
    verify_each("step", draft.routine.steps, add);
  }
  accesses.check_outputs();
}

}  // namespace plait::internal
