#include "plait/tests/laws/variants.h"

#include <algorithm>
#include <string>
#include <tuple>
#include <utility>

#include "plait/plait.h"
#include "plait/tests/support/status.h"

namespace plait::test {
namespace {

using Axes = std::vector<std::optional<int64_t>>;

// `graph_of` passes the inputs as one vector.
std::string input_name(size_t index) { return "arg0." + std::to_string(index); }

Sample with_batch_axes(Sample sample, const Mapping& mapping) {
  std::string axes;
  for (size_t i = 0; i < sample.inputs.size(); ++i) {
    const std::optional<int64_t> axis = mapping.axes[i];
    Shape& shape = sample.inputs[i].shape;
    if (axis) shape.insert(shape.begin() + *axis, mapping.batch);
    axes += axis ? std::to_string(*axis) : "-";
  }
  sample.name = "vmap(" + sample.name + ", axes " + axes + " to " +
                std::to_string(mapping.out_axis) + ", batch " + std::to_string(mapping.batch) +
                (mapping.chunk_size ? " by " + std::to_string(*mapping.chunk_size) : "") + ")";
  return sample;
}

// A transform takes a fixed number of arguments, so tensors are passed in this many groups.
constexpr size_t kGroups = 4;

// Puts inputs with the same axis in the same group.
struct Grouping {
  explicit Grouping(const Axes& axes) {
    for (const std::optional<int64_t>& axis : axes) {
      const auto found = std::ranges::find(group_axes, axis);
      group_of.push_back(found - group_axes.begin());
      if (found == group_axes.end()) group_axes.push_back(axis);
    }
    if (group_axes.size() > kGroups) throw Error("too many different axes for one mapping");
    group_axes.resize(kGroups);
  }

  std::vector<Tensors> split(const Tensors& tensors) const {
    std::vector<Tensors> groups(kGroups);
    for (size_t i = 0; i < tensors.size(); ++i) groups[group_of[i]].push_back(tensors[i]);
    return groups;
  }

  Tensors merge(const std::vector<Tensors>& groups) const {
    std::vector<size_t> next(kGroups);
    Tensors tensors;
    for (const size_t group : group_of) tensors.push_back(groups[group][next[group]++]);
    return tensors;
  }

  Axes group_axes;
  std::vector<size_t> group_of;
};

Mapping mapping_for(const Sample& sample, Transform transform) {
  if (transform == Transform::vmap) return per_sample_mapping(sample);
  Mapping mapping = {.axes = Axes(sample.inputs.size()), .batch = 3};
  mapping.axes.back() = std::ssize(sample.inputs.back().shape);
  return mapping;
}

DType low_type(Transform transform) { return transform == Transform::autocast ? f16 : bf16; }

// Also gives `sample` the inputs of the result.
Graph rewrite_once(Sample& sample, Transform transform) {
  if (transform == Transform::autocast || transform == Transform::autocast_bf16) {
    return value_of(autocast(saved_and_loaded(sample), low_type(transform)));
  }
  if (transform == Transform::grad) {
    sample = weighted_sum(sample);
    GradOptions options;
    for (size_t i = 0; i < sample.inputs.size(); ++i) {
      if (is_float(sample.inputs[i].dtype)) options.wrt.push_back(input_name(i));
    }
    return value_of(grad(saved_and_loaded(sample), options));
  }
  const Mapping mapping = mapping_for(sample, transform);
  GraphVmapOptions options = {.size = mapping.batch};
  for (size_t i = 0; i < sample.inputs.size(); ++i) {
    if (const std::optional<int64_t> axis = mapping.axes[i]) options.axes[input_name(i)] = *axis;
  }
  const Graph graph = value_of(vmap(saved_and_loaded(sample), options));
  sample = with_batch_axes(sample, mapping);
  return graph;
}

}  // namespace

Graph saved_and_loaded(const Sample& sample) {
  return value_of(deserialize(value_of(serialize(graph_of(sample)))));
}

Sample in_dtype(Sample sample, DType dtype) {
  for (Input& input : sample.inputs) {
    if (input.dtype == f32) input.dtype = dtype;
  }
  sample.name += " in " + to_string(dtype);
  return sample;
}

Sample weighted_sum(Sample sample) {
  const std::vector<NamedType> outputs = graph_of(sample).outputs();
  const int64_t count = std::ssize(sample.inputs);
  std::vector<size_t> chosen;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!is_float(outputs[i].type.dtype)) continue;
    chosen.push_back(i);
    sample.inputs.push_back({.shape = outputs[i].type.shape, .dtype = outputs[i].type.dtype});
  }
  // Without a float result, the first one selects weights, so that every sample has a gradient.
  const bool selects = chosen.empty();
  if (selects) sample.inputs.push_back({.shape = outputs[0].type.shape, .dtype = f64});
  sample.fn = [fn = sample.fn, count, chosen, selects](const Tensors& x) -> Tensors {
    const Tensors results = fn({x.begin(), x.begin() + count});
    if (selects) return {sum(where(cast(results[0], boolean), x[count], 0))};
    Tensor total = sum(results[chosen[0]] * x[count]);
    for (size_t i = 1; i < chosen.size(); ++i) total += sum(results[chosen[i]] * x[count + i]);
    return {total};
  };
  return sample;
}

Sample gradient_of(Sample sample) {
  sample = weighted_sum(sample);
  sample.name = "grad(" + sample.name + ")";
  sample.fn = [fn = sample.fn](const Tensors& x) {
    Tensors floats;
    for (const Tensor& input : x) {
      if (is_float(input.dtype())) floats.push_back(input);
    }
    // The other inputs reach it through the closure.
    const auto loss = [&](const Tensors& chosen) {
      Tensors inputs = x;
      size_t next = 0;
      for (Tensor& input : inputs) {
        if (is_float(input.dtype())) input = chosen[next++];
      }
      return fn(inputs)[0];
    };
    return grad(loss)(floats);
  };
  return sample;
}

Positions float_inputs(const Sample& sample) {
  Positions positions;
  for (size_t i = 0; i < sample.inputs.size(); ++i) {
    if (is_float(sample.inputs[i].dtype)) positions.push_back(i);
  }
  return positions;
}

Sample jvp_of(Sample sample, const Positions& moving) {
  const int64_t count = std::ssize(sample.inputs);
  for (const size_t i : moving) {
    sample.inputs.push_back({.shape = sample.inputs[i].shape, .dtype = sample.inputs[i].dtype});
  }
  sample.name = "jvp(" + sample.name + ")";
  sample.fn = [fn = sample.fn, count, moving](const Tensors& x) {
    const auto of_moving = [&](const Tensors& chosen) {
      Tensors inputs(x.begin(), x.begin() + count);
      for (size_t i = 0; i < moving.size(); ++i) inputs[moving[i]] = chosen[i];
      return fn(inputs);
    };
    Tensors primals;
    for (const size_t i : moving) primals.push_back(x[i]);
    auto [results, tangents] =
        jvp(of_moving, std::tuple(primals), std::tuple(Tensors(x.begin() + count, x.end())));
    for (const Tensor& tangent : tangents) {
      if (is_float(tangent.dtype())) results.push_back(tangent);
    }
    return results;
  };
  return sample;
}

Sample jvp_of(const Sample& sample) { return jvp_of(sample, float_inputs(sample)); }

Sample derivative_of(const Sample& sample) {
  return sample.no_reverse_mode.empty() ? gradient_of(sample) : jvp_of(sample);
}

Sample under_autocast(Sample sample, DType dtype) {
  sample.name = "autocast(" + sample.name + ", " + to_string(dtype) + ")";
  sample.fn = autocast(sample.fn, dtype);
  return sample;
}

Mapping per_sample_mapping(const Sample& sample) {
  Mapping mapping = {.axes = Axes(sample.inputs.size(), 0)};
  if (mapping.axes.size() > 1) mapping.axes[1] = none;
  return mapping;
}

Sample vmapped(Sample sample, const Mapping& mapping) {
  sample.fn = [fn = sample.fn, grouping = Grouping(mapping.axes), mapping](const Tensors& x) {
    const auto example = [&](const Tensors& a, const Tensors& b, const Tensors& c,
                             const Tensors& d) { return fn(grouping.merge({a, b, c, d})); };
    const std::vector<Tensors> groups = grouping.split(x);
    return vmap(example, {.in_axes = grouping.group_axes,
                          .out_axes = {mapping.out_axis},
                          .chunk_size = mapping.chunk_size})(groups[0], groups[1], groups[2],
                                                             groups[3]);
  };
  return with_batch_axes(std::move(sample), mapping);
}

Sample looped(Sample sample, const Mapping& mapping) {
  sample.fn = [fn = sample.fn, outputs = graph_of(sample).outputs(), mapping](const Tensors& x) {
    std::vector<Tensors> parts(outputs.size());
    for (int64_t example = 0; example < mapping.batch; ++example) {
      Tensors inputs = x;
      for (size_t i = 0; i < x.size(); ++i) {
        if (const std::optional<int64_t> axis = mapping.axes[i]) {
          inputs[i] = select(x[i], *axis, example);
        }
      }
      const Tensors results = fn(inputs);
      for (size_t i = 0; i < results.size(); ++i) parts[i].push_back(results[i]);
    }
    Tensors stacked;
    for (size_t i = 0; i < outputs.size(); ++i) {
      Shape empty = outputs[i].type.shape;
      empty.insert(empty.begin(), 0);
      const Tensor all = parts[i].empty() ? zeros(empty, outputs[i].type.dtype) : stack(parts[i]);
      stacked.push_back(move_axis(all, 0, mapping.out_axis));
    }
    return stacked;
  };
  return with_batch_axes(std::move(sample), mapping);
}

Sample per_sample_gradient_of(const Sample& sample, DType low) {
  const Sample gradient = derivative_of(under_autocast(sample, low));
  return vmapped(gradient, per_sample_mapping(gradient));
}

std::vector<Order> orders_for(const Sample& sample) {
  Order order = {Transform::grad, Transform::vmap, Transform::autocast};
  std::vector<Order> orders = {order};
  while (std::ranges::next_permutation(order).found) orders.push_back(order);
  orders.push_back({Transform::autocast_bf16, Transform::grad, Transform::grad});
  orders.push_back({Transform::vmap, Transform::vmap_last_input});
  orders.push_back({Transform::autocast_bf16, Transform::autocast});
  orders.push_back({Transform::grad, Transform::vmap, Transform::grad});
  if (!sample.no_reverse_mode.empty()) {
    for (Order& other : orders) std::erase(other, Transform::grad);
    std::ranges::sort(orders);
    orders.erase(std::ranges::unique(orders).begin(), orders.end());
  }
  return orders;
}

Sample transformed(Sample sample, const Order& order) {
  for (const Transform transform : order) {
    if (transform == Transform::grad) {
      sample = gradient_of(sample);
    } else if (transform == Transform::vmap || transform == Transform::vmap_last_input) {
      sample = vmapped(sample, mapping_for(sample, transform));
    } else {
      sample = under_autocast(sample, low_type(transform));
    }
  }
  return sample;
}

Graph rewritten(Sample sample, const Order& order) {
  Graph graph;
  for (const Transform transform : order) {
    graph = rewrite_once(sample, transform);
    sample.fn = [graph](const Tensors& x) { return replay(graph, x); };
  }
  return graph;
}

}  // namespace plait::test
