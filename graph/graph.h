#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "plait/graph/core/type.h"

namespace plait {
namespace internal {
struct GraphData;
}  // namespace internal

struct NamedType {
  std::string name;
  TensorType type;

  bool operator==(const NamedType&) const = default;
};

// What an input is for. It decides what the graph forms of the transforms do unless told otherwise.
enum class Role : uint8_t {
  data,       // `vmap` without axes maps it
  trainable,  // a parameter, which all examples share
  frozen,     // the same, but differentiated only if `wrt` names it in full; also a buffer
  key,        // of random numbers: `vmap` splits it into one for each example
};

std::string to_string(Role role);
std::optional<Role> role_named(std::string_view name);

// A captured program: typed SSA with named inputs and outputs. A Graph never changes, is cheap to
// copy and may be shared between threads.
class Graph {
 public:
  // No inputs, nodes or outputs.
  Graph();
  explicit Graph(internal::GraphData data);

  std::vector<NamedType> inputs() const;
  std::vector<NamedType> outputs() const;
  int64_t num_nodes() const;
  // `data`, unless an importer or `with_roles` has given the input another.
  Role role(const std::string& input) const;

  // For the library's own use, like the constructor above.
  const internal::GraphData& data() const;

 private:
  std::shared_ptr<const internal::GraphData> data_;
};

// `graph` with new roles for some inputs. A name also stands for a tree, and the longest one wins.
absl::StatusOr<Graph> with_roles(const Graph& graph, const std::map<std::string, Role>& roles);

// Checks that every value is defined once before its uses, and that every node obeys its op's type
// rule. Graphs that come from capture, load and the rewriters have passed this already.
absl::Status verify(const Graph& graph);

}  // namespace plait
