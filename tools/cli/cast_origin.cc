#include "plait/tools/cli/cast_origin.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "plait/graph/io/scanner.h"
#include "plait/graph/type_rules/subgraph.h"

namespace plait::internal::cli {
namespace {

struct Cast {
  const Node& node;
  DType from;
  DType to;
};

const char* meaning_of(CastClass cast_class) {
  switch (cast_class) {
    case CastClass::lower:
      return "runs in the scope's half type";
    case CastClass::float32:
      return "runs in f32";
    case CastClass::float16:
      return "runs in f16";
    case CastClass::promote:
      return "runs in its widest operand's type";
    case CastClass::follow_first:
      return "runs in its first operand's type";
    case CastClass::keep_traced:
      break;
  }
  return "keeps the types that it was traced in";
}

// A graph does not store the policy, so all that can be told is whether the default fits.
bool class_explains(CastClass cast_class, const Cast& cast, const Outline& outline,
                    const Wire& use) {
  const Item& reader = outline[use.user];
  const auto widens_to_it = [&](const Wire& operand) {
    const Node* source = outline[operand.producer].node;
    if (source != nullptr && source->op == Op::literal) return false;
    const bool was_cast = source != nullptr && source->op == Op::cast &&
                          source->attributes.text("reason") == kAutocastCast;
    const ValueId original =
        was_cast ? source->operands[0] : reader.node->operands[operand.operand];
    return promote_types(outline.graph().types[original].dtype, cast.from) == cast.to;
  };
  switch (cast_class) {
    case CastClass::lower:
      return is_half(cast.to);
    case CastClass::float32:
      return cast.to == f32;
    case CastClass::float16:
      return cast.to == f16;
    case CastClass::promote:
      return std::ranges::any_of(reader.operands, widens_to_it);
    case CastClass::follow_first:
      return use.operand > 0;
    case CastClass::keep_traced:
      break;
  }
  return true;
}

CastOrigin explain_autocast(const Cast& cast, const Outline& outline, const Wire& use) {
  const Node& reader = *outline[use.user].node;
  const OpInfo& op = info(reader.op);
  const std::string head = absl::StrCat("for ", outline.name(use.user), " (", op.name, "), ");
  const std::optional<CastClass> own = cast_class_of(reader.attributes);
  if (!own && (op.family == Family::call || op.family == Family::control)) {
    return {"autocast", head + "whose subgraph takes " + to_string(cast.to), op.name};
  }
  const CastClass cast_class = own.value_or(op.cast_class);
  const std::string name = with_cast_class({}, cast_class).text("cast_class");
  std::string text =
      absl::StrCat(head, "whose cast class is ", name, ": it ", meaning_of(cast_class));
  if (!class_explains(cast_class, cast, outline, use)) {
    absl::StrAppend(&text, ". Here it takes ", to_string(cast.to),
                    " instead, for a policy's override, an inner scope's pin, or a number that the "
                    "half type would lose");
  }
  return {"autocast", text, op.name, name};
}

CastOrigin explain_rule(const Cast& cast, const Outline& outline) {
  const Provenance& provenance = cast.node.provenance;
  const std::string& made_by = provenance.made_by;
  if (provenance.forward != kNoNode) {
    const ItemId forward = outline.item_of_node(provenance.forward);
    return {"derivative rule", absl::StrCat("in the derivative of ", outline.name(forward), " (",
                                            outline.op_name(forward), ")",
                                            outline[forward].node->op == Op::cast
                                                ? ", since a derivative has the type of its value"
                                                : "")};
  }
  if (made_by == "grad" || made_by == "vjp" || made_by == "jvp") {
    return {"derivative rule", "a rule of " + made_by + " made it"};
  }
  if (made_by == "decompose") return {"decomposition", "a composite op computes in this type"};
  if (made_by == "autocast")
    return {"autocast", "it restores the type that an output was traced in"};
  if (!made_by.empty()) return {"rewrite rule", printable(made_by) + " made it"};
  return {"rewrite rule",
          "a derivative rule or a library function made it, and the graph does not say which"};
}

}  // namespace

CastOrigin explain_cast(const Outline& outline, ItemId cast_item) {
  const Item& item = outline[cast_item];
  const Node& node = *item.node;
  const Cast cast{node, outline.graph().types[node.operands[0]].dtype,
                  node.attributes.dtype("dtype")};
  const std::string& reason = node.attributes.text("reason");
  if (reason == kUserCast) return {"user", "the program calls cast"};
  if (reason != kPromotionCast && reason != kAutocastCast) return explain_rule(cast, outline);

  // A cast is recorded just before the op that it is for. Backward nodes read it only later.
  const auto use = std::ranges::min_element(item.uses, {}, &Wire::user);
  if (use == item.uses.end()) return {reason, "the op that it was for is gone"};
  if (outline[use->user].node == nullptr) {
    return {reason, "it gives the output " + outline.name(use->user) + " its type"};
  }
  if (reason == kAutocastCast) return explain_autocast(cast, outline, *use);
  return {reason,
          absl::StrCat("for ", outline.name(use->user), " (", outline.op_name(use->user),
                       "), whose operands promote to ", to_string(cast.to)),
          outline.op_name(use->user)};
}

}  // namespace plait::internal::cli
