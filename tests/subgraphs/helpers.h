// What the tests of ops with subgraphs share.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <source_location>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "plait/plait.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"
#include "plait/tests/support/graphs.h"

namespace plait::test {

using internal::Op;
using Pair = std::pair<Tensor, Tensor>;
using Tensors = std::vector<Tensor>;
// One type for all, so that each transform is compiled once.
using Unary = std::function<Tensor(const Tensor&)>;
using Binary = std::function<Tensor(const Tensor&, const Tensor&)>;

inline Array floats(const Shape& shape, const std::vector<double>& values) {
  return make_array({f32, shape}, values);
}

inline Unary total_of(const Unary& fn) {
  return [fn](const Tensor& x) { return sum(fn(x)); };
}

inline Unary slope_of(const Unary& fn) {
  return [fn](const Tensor& x) { return jvp(fn, std::tuple(x), std::tuple(ones_like(x))).second; };
}

// The graph that the only live node of `op` holds as `name`.
inline Graph held_by(const Graph& graph, Op op, const char* name = "body") {
  const std::vector<internal::Node> nodes = nodes_of(graph, op);
  if (nodes.size() != 1) throw Error("expected one " + std::string(info(op).name));
  return nodes[0].attributes.graph(name);
}

// Whether tracing `body` fails at the caller's line, with each of `parts` in the message.
inline ::testing::AssertionResult is_rejected(
    const std::function<void()>& body, std::vector<std::string_view> parts,
    std::source_location location = std::source_location::current()) {
  const std::string line = location.file_name() + (":" + std::to_string(location.line())) + ": ";
  parts.push_back(line);
  const auto traced = [&] {
    body();
    return zeros({});
  };
  return fails_with(capture(traced).status(), parts);
}

}  // namespace plait::test
