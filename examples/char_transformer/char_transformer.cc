// Trains a transformer on the characters of a text's lines, and then writes a line of its own. It
// resumes from the checkpoint if there is one.
#include <algorithm>
#include <cstdio>
#include <fstream>
#include <random>

#include "plait/examples/support.h"
#include "plait/plait.h"

namespace {

using namespace plait;

constexpr int64_t kBytes = 256, kContext = 96, kWidth = 64, kHeads = 4, kLayers = 2, kBatch = 8;
constexpr AdamW kOptimizer;
constexpr CosineSchedule kRate = {
    .peak = 5e-3, .warmup_steps = 10, .total_steps = 2000, .end = 5e-4};

template <class T = Tensor>
struct Block {
  T qkv, mix, up, down;
  PLAIT_TREE(qkv, mix, up, down);
};

template <class T = Tensor>
struct Model {
  T bytes, positions, head;
  std::vector<Block<T>> blocks;
  PLAIT_TREE(bytes, positions, head, blocks);
};

Model<> make_model(const Tensor& key) {
  KeySequence keys(key);
  const auto draw = [&](int64_t out, int64_t in) { return xavier_uniform(keys.next(), {out, in}); };
  Model<> model = {draw(kBytes, kWidth), draw(kContext, kWidth), draw(kBytes, kWidth)};
  for (int i = 0; i < kLayers; ++i) {
    model.blocks.push_back({draw(3 * kWidth, kWidth), draw(kWidth, kWidth),
                            draw(4 * kWidth, kWidth), draw(kWidth, 4 * kWidth)});
  }
  return model;
}

// For the bytes [batch, t] from position `start` on. `attend` gets a layer's number, its queries,
// and its keys and values in one tensor.
Tensor logits(const Model<>& model, const Tensor& bytes, const Tensor& start, const auto& attend) {
  const Dim n = bytes.dim(0), t = bytes.dim(1);
  Tensor x = embedding(model.bytes, bytes) + dynamic_slice(model.positions, 0, start, t);
  for (int i = 0; const Block<>& block : model.blocks) {
    const Tensor rows = reshape(linear(rms_norm(x), block.qkv), {n, t, 3, kHeads, kWidth / kHeads});
    const Tensor qkv = transpose(rows, {2, 0, 3, 1, 4});
    const Tensor heads = attend(i++, select(qkv, 0, 0), slice(qkv, 0, 1));
    x += linear(flatten(swap_axes(heads, 1, 2), 2), block.mix);
    x += linear(gelu(linear(rms_norm(x), block.up)), block.down);
  }
  return linear(rms_norm(x), model.head);
}

// A line stands between two newlines, and zeros fill it up to the longest in its batch.
Tensor loss(const Model<>& model, const Tensor& lines) {
  const auto attend = [](int, const Tensor& q, const Tensor& kv) {
    return attention(q, select(kv, 0, 0), select(kv, 0, 1), {.causal = true});
  };
  return cross_entropy(logits(model, slice(lines, 1, 0, -1), zeros({}, i64), attend),
                       slice(lines, 1, 1), {.ignore_label = 0});
}

auto train_step(const Model<>& model, const TrainingState& state, const Tensor& lines,
                const Tensor& rate) {
  const auto [value, grads] = value_and_grad(loss)(model, lines);
  const auto next = kOptimizer.update(model, clip_grad_norm(grads, 1).first, state, rate);
  return std::tuple(next.first, next.second, value);
}

auto sample_step(const Model<>& model, std::vector<Tensor> cache, const Tensor& byte,
                 const Tensor& position, const Tensor& key) {
  const auto attend = [&](int layer, const Tensor& q, const Tensor& kv) {
    const Tensor& all = cache[layer] = dynamic_update_slice(cache[layer], -2, position, kv);
    return attention(q, select(all, 0, 0), select(all, 0, 1), {.mask = iota(kContext) <= position});
  };
  const Tensor scores = logits(model, reshape(byte, {1, 1}), position, attend);
  return std::pair(cache, random_categorical(key, scores / 0.7));
}

// Seeded by the step, so that a resumed run sees the same batches.
Array batch_at(int64_t step, const std::vector<std::string>& lines) {
  std::mt19937 random(step);
  std::vector<std::string> rows(kBatch);
  for (std::string& row : rows) row = lines[random() % lines.size()];
  const int64_t longest = std::ssize(std::ranges::max(rows, {}, &std::string::size));
  std::vector<uint8_t> bytes(kBatch * longest);
  for (int i = 0; i < kBatch; ++i) std::ranges::copy(rows[i], &bytes[i * longest]);
  return Array::from_values({i64, {kBatch, longest}}, bytes).value();
}

Model<Array> train(const std::string& text, const std::string& checkpoint, int64_t steps) {
  std::vector<std::string> lines;
  std::ifstream file(text);
  for (std::string line; std::getline(file, line);) {
    if (!line.empty()) lines.push_back(('\n' + line + '\n').substr(0, kContext + 1));
  }
  if (lines.empty()) throw Error("cannot read a line from " + text);

  Model<Array> model = jit(make_model)(make_key(0)).value();
  auto state = kOptimizer.initial_state(model).value();
  int64_t done = 0;
  if (const auto saved = load_tree(std::pair(model, state), checkpoint);
      !absl::IsNotFound(saved.status())) {
    std::tie(model, state) = saved.value().tree;
    done = std::stoll(saved->metadata.at("step"));
  }
  const auto step = jit(train_step, {.donate = {{"arg0", "out.0"}, {"arg1", "out.1"}}},
                        {{"arg2", {{1, Dim("t", {.min = 2, .max = kContext + 1})}}}});
  for (Array value; done < steps;) {
    std::tie(model, state, value) = step(model, state, batch_at(done, lines), kRate(done)).value();
    ++done;
    if (done % 20 != 0 && done < steps) continue;
    std::printf("step %ld: loss %.3f\n", done, value.to_vector<double>().value()[0]);
    examples::check(
        save_tree(std::pair(model, state), checkpoint, {{"step", std::to_string(done)}}));
  }
  return model;
}

void sample(const Model<Array>& model) {
  const auto step = jit(sample_step, {.donate = {{"arg1", "out.0"}}});
  std::vector cache(kLayers,
                    Array::zeros({f32, {2, 1, kHeads, kContext, kWidth / kHeads}}).value());
  std::printf("sample: ");
  for (int position = 0, byte = '\n'; position < kContext; ++position) {
    Array drawn;
    std::tie(cache, drawn) = step(model, cache, byte, position, make_key(position + 1)).value();
    byte = drawn.to_vector<int>().value()[0];
    if (byte == '\n') break;
    std::putchar(byte < ' ' ? '?' : byte);
  }
  std::putchar('\n');
}

}  // namespace

int main(int argc, char** argv) try {
  using examples::from_users_folder;
  if (argc != 4) throw Error("usage: char_transformer TEXT CHECKPOINT.safetensors STEPS");
  sample(train(from_users_folder(argv[1]), from_users_folder(argv[2]), std::stoll(argv[3])));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
