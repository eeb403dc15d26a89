// A plan as text.
#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "plait/exec/plan/ir/plan.h"
#include "plait/graph/io/scanner.h"

namespace plait::internal {
namespace {

using absl::StrCat;

std::string describe(const Kernel& kernel) {
  if (const std::optional<MatmulShape>& shape = kernel.matmul) {
    return StrCat("product kernel ", to_string(shape->dtype), " ",
                  bracketed(Ints{shape->batch, shape->m, shape->n, kernel.columns}));
  }
  if (kernel.columns == 1) return StrCat("kernel ", kernel.rows);
  return StrCat("kernel ", kernel.rows, " x ", kernel.columns);
}

std::string describe(const Gemm& gemm) {
  return StrCat("gemm ", to_string(gemm.dtype),
                gemm.result_dtype == gemm.dtype ? "" : " to " + to_string(gemm.result_dtype), " ",
                bracketed(Ints{gemm.batch, gemm.m, gemm.n, gemm.k}),
                gemm.adds_bias ? " + bias" : "");
}

std::string describe(const Convolution& call) {
  return StrCat("cudnn ", to_string(call.dtype), " ", bracketed(call.input), " * ",
                bracketed(call.weight));
}

std::string describe(const Attention& call) {
  return StrCat("cudnn ", to_string(call.dtype), " ",
                bracketed(Ints{call.batch, call.heads, call.queries, call.keys, call.width}));
}

std::string describe(const Control& control) {
  return control.op == Op::scan ? StrCat("loop of ", control.length) : "control";
}

std::string describe(const Collective& call) {
  if (call.kind == Collective::Kind::agreement) return "agreement of the ranks";
  return StrCat(call.waits ? "wait for" : "start", " collective ", call.slot, " ",
                to_string(call.dtype), " ", bracketed(call.elements));
}

std::string describe(const Routine& routine, const PlannedBuffer& buffer) {
  const std::string type = to_string(TensorType{buffer.dtype, {buffer.elements}});
  switch (buffer.kind) {
    case PlannedBuffer::Kind::input:
      return StrCat(printable(routine.inputs[buffer.position].name), " ", type);
    case PlannedBuffer::Kind::output:
      return StrCat(printable(routine.outputs[buffer.position].name),
                    buffer.lodges_at ? StrCat("@", *buffer.lodges_at) : "", " ", type);
    case PlannedBuffer::Kind::constant:
      return StrCat("constant ", type);
    case PlannedBuffer::Kind::arena:
      break;
  }
  return StrCat("@", buffer.position, " ", type);
}

class PlanPrinter {
 public:
  explicit PlanPrinter(const PlanTextOptions& options) : options_(options) {}

  void print(const Routine& routine, const std::string& indent) {
    for (const Step& step : routine.steps) {
      const int64_t bytes = bytes_touched(routine, step);
      absl::StrAppend(
          &text_, indent, std::visit([](const auto& work) { return describe(work); }, step.work),
          ", ", bytes, " bytes: ", printable(options_.locations ? step.description() : step.label),
          "\n");
      print_details(routine, step, indent + "    ");
    }
    absl::StrAppend(&text_, indent, "arena: ", routine.arena_bytes, " bytes\n");
  }

  std::string take() { return std::move(text_); }

 private:
  void print_details(const Routine& routine, const Step& step, const std::string& indent) {
    if (options_.reasons && !step.why_separate.empty()) {
      absl::StrAppend(&text_, indent, "not fused: ", step.why_separate, "\n");
    }
    for (const bool written : {false, true}) {
      std::vector<std::string> places;
      for (const Argument& argument : step.arguments) {
        if (!options_.buffers || argument.is_written != written) continue;
        places.push_back(describe(routine, routine.buffers[argument.buffer]));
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

std::string to_string(const Plan& plan, const PlanTextOptions& options) {
  PlanPrinter printer(options);
  printer.print(plan, "");
  return printer.take();
}

}  // namespace plait::internal
