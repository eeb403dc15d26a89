#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "plait/graph/type.h"

namespace plait {
namespace internal {
struct GraphData;
}  // namespace internal

struct NamedType {
  std::string name;
  TensorType type;

  bool operator==(const NamedType&) const = default;
};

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

  // For the library's own use, like the constructor above.
  const internal::GraphData& data() const;

 private:
  std::shared_ptr<const internal::GraphData> data_;
};

// Checks that every value is defined once before its uses, and that every node obeys its op's type
// rule. Graphs that come from capture, load and the rewriters have passed this already.
absl::Status verify(const Graph& graph);

}  // namespace plait
