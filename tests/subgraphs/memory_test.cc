// Checkpoints and vmap in chunks: the same values in less memory.
#include <tuple>

#include "plait/exec/report.h"
#include "plait/rewrite/simplify/final.h"
#include "plait/tests/subgraphs/helpers.h"

namespace plait::test {
namespace {

class Memory : public BackendTest {};
PLAIT_INSTANTIATE_ON_BACKENDS(Memory);

int64_t arena_bytes(const Graph& graph, Device device) {
  return internal::planned_memory(graph, {.device = device}).arena;
}

// Eight blocks of eight layers.
Binary deep_loss(bool with_checkpoints) {
  return [=](const Tensor& w, const Tensor& input) {
    const Unary block = [&](Tensor x) {
      for (int i = 0; i < 8; ++i) x = tanh(matmul(x, w));
      return x;
    };
    Tensor x = input;
    for (int i = 0; i < 8; ++i) x = with_checkpoints ? checkpoint(block)(x) : block(x);
    return sum(x);
  };
}

TEST(Checkpoint, LowersThePlannedPeak) {
  const auto graph = [](bool with_checkpoints) {
    return value_of(capture(grad(deep_loss(with_checkpoints)), TensorType{f32, {64, 64}},
                            TensorType{f32, {4096, 64}}));
  };
  // 64 activations, against 8 at the blocks' ends and 8 of one block.
  for (const Device device : {cpu(), cuda()}) {
    EXPECT_LT(arena_bytes(graph(true), device), arena_bytes(graph(false), device) / 3);
  }
}

TEST(Checkpoint, ItsOnlyResidualsAreItsOperands) {
  const Graph graph =
      value_of(capture(deep_loss(true), TensorType{f32, {4, 4}}, TensorType{f32, {2, 4}}));
  // The loss, the weight and the input of each block.
  EXPECT_EQ(value_of(vjp(value_of(simplify(graph)))).forward.outputs().size(), 10);
}

TEST_P(Memory, ACheckpointKeepsTheGradient) {
  const Array w = random_array({f32, {4, 4}}, 1);
  const Array x = random_array({f32, {2, 4}}, 2);
  EXPECT_TRUE(is_close(run(grad(deep_loss(true)), w, x), run(grad(deep_loss(false)), w, x)));
}

TEST_P(Memory, R26ACheckpointDrawsTheSameMaskAgain) {
  const auto value_and_slopes = [](const Binary& f) -> Binary {
    return [f](const Tensor& x, const Tensor& key) {
      const auto [y, pullback] = vjp<0>(f, x, key);
      return stack({y, std::get<0>(pullback(ones_like(y)))});
    };
  };
  const Binary drop = [](const Tensor& x, const Tensor& key) {
    return dropout(x, 0.5, reuse_key(key));
  };
  const Binary twice = [&](const Tensor& x, const Tensor& key) {
    return stack({drop(x, key), drop(x, key)});
  };
  const auto for_each_key = [](const Binary& f) -> Binary {
    return [f](const Tensor& x, const Tensor& key) {
      return vmap(f, {.in_axes = {none, 0}})(x, random_split(key, 3));
    };
  };
  const Binary checked = value_and_slopes(checkpoint(drop));
  const Array x = filled_array({f32, {256}}, 1);
  EXPECT_TRUE(is_identical(run(checked, x, make_key(1)), run(twice, x, make_key(1))));
  EXPECT_TRUE(is_identical(run(for_each_key(checked), x, make_key(1)),
                           run(for_each_key(twice), x, make_key(1))));
}

TEST_P(Memory, ChunksOfAnySizeGiveTheSameResults) {
  const auto example = [](const Tensor& w, const Tensor& x) {
    return std::tuple(sin(x) * w, w + 1, w * 2);
  };
  const Array w = random_array({f32, {3}}, 1);
  for (const int64_t batch : {0, 1, 6, 7}) {
    const Array x = random_array({f32, {3, batch}}, 2);
    VmapOptions options = {.in_axes = {none, 1}, .out_axes = {1, none, 0}};
    const Arrays expected = run(vmap(example, options), w, x);
    for (const int64_t chunk_size : {1, 3, 4, 7, 9}) {
      options.chunk_size = chunk_size;
      EXPECT_TRUE(is_close(run(vmap(example, options), w, x), expected)) << batch << chunk_size;
    }
  }
}

TEST(Chunks, HaveAGraphFormAndAPositiveSize) {
  const Unary f = [](const Tensor& x) { return sin(x); };
  const Graph example = value_of(capture(f, TensorType{f32, {2}}));
  EXPECT_TRUE(
      is_same_graph(value_of(vmap(example, {.size = 7, .axes = {{"arg0", 0}}, .chunk_size = 3})),
                    value_of(capture(vmap(f, {.chunk_size = 3}), TensorType{f32, {7, 2}}))));
  EXPECT_TRUE(is_rejected([&] { vmap(f, {.chunk_size = 0})(ones({2})); }, {"at least 1, not 0"}));
}

// Whether a scan of the graph, as it is run, stacks anything.
bool stacks(const Graph& graph) {
  const Graph simplified(internal::simplify_for_execution(graph.data(), false));
  EXPECT_EQ(verify(simplified), absl::OkStatus());
  return std::ranges::any_of(nodes_of(simplified, Op::scan), [](const internal::Node& scan) {
    return std::ssize(scan.results) > scan.attributes.integer("carries");
  });
}

TEST_P(Memory, SumsOverTheBatchAreTakenChunkByChunk) {
  const Unary example = [](const Tensor& x) { return sin(x); };
  const std::vector<Unary> sums = {
      [](const Tensor& y) { return sum(y, 0); },
      [](const Tensor& y) { return sum(y); },
      [](const Tensor& y) { return sum(y, {0, 2}, true); },
      [](const Tensor& y) { return sum(cast(y, f64), 0); },
      [](const Tensor& y) { return sum(transpose(y, {2, 0, 1}), {1, 2}); },
      [](const Tensor& y) { return sum(flatten(y)); },
      [](const Tensor& y) { return sum(flatten(y, 1), 0) + sum(y * y); },
      [](const Tensor& y) { return sum(amax(y, 1), 0); },
      [](const Tensor& y) { return cast(sum(y > 0, 0), f32); },
      [](const Tensor& y) { return sum(1 - y / 4, 0); },
  };
  for (const auto& [batch, chunk_size] : {std::pair(6, 2), {11, 3}, {5, 4}}) {
    const Array x = random_array({f32, {batch, 2, 4}}, 1);
    for (size_t i = 0; i < sums.size(); ++i) {
      const Unary chunked = [&, size = chunk_size](const Tensor& xs) {
        return sums[i](vmap(example, {.chunk_size = size})(xs));
      };
      const Unary whole = [&](const Tensor& xs) { return sums[i](sin(xs)); };
      EXPECT_FALSE(stacks(value_of(capture(chunked, x)))) << i;
      EXPECT_TRUE(is_close(run(chunked, x), run(whole, x), {.computed_in = f32})) << i;
    }
  }
}

TEST_P(Memory, OtherReadersOfChunksGetTheWholeBatch) {
  const std::vector<Unary> readers = {
      [](const Tensor& y) { return sum(y, 1); },
      [](const Tensor& y) { return y - sum(y, 0); },
      [](const Tensor& y) { return sum(reshape(y, {4, 7}), 0); },
      [](const Tensor& y) { return sum(amax(y, 0)); },
  };
  const Array x = random_array({f32, {7, 4}}, 1);
  const Unary twice = [](const Tensor& row) { return 2 * row; };
  for (const Unary& reader : readers) {
    const Unary chunked = [&](const Tensor& xs) {
      return reader(vmap(twice, {.chunk_size = 2})(xs));
    };
    const Unary whole = [&](const Tensor& xs) { return reader(2 * xs); };
    EXPECT_TRUE(is_close(run(chunked, x), run(whole, x)));
  }
}

// In f16 the sum would stall at 2048.
TEST_P(Memory, AChunkedSumOfHalvesIsRoundedOnce) {
  const Unary f = [](const Tensor& xs) {
    return sum(vmap(Unary([](const Tensor& x) { return abs(x); }), {.chunk_size = 1})(xs), 0);
  };
  EXPECT_TRUE(
      is_identical(run(f, filled_array({f16, {2100}}, -1))[0], make_array({f16, {}}, {2100})));
}

Binary mean_clipped_gradient(std::optional<int64_t> chunk_size) {
  return [=](const Tensor& weight, const Tensor& xs) {
    const Binary loss = [](const Tensor& w, const Tensor& x) { return sum(tanh(matmul(x, w))); };
    const Binary clipped = [&](const Tensor& w, const Tensor& x) {
      const Tensor gradient = grad(loss)(w, x);
      return gradient / maximum(norm2(gradient), 1);
    };
    return mean(vmap(clipped, {.in_axes = {none, 0}, .chunk_size = chunk_size})(weight, xs), 0);
  };
}

TEST_P(Memory, ClippedGradientsInChunks) {
  const Array w = random_array({f32, {5, 4}}, 1);
  const Array x = random_array({f32, {11, 3, 5}}, 2);
  EXPECT_TRUE(is_close(run(mean_clipped_gradient(4), w, x), run(mean_clipped_gradient({}), w, x)));
}

TEST(Chunks, KeepThePlannedMemoryBoundedAsTheBatchGrows) {
  const TensorType w = {f32, {256, 256}};
  for (const Device device : {cpu(), cuda()}) {
    const auto arena = [&](int64_t batch, std::optional<int64_t> chunk_size) {
      return arena_bytes(
          value_of(capture(mean_clipped_gradient(chunk_size), w, TensorType{f32, {batch, 4, 256}})),
          device);
    };
    EXPECT_EQ(arena(1024, 8), arena(64, 8));
    EXPECT_LT(arena(1024, 8), arena(1024, {}) / 32);
    // With a remainder the examples in whole chunks may be copied, but never their gradients.
    EXPECT_LE(arena(1027, 8), arena(67, 8) + TensorType({f32, {1024, 4, 256}}).num_bytes());
  }
}

}  // namespace
}  // namespace plait::test
