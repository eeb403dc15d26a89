// The op table: what every op is called, takes and gives.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "plait/graph/attributes.h"
#include "plait/graph/cast_class.h"
#include "plait/graph/core/type.h"

namespace plait {
struct AutocastPolicy;
}

namespace plait::internal {

enum class Op : uint16_t {
#define PLAIT_UNARY(name, ...) name,
#define PLAIT_BINARY(name, ...) name,
#define PLAIT_OP(name, ...) name,
#include "plait/graph/elementwise.def"
#include "plait/graph/ops.def"
#undef PLAIT_UNARY
#undef PLAIT_BINARY
#undef PLAIT_OP
};

enum class Family : uint8_t {
  source,
  elementwise,
  view,
  reduction,
  indexing,
  contraction,
  composite,  // defined by its decomposition into other ops
  call,       // applies the graph in its attribute `body`
  control,    // decides what runs, and when
  collective,
};

// The element types that an op's data operands may have. elementwise.def explains them.
enum class Domain : uint8_t { any, numeric, floating, integral, truth };

using Types = std::vector<TensorType>;
using TypeRule = Types (*)(const Types& operands, const Attributes& attributes);

struct OpInfo {
  Op op;
  const char* name;
  Family family;
  std::string_view operands;  // as in ops.def
  Domain domain;
  CastClass cast_class;
  TypeRule type_rule;
  std::string_view attributes;  // names, separated by spaces

  // Whether operand `index` is one of those that share an element type.
  bool is_data(size_t index) const;
  // Whether data operands of different types promote. Otherwise they do so only under autocast.
  bool promotes() const;
};

std::span<const OpInfo> all_ops();
const OpInfo& info(Op op);
std::optional<Op> find_op(std::string_view name);

// Defined in autocast_policy.cc.
CastClass cast_class_under(const AutocastPolicy& policy, const OpInfo& op);

bool in_domain(DType dtype, Domain domain);

// The result types. A failure says what is wrong, and leaves naming the op to the caller.
Types infer_types(Op op, const Types& operands, const Attributes& attributes);

// The values of a cast's `reason`. Replay keeps the first two even where they change nothing.
inline constexpr const char* kUserCast = "user";
inline constexpr const char* kRuleCast = "rule";  // made by a derivative or a decomposition
inline constexpr const char* kPromotionCast = "promotion";
inline constexpr const char* kAutocastCast = "autocast";

}  // namespace plait::internal
