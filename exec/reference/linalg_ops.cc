// The primitives of linear algebra, in f64.
#include "plait/exec/linalg/host_linalg.h"
#include "plait/exec/reference/evaluation.h"

namespace plait::internal {
namespace {

// Of a matrix without elements. Only bases and orders have any, and those are the identity.
Array trivial_result(Op op, const TensorType& type) {
  std::vector<int64_t> values(type.num_elements());
  for (int64_t i = 0; i < std::ssize(values) && op != Op::cholesky; ++i) {
    const int64_t side = type.shape.back();
    values[i] = op == Op::pivot_order ? i % side : (i % side == i / side % side ? 1 : 0);
  }
  return is_float(type.dtype) ? rounded(Reals(values.begin(), values.end()), type)
                              : rounded(values, type);
}

}  // namespace

std::vector<Array> evaluate_linalg(const Node& node, const std::vector<Array>& operands,
                                   const Types& types) {
  std::vector<Array> results;
  if (operands.back().type().num_elements() == 0) {
    for (const TensorType& type : types) results.push_back(trivial_result(node.op, type));
    return results;
  }
  const auto wide = [](const TensorType& type) {
    return is_float(type.dtype) ? TensorType{f64, type.shape} : type;
  };
  std::vector<Array> arrays;
  Types operand_types;
  for (const Array& x : operands) {
    operand_types.push_back(wide(x.type()));
    arrays.push_back(is_float(x.dtype()) ? rounded(widened<double>(x), wide(x.type())) : x);
  }
  for (const TensorType& type : types) arrays.push_back(allocate_host_array(wide(type)));
  std::vector<void*> arguments;
  for (const Array& array : arrays) arguments.push_back(data_of(array));
  const LinalgCall call = describe_linalg(node.op, node.attributes, operand_types);
  run_linalg(call, arguments, 0, call.batch);
  for (const TensorType& type : types) {
    const Array& result = arrays[operands.size() + results.size()];
    results.push_back(result.type() == type ? result : rounded(widened<double>(result), type));
  }
  return results;
}

}  // namespace plait::internal
