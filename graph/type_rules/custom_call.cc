// A custom call's node holds its result types, since the user's rule may not be at hand.
#include <algorithm>
#include <type_traits>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "plait/graph/core/element.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/custom_signature.h"
#include "plait/graph/type_rules/subgraph.h"

namespace plait::internal {
namespace {

constexpr char kPrefix[] = "user.";

// Its named sizes are among those of the operands.
TensorType parse_type(absl::string_view word, const Types& operands) {
  DimNames names;
  for (const TensorType& operand : operands) {
    for (const int64_t size : operand.shape) names.merge(Dim(size).names());
  }
  for (const DType dtype : kAllDTypes) {
    absl::string_view inside = word;
    if (!absl::ConsumePrefix(&inside, to_string(dtype) + "[") || !absl::ConsumeSuffix(&inside, "]"))
      continue;
    TensorType type{dtype};
    const absl::Status read = guarded([&] {
      for (std::string_view sizes(inside.data(), inside.size()); !sizes.empty();) {
        if (!type.shape.empty()) sizes.remove_prefix(1);
        type.shape.push_back(parse_dim(sizes, names));
      }
    });
    if (read.ok() && to_string(type) == word) return type;
  }
  fail("'results' must be types such as \"f32[2,3] i32[]\".");
}

CustomAttribute custom_attribute(const std::string& name, const Attribute& value) {
  const auto in_word = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  if (name.empty() || !std::ranges::all_of(name, in_word)) {
    fail("the name of an attribute has letters, digits and underscores, unlike '", name, "'.");
  }
  return std::visit(
      [&]<class T>(const T& held) -> CustomAttribute {
        if constexpr (std::is_constructible_v<CustomAttribute, std::in_place_type_t<T>, T>) {
          return held;
        } else {
          fail("the attribute '", name, "' must be a number, a list of integers or a string.");
        }
      },
      value);
}

}  // namespace

CustomSignature signature_of(const Attributes& attributes, Types operands) {
  CustomSignature signature{.operands = std::move(operands)};
  for (const auto& [key, value] : attributes) {
    if (!key.starts_with(kPrefix)) continue;
    const std::string name(absl::StripPrefix(key, kPrefix));
    signature.attributes.emplace(name, custom_attribute(name, value));
  }
  for (const absl::string_view word : absl::StrSplit(attributes.text("results"), ' ')) {
    signature.results.push_back(parse_type(word, signature.operands));
  }
  return signature;
}

Attributes attributes_of(const std::string& name, const CustomSignature& signature) {
  const auto format = [](std::string* out, const TensorType& type) { *out += to_string(type); };
  Attributes attributes = {{"name", name},
                           {"results", absl::StrJoin(signature.results, " ", format)}};
  for (const auto& [key, value] : signature.attributes) {
    attributes.set(kPrefix + key,
                   std::visit([](const auto& held) { return Attribute(held); }, value));
  }
  return attributes;
}

Types custom_call_type(const Types& operands, const Attributes& attributes) {
  if (attributes.text("name").empty()) fail("the name is empty.");
  if (!cast_class_of(attributes)) fail("the attribute 'cast_class' is missing.");
  Types results = signature_of(attributes, operands).results;
  if (attributes.find("core_rank") == nullptr) return results;
  const int64_t core = attributes.integer("core_rank");
  if (operands.empty() || core < 0 || core > operands[0].rank()) {
    fail("it needs a first operand with at least the `core_rank` of ", core, ".");
  }
  const Shape batch = head(operands[0].shape, operands[0].rank() - core);
  for (const Types& types : {operands, results}) {
    for (const TensorType& type : types) {
      if (type.rank() >= std::ssize(batch) && head(type.shape, std::ssize(batch)) == batch)
        continue;
      fail("by its `core_rank`, every operand and result must begin with ", bracketed(batch),
           ", unlike ", to_string(type), ".");
    }
  }
  return results;
}

}  // namespace plait::internal
