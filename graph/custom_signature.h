// What one use of a user's op takes and gives.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "plait/graph/core/error.h"
#include "plait/graph/core/type.h"

namespace plait {

// Constants of a call, which its node stores. A name has letters, digits and underscores.
using CustomAttribute = std::variant<bool, int64_t, double, std::vector<int64_t>, std::string>;
using CustomAttributes = std::map<std::string, CustomAttribute>;

struct CustomSignature {
  std::vector<TensorType> operands;
  CustomAttributes attributes;
  std::vector<TensorType> results;  // empty for the type rule, which gives them

  // Throws an Error unless the call has this attribute, and it is a `T`.
  template <class T>
  const T& attribute(const std::string& name) const {
    const auto entry = attributes.find(name);
    if (entry == attributes.end()) throw Error("the attribute '" + name + "' is missing.");
    if (const T* value = std::get_if<T>(&entry->second)) return *value;
    throw Error("the attribute '" + name +
                "' is of another type. 1 is an integer, and 1.0 a double.");
  }
};

namespace internal {

class Attributes;

// Between a signature and the attributes of its custom_call node.
CustomSignature signature_of(const Attributes& attributes, std::vector<TensorType> operands);
Attributes attributes_of(const std::string& name, const CustomSignature& signature);

}  // namespace internal
}  // namespace plait
