#include "plait/exec/by_name.h"

#include <set>
#include <string_view>
#include <utility>

#include "plait/graph/core/buffer.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/core/nearest_name.h"
#include "plait/graph/core/sizes.h"

namespace plait {
namespace {

using internal::fail;
using internal::guarded;
using ArraysByName = std::map<std::string, Array>;

std::vector<Array> selected(const std::string& call, const std::vector<NamedType>& wanted,
                            const ArraysByName& arrays) {
  std::vector<Array> in_order;
  in_order.reserve(wanted.size());
  for (const auto& [name, type] : wanted) {
    const auto entry = arrays.find(name);
    if (entry == arrays.end()) {
      ArraysByName spare = arrays;
      for (const NamedType& other : wanted) spare.erase(other.name);
      std::vector<std::string> names;
      for (const auto& [other, array] : spare) names.push_back(other);
      fail(call, ": there is no array '", name, "'.", internal::did_you_mean(name, names));
    }
    // A run checks named sizes.
    if (entry->second.type() != type && !internal::any_named(type.shape)) {
      internal::data_of(entry->second);  // An entry that a file could not give says why.
      fail(call, ": '", name, "' must be ", to_string(type), ", but is ",
           to_string(entry->second.type()), ".");
    }
    in_order.push_back(entry->second);
  }
  return in_order;
}

// The first array whose name starts with `prefix` and is not wanted, or null.
const std::string* find_unwanted(const std::vector<NamedType>& wanted, const ArraysByName& arrays,
                                 const std::string& prefix) {
  std::set<std::string_view> names;
  for (const NamedType& one : wanted) names.insert(one.name);
  for (const auto& [name, array] : arrays) {
    if (name.starts_with(prefix) && !names.contains(name)) return &name;
  }
  return nullptr;
}

}  // namespace

absl::StatusOr<ArraysByName> internal::map_of_leaves(const std::string& call,
                                                     const Leaves<Array>& leaves) {
  return guarded([&] {
    ArraysByName arrays;
    for (size_t i = 0; i < leaves.paths.size(); ++i) {
      if (!arrays.emplace(leaves.paths[i], leaves.values[i]).second) {
        fail(call, ": two leaves are both called '", leaves.paths[i], "'.");
      }
    }
    return arrays;
  });
}

absl::StatusOr<std::vector<Array>> internal::leaves_under(const std::string& call,
                                                          const std::string& prefix,
                                                          const std::vector<NamedType>& leaves,
                                                          const ArraysByName& arrays) {
  return guarded([&] {
    std::vector<Array> in_order = selected(call, leaves, arrays);
    if (const std::string* unwanted = find_unwanted(leaves, arrays, prefix)) {
      fail(call, ": the tree has no place for the array '", *unwanted, "'.");
    }
    return in_order;
  });
}

absl::StatusOr<std::vector<Array>> select_by_name(const std::vector<NamedType>& wanted,
                                                  const ArraysByName& arrays) {
  return guarded([&] { return selected("select_by_name", wanted, arrays); });
}

absl::StatusOr<ArraysByName> run_by_name(const Program& program, const ArraysByName& inputs,
                                         const Stream& stream, std::source_location location) {
  return guarded([&] {
    const std::string call =
        absl::StrCat(location.file_name(), ":", location.line(), ": run_by_name");
    const std::vector<Array> in_order = selected(call, program.inputs(), inputs);
    if (in_order.size() < inputs.size()) {
      fail(call, ": the program has no input '", *find_unwanted(program.inputs(), inputs, ""),
           "'. To leave arrays unused, pass select_by_name(program.inputs(), arrays) to run.");
    }
    std::vector<Array> results = internal::value_or_throw(program.run(in_order, stream, location));
    ArraysByName outputs;
    for (size_t i = 0; i < results.size(); ++i) {
      outputs.emplace(program.outputs()[i].name, std::move(results[i]));
    }
    return outputs;
  });
}

}  // namespace plait
