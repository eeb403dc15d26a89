// CUDA expressions for instructions, which all schedules share.
//
// A half value is held as a float that it rounds to exactly. In a kernel, `I` is the signed type of
// indices and `N` the unsigned one, and `p0`, `p1`, ... point to the arguments.
#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "plait/exec/plan/ir/kernel.h"

namespace plait::internal {

const char* register_type(DType dtype);
const char* memory_type(DType dtype);
std::string from_memory(const std::string& element, DType dtype);
std::string to_memory(const std::string& value, DType dtype);
std::string literal(Scalar value, DType dtype);

// The typedefs of `I` and `N`: 32 bits if every index and the iteration space allow it.
std::string index_types(const Kernel& kernel);

class ExpressionWriter {
 public:
  // `name` gives the text for an instruction's result.
  ExpressionWriter(const Kernel& kernel, std::vector<const char*> variables,
                   std::function<std::string(int)> name)
      : kernel_(kernel), variables_(std::move(variables)), name_(std::move(name)) {}

  std::string index(const Index& index) const;
  // For any instruction but a reduction or a write.
  std::string value(const Instruction& instruction) const;
  // A load's element as it lies in memory.
  std::string raw_load(const Instruction& load) const;
  // The statement for a store or an accumulate.
  std::string write(const Instruction& instruction) const;

 private:
  std::string element(const Instruction& instruction) const;
  std::string applied(const Instruction& instruction) const;

  const Kernel& kernel_;
  std::vector<const char*> variables_;
  std::function<std::string(int)> name_;
};

}  // namespace plait::internal
