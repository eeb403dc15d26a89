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

namespace plait::internal {

enum class Op : uint16_t {
#define PLAIT_UNARY(name, ...) name,
#define PLAIT_BINARY(name, ...) name,
#define PLAIT_OP(name, ...) name,
#include "plait/graph/elementwise.def"
#include "plait/graph/ops.def"
};

enum class Family : uint8_t {
  source,
  elementwise,
  view,
  reduction,
  indexing,
  contraction,
  linalg,
  spectral,
  composite,  // defined by its decomposition into other ops
  call,       // applies the graph in its attribute `body`
  control,    // decides what runs, and when
  collective,
  custom,  // a user's code, found by name
};

// The element types that an op's data operands may have. elementwise.def explains them.
enum class Domain : uint8_t { any, numeric, floating, integral, truth };

// Which axes an op works on, from which vmap and data_parallel take their rules. With all but
// `none`, the op takes further leading axes and treats each position on them by itself.
enum class Batching : uint8_t {
  none,          // no generic rule: the op has no operand, holds graphs, or is a user's
  broadcasting,  // each element by itself, of operands that broadcast as in NumPy
  pointwise,     // each element by itself, of operands of one rank
  named_axes,    // those in its attribute `axis` or `axes`
  lines,         // the same, but no sum of parts gives the result: a scan or a sort
  last_axis,     // of the first operand
  matrices,      // the last two of the first operand
  windows,       // a last axis for each `stride`
  resizing,      // a last axis for each `size`
  matmul,        // as dot_general
  convolution,   // as the convolutions
  leading_axes,  // nothing more is known
};

// What a pass may rely on. Rows of the table join several with |.
enum class Trait : uint8_t {
  none = 0,
  // Constant wherever it has a derivative. It needs no derivative rule.
  flat = 1 << 0,
  // In all its data operands together, so its jvp is the op itself. A composite that does not say
  // so takes its linearity from its decomposition.
  linear = 1 << 1,
  // Linear in each of its first two operands, to which any third is added.
  bilinear = 1 << 2,
  commutative = 1 << 3,  // to the bit
  // A composite that selects elements, or whose arithmetic is one primitive, and so rounds once
  // without being widened to f32.
  keeps_halves = 1 << 4,
  backward = 1 << 5,  // the composite that another's derivative rule records
};

constexpr Trait operator|(Trait a, Trait b) {
  return static_cast<Trait>(static_cast<uint8_t>(a) | static_cast<uint8_t>(b));
}

using Types = std::vector<TensorType>;
using TypeRule = Types (*)(const Types& operands, const Attributes& attributes);

struct OpInfo {
  Op op;
  const char* name;
  Family family;
  std::string_view operands;  // as in ops.def
  Domain domain;
  CastClass cast_class;
  Batching batching;
  Trait traits;
  TypeRule type_rule;
  std::string_view attributes;  // names, separated by spaces; a last * stands for any ending

  bool has(Trait trait) const { return (traits | trait) == traits; }
  // Whether it sums products: a contraction, or a composite around one.
  bool contracts() const { return has(Trait::bilinear) && family != Family::elementwise; }
  // Whether operand `index` is one of those that share an element type.
  bool is_data(size_t index) const;
  // Whether data operands of different types promote. Otherwise they do so only under autocast.
  bool promotes() const;
};

std::span<const OpInfo> all_ops();
const OpInfo& info(Op op);
std::optional<Op> find_op(std::string_view name);

// A scalar that takes the type of the op that reads it.
inline bool is_weak(Op op) { return op == Op::literal || op == Op::size; }

// Whether an attribute of this name may hold named sizes.
bool holds_sizes(std::string_view attribute);

bool in_domain(DType dtype, Domain domain);

// The result types. A failure says what is wrong, and leaves naming the op to the caller.
Types infer_types(Op op, const Types& operands, const Attributes& attributes);

// The values of a cast's `reason`. Replay keeps the first two even where they change nothing.
inline constexpr const char* kUserCast = "user";
inline constexpr const char* kRuleCast = "rule";  // made by a derivative or a decomposition
inline constexpr const char* kPromotionCast = "promotion";
inline constexpr const char* kAutocastCast = "autocast";

}  // namespace plait::internal
