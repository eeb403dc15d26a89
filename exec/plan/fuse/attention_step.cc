// The call of cuDNN for a lowered attention node. It reads operands where they are, if it can.
#include <algorithm>
#include <array>

#include "plait/exec/plan/fuse/steps.h"
#include "plait/exec/plan/ir/layout.h"
#include "plait/exec/plan/lower/library_calls.h"
#include "plait/exec/plan/lower/matmul.h"

namespace plait::internal {
namespace {

// `shape` is [batch, heads, tokens, width]. cuDNN reads 16 bytes at a time, and takes no broadcast.
std::optional<HeadStrides> head_strides(const Index& layout, const Shape& shape) {
  constexpr int64_t kAlignment = 8;
  std::optional<Ints> steps = strides_of(layout, 4);
  if (!steps || (*steps)[3] != 1 || layout.constant() % kAlignment != 0) return std::nullopt;
  Ints order = {0, 1, 2};
  std::ranges::stable_sort(order, {}, [&](int64_t axis) { return (*steps)[axis]; });
  int64_t span = shape[3];
  for (const int64_t axis : order) {
    if (shape[axis] == 1) continue;
    if ((*steps)[axis] < span || (*steps)[axis] % kAlignment != 0) return std::nullopt;
    span = (*steps)[axis] * shape[axis];
  }
  // An axis of size 1 has no stride of its own, so it gets the one it would have in row-major
  // order.
  for (const int64_t axis : {2, 1, 0}) {
    if (shape[axis] > 1) continue;
    (*steps)[axis] = axis == 0 ? span : (*steps)[axis + 1] * shape[axis + 1];
  }
  return HeadStrides{(*steps)[0], (*steps)[1], (*steps)[2]};
}

// Collects the arguments of an attention step, and their strides.
class AttentionArguments {
 public:
  explicit AttentionArguments(Storage& storage) : storage_(storage) {}

  HeadStrides read(ValueId value) {
    const auto fits = [&](const StoredValue& at) {
      return head_strides(at.layout, shape(value)).has_value();
    };
    const StoredValue at = storage_.require(value, row_major_layout(shape(value)), fits);
    list.push_back({at.buffer, at.layout.constant()});
    return head_strides(at.layout, shape(value)).value();
  }

  // These two use a dense layout with heads and tokens in the same order as `model`. Heads that
  // came from splitting a token's features can then be joined again without a copy.
  HeadStrides read_like(ValueId value, const HeadStrides& model) {
    list.push_back({storage_.require(value, layout_like(value, model))});
    return head_strides(layout_like(value, model), shape(value)).value();
  }
  HeadStrides write_like(ValueId value, const HeadStrides& model) {
    list.push_back(storage_.written(value, layout_like(value, model)));
    return head_strides(layout_like(value, model), shape(value)).value();
  }

  HeadStrides write_at(ValueId value, const StoredValue& at) {
    storage_.place_at(value, at);
    list.push_back({at.buffer, at.layout.constant(), true});
    return head_strides(at.layout, shape(value)).value();
  }

  void read_dense(ValueId value) { list.push_back({storage_.require_row_major(value)}); }
  void write_dense(ValueId value) { list.push_back(storage_.written_row_major(value)); }

  std::vector<Argument> list;

 private:
  const Shape& shape(ValueId value) const { return storage_.values().type(value).shape; }
  Index layout_like(ValueId value, const HeadStrides& model) const {
    return dense_layout(shape(value), model.head < model.token ? Ints{0, 2, 1, 3} : range(4));
  }

  Storage& storage_;
};

// Where the results of `node` belong in a concat that consists of nothing else, as the gradient of
// a packed projection does.
struct Packing {
  ValueId concat = 0;
  std::vector<Index> layouts;  // by result
};

std::optional<Packing> find_packing(const Node& node, const ValueTable& values) {
  Packing packing;
  for (const ValueId result : node.results) {
    ViewPath path;
    ValueId part = result;
    const Node* reader = values.sole_reader(part);
    while (reader != nullptr && (reader->op == Op::reshape || reader->op == Op::transpose)) {
      path.push_back(reader);
      part = reader->results[0];
      reader = values.sole_reader(part);
    }
    if (reader == nullptr || reader->op != Op::concat ||
        reader->operands.size() != node.results.size() ||
        (!packing.layouts.empty() && reader->results[0] != packing.concat)) {
      return std::nullopt;
    }
    packing.concat = reader->results[0];
    Indices indices =
        unflatten_index(position_after(values.graph(), result, {{0}, {1}, {2}, {3}}, path),
                        values.type(part).shape);
    const int64_t axis = reader->attributes.integer("axis");
    for (auto earlier = reader->operands.begin(); *earlier != part; ++earlier) {
      indices[axis] = indices[axis] + values.type(*earlier).shape[axis];
    }
    packing.layouts.push_back(flatten_index(indices, values.type(packing.concat).shape));
    if (!head_strides(packing.layouts.back(), values.type(result).shape)) return std::nullopt;
  }
  return packing;
}

void write_gradients(const Node& node, Attention& call, AttentionArguments& arguments,
                     Storage& storage) {
  const std::array gradients = {&call.query_gradient, &call.key_gradient, &call.value_gradient};
  const std::optional<Packing> packing = find_packing(node, storage.values());
  if (!packing) {
    const std::array models = {call.query, call.key, call.value};
    for (size_t i = 0; i < gradients.size(); ++i) {
      *gradients.at(i) = arguments.write_like(node.results[i], models.at(i));
    }
    return;
  }
  const int buffer = storage.place(packing->concat,
                                   row_major_layout(storage.values().type(packing->concat).shape));
  for (size_t i = 0; i < gradients.size(); ++i) {
    *gradients.at(i) = arguments.write_at(node.results[i], {buffer, packing->layouts[i]});
  }
}

}  // namespace

Step attention_step(const Node& node, Storage& storage) {
  Attention call = describe_attention(node.op, node.attributes,
                                      storage.values().graph().types_of(node.operands));
  AttentionArguments arguments(storage);
  const size_t first = call.backward ? 1 : 0;
  call.query = arguments.read(node.operands[first]);
  call.key = arguments.read(node.operands[first + 1]);
  call.value = arguments.read(node.operands[first + 2]);
  if (call.backward) {
    call.output = arguments.read_like(node.operands[4], call.query);
    arguments.read_dense(node.operands[5]);
    write_gradients(node, call, arguments, storage);
    call.output_gradient = arguments.read_like(node.operands[0], call.query);
  } else {
    call.output = arguments.write_like(node.results[0], call.query);
    arguments.write_dense(node.results[1]);
  }
  if (!call.bias.empty()) arguments.read_dense(node.operands.back());
  return {call, std::move(arguments.list)};
}

}  // namespace plait::internal
