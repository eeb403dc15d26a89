// A graph that uses every feature of the formats, and checks that both forms share.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "gmock/gmock.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/io/text.h"
#include "plait/graph/ir.h"

namespace plait::internal {

inline constexpr std::string_view kSample = R"plait(plait 2
graph {
  transform "autocast(f16)"
  transform "grad"
  input %x: f32[2,3] trainable
  input %"not used": i64[] frozen
  %2: f16[2,3] = cast(%x) {reason="autocast"} pinned @"model.cc":42 scope="block/mlp"
  %3: f16[3] = constant() {value=array(0.1, -0.0, -inf)}
  %4: f16[2,3] = multiply(%2, %3) @"model.cc":43 made_by="grad" forward=%2
  %5: f16[3] = sum(%4) {axes=[0]}
  %6: f32[1,3] = full() {value=nan}
  %7: f32[2,3], %8: f32[1,3], %9: f32[1,3] = group_norm_backward(%x, %x, %6) {axes=[1], epsilon=1e-05}
  %10: bool[] = literal() {value=true}
  %11: f32[4,3] = concat(%x, %7) {axis=0}
  output loss = %5
  output grad.x = %11
}
)plait";

inline Graph parse(std::string_view text) { return value_or_throw(parse_text(text)); }

inline void add_constant(GraphData& graph, const Array& array) {
  const ValueId value =
      graph.add_node({.op = Op::constant, .attributes = {{"value", array}}}).results[0];
  graph.outputs.push_back({absl::StrCat("c", value), value});
}

// Arbitrary bits, so floats include subnormals and NaNs with payloads.
inline Array noise(const TensorType& type, uint32_t seed = 1) {
  std::string bytes(type.num_bytes(), '\0');
  for (char& byte : bytes) {
    seed = seed * 1664525 + 1013904223;
    byte = static_cast<char>(type.dtype == boolean ? seed >> 31 : seed >> 24);
  }
  return value_or_throw(Array::from_bytes(type, bytes.data(), bytes.size()));
}

inline void expect_identical(const absl::StatusOr<Graph>& actual, const Graph& expected) {
  ASSERT_TRUE(actual.ok()) << actual.status();
  const GraphData& a = actual->data();
  const GraphData& b = expected.data();
  ASSERT_TRUE(same_nodes(a, b));
  EXPECT_TRUE(actual->inputs() == expected.inputs());
  EXPECT_TRUE(actual->outputs() == expected.outputs());
  EXPECT_TRUE(a.transforms == b.transforms);
  EXPECT_TRUE(a.roles == b.roles);
  for (size_t i = 0; i < a.nodes.size(); ++i) {
    ASSERT_TRUE(a.nodes[i].provenance == b.nodes[i].provenance) << "node " << i;
  }
}

inline void expect_error(const absl::Status& status, const std::string& part) {
  EXPECT_THAT(std::string(status.message()), testing::HasSubstr(part));
}

}  // namespace plait::internal
