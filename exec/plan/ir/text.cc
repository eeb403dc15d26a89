#include "plait/exec/plan/ir/text.h"

#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "plait/graph/io/scanner.h"
#include "plait/graph/io/text.h"

namespace plait::internal {
namespace {

using absl::StrCat;

std::string describe(const Kernel& kernel) {
  if (const std::optional<MatmulShape>& shape = kernel.matmul) {
    return StrCat("matmul kernel ", to_string(shape->dtype), " ",
                  bracketed(Ints{shape->batch, shape->m, shape->n, kernel.columns}));
  }
  if (kernel.columns == 1) return StrCat("kernel ", kernel.rows);
  return StrCat("kernel ", kernel.rows, " x ", kernel.columns);
}

std::string describe(const FusedGemm& fused) {
  return StrCat("fused ", to_string(fused.gemm), " in tiles of ", 2 * fused.part_lines(), " x ",
                fused.tile_width);
}

std::string describe(const LibraryCall& call) { return printable(to_string(call)); }

std::string describe(const Control& control) {
  return control.op == Op::scan ? StrCat("loop of ", control.length) : "control";
}

std::string describe(const Collective& call) {
  if (call.kind == Collective::Kind::agreement) return "agreement of the ranks";
  return StrCat(call.waits ? "wait for" : "start", " collective ", call.slot, " ",
                to_string(call.dtype), " ", bracketed(call.elements));
}

std::string describe(const Routine& routine, int id) {
  const PlannedBuffer& buffer = routine.buffers[id];
  const std::string type = to_string(TensorType{buffer.dtype, {buffer.elements}});
  switch (buffer.kind) {
    case PlannedBuffer::Kind::input:
      return StrCat(printable(routine.inputs[buffer.position].name), " ", type);
    case PlannedBuffer::Kind::output:
      return StrCat(printable(routine.outputs[buffer.position].name),
                    buffer.scratch_offset ? StrCat("@", *buffer.scratch_offset) : "", " ", type);
    case PlannedBuffer::Kind::constant:
      return StrCat("constant ", type);
    case PlannedBuffer::Kind::arena:
      break;
  }
  const bool has_place = routine.arena_bytes > 0 || buffer.elements == 0;
  return StrCat(has_place ? StrCat("@", buffer.position) : StrCat("b", id), " ", type);
}

class PlanPrinter {
 public:
  explicit PlanPrinter(const PlanTextOptions& options) : options_(options) {}

  void print(const Routine& routine, const std::string& indent) {
    for (const Step& step : routine.steps) print(routine, step, indent);
    absl::StrAppend(&text_, indent, "arena: ", routine.arena_bytes, " bytes\n");
  }

  void print(const Routine& routine, const Step& step, const std::string& indent) {
    const auto work = std::visit([](const auto& one) { return describe(one); }, step.work);
    print(work, routine, step, indent);
  }

  void print(const Routine& routine, const Statement& statement, const std::string& indent) {
    Step step;
    statement.label.apply_to(step);
    for (const int buffer : statement.buffers_read()) step.arguments.push_back({buffer});
    step.arguments.push_back({.buffer = statement.write().argument, .is_written = true});
    const auto kept = static_cast<int64_t>(statement.kept);
    const Shape reduced = tail(statement.extents, std::ssize(statement.extents) - kept);
    print(StrCat(statement.matmul ? "matmul " : "loop ", bracketed(head(statement.extents, kept)),
                 reduced.empty() ? "" : " over " + bracketed(reduced)),
          routine, step, indent);
  }

  void print(const Routine& routine, const Fence& fence, const std::string& indent) {
    Step step{.label = "barrier"};
    for (const int buffer : fence.buffers) step.arguments.push_back({buffer});
    print("fence", routine, step, indent);
  }

  std::string take() { return std::move(text_); }

 private:
  void print(const std::string& work, const Routine& routine, const Step& step,
             const std::string& indent) {
    absl::StrAppend(&text_, indent, work, ", ", bytes_touched(routine, step),
                    " bytes: ", printable(options_.locations ? step.description() : step.label),
                    "\n");
    print_details(routine, step, indent + "    ");
  }

  void print_details(const Routine& routine, const Step& step, const std::string& indent) {
    if (options_.reasons && !step.why_separate.empty()) {
      absl::StrAppend(&text_, indent, "not fused: ", step.why_separate, "\n");
    }
    for (const bool written : {false, true}) {
      std::vector<std::string> places;
      for (const Argument& argument : step.arguments) {
        if (!options_.buffers || argument.is_written != written) continue;
        places.push_back(describe(routine, argument.buffer));
      }
      if (places.empty()) continue;
      absl::StrAppend(&text_, indent, written ? "writes: " : "reads: ", absl::StrJoin(places, ", "),
                      "\n");
    }
    const auto* control = std::get_if<Control>(&step.work);
    if (control == nullptr) return;
    const std::array names = control->op == Op::cond ? std::array{"if true", "if false"}
                                                     : std::array{"body", "condition"};
    for (size_t i = 0; i < control->bodies.size(); ++i) {
      absl::StrAppend(&text_, indent, names.at(i), ":\n");
      print(control->bodies[i], indent + "  ");
    }
  }

  PlanTextOptions options_;
  std::string text_;
};

}  // namespace

std::string to_string(const Routine& routine, const PlanTextOptions& options) {
  PlanPrinter printer(options);
  printer.print(routine, "");
  return printer.take();
}

std::string to_string(const Draft& draft, const PlanTextOptions& options) {
  if (draft.form == Draft::Form::steps) return to_string(draft.routine, options);
  if (draft.form == Draft::Form::graph) {
    return to_text(Graph(draft.graph), {.provenance = options.locations});
  }
  PlanPrinter printer(options);
  for (const Task& task : draft.tasks) {
    std::visit([&](const auto& work) { printer.print(draft.routine, work, ""); }, task);
  }
  return printer.take();
}

}  // namespace plait::internal
