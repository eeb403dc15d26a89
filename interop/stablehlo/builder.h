// Writes the ops of one function of a module. Each method records one op, or none if it would
// change nothing.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "plait/graph/core/scalar.h"
#include "plait/graph/ir.h"
#include "plait/interop/stablehlo/syntax.h"

namespace plait::internal::stablehlo {

struct Value {
  std::string name;
  TensorType type;

  DType dtype() const { return type.dtype; }
  const Shape& shape() const { return type.shape; }
};

using Values = std::vector<Value>;

Types types_of(const Values& values);
std::string name_list(const Values& values);     // "%1, %2"
std::string declarations(const Values& values);  // "%1: tensor<f32>, %2: tensor<i1>"

struct Module {
  std::vector<std::string> functions;
  std::map<std::string, size_t> locations;  // the number of each one's alias
};

class Builder {
 public:
  explicit Builder(Module& module) : module_(module) {}

  Module& module() { return module_; }
  // Later ops come from this source line, and are called `name` within its scope.
  void locate(const Provenance& provenance, const std::string& name);

  // A value that is defined by the signature of a function or a region.
  Value parameter(const TensorType& type);
  // `text` is all that follows the equals sign.
  Values emit(const Types& results, const std::string& text);
  // `head`, and then the types of the operands and the results.
  Values typed(const std::string& head, const Values& operands, const Types& results);
  // An op in MLIR's generic form.
  Values generic(const char* op, const Values& operands, const std::string& attributes,
                 const std::vector<std::string>& regions, const Types& results);
  std::string region(const Types& parameters, const std::function<Values(const Values&)>& body);
  // The region of a reduction or a scatter: `op` of two scalars.
  std::string combiner(const char* op, DType dtype);
  // Ends the function, and returns its ops.
  std::string finish(const Values& results);

  Value full(const TensorType& type, Scalar value);
  Value like(const Value& other, Scalar value) { return full(other.type, value); }
  Value iota(const TensorType& type, int64_t axis);

  // Operands have one shape.
  Value apply(const char* op, const Values& operands);
  Value compare(const char* direction, const Value& a, const Value& b);
  Value compare(const char* direction, const Value& a, Scalar b);
  Value select(const Value& condition, const Value& if_true, const Value& if_false);
  // StableHLO's own, which means Plait's `cast` only where it is exact or rounds an f32.
  Value convert(const Value& x, DType dtype);
  Value widen(const Value& x);

  Value reshape(const Value& x, const Shape& shape);
  Value transpose(const Value& x, const Ints& permutation);
  Value broadcast(const Value& x, const Shape& shape);  // by NumPy's rule
  Value reverse(const Value& x, const Ints& axes);
  Value slice(const Value& x, const Ints& start, const Ints& stop, const Ints& step);
  Value reduce(const char* op, const Value& x, Scalar neutral, const Ints& axes);

  // A bool scalar: whether all indices so far were in range. Empty if there were none to check.
  const std::optional<Value>& in_range() const { return in_range_; }
  void require(const Value& condition);

 private:
  Value reshaping(const char* op, const Value& x, const std::string& attributes, Shape shape);
  void line(const std::string& text);
  void terminate(const char* op, const Values& results);

  Module& module_;
  std::string text_;
  std::string indent_ = "    ";
  std::string location_;
  int64_t next_value_ = 0;
  std::optional<Value> in_range_;
};

}  // namespace plait::internal::stablehlo
