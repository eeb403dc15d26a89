#include "plait/rewrite/autodiff/cotangent_sum.h"

#include <utility>

#include "plait/trace/ops.h"

namespace plait::internal {
namespace {

using Range = CotangentSum::Range;
using Box = CotangentSum::Box;
using Pieces = std::map<Box, Tensor>;

int64_t end_of(const Range& range) { return range.start + (Dim(range.count) - 1) * range.step + 1; }

void add_to(Cotangent& total, const Tensor& term) {
  total = total.has_value() ? *total + term : term;
}

Tensor join(const Tensors& parts, int64_t axis) {
  return parts.size() == 1 ? parts[0] : concat(parts, axis);
}

// `x` at `box` in zeros of `shape`, of which only the axes from `first` on count.
Tensor among_zeros(const Tensor& x, const Box& box, const Shape& shape, int64_t first) {
  const Ints none(x.rank(), 0);
  Ints low = none;
  Ints high = none;
  Ints interior = none;
  for (int64_t axis = first; axis < x.rank(); ++axis) {
    low[axis] = box[axis].start;
    high[axis] = shape[axis] - end_of(box[axis]);
    interior[axis] = box[axis].step - 1;
  }
  if (low == none && high == none && interior == none) return x;
  return record(Op::pad, {x},
                {{"high", high}, {"interior", interior}, {"low", low}, {"value", to_attribute(0)}});
}

// `x` at `range` in `size` zeros.
Tensor among_zeros(const Tensor& x, int64_t axis, const Range& range, int64_t size) {
  Box box;
  for (const int64_t count : x.shape()) box.push_back({.count = count});
  box[axis] = range;
  Shape shape = x.shape();
  shape[axis] = size;
  return among_zeros(x, box, shape, 0);
}

// The order of such slices is not known, so each is written out by itself.
bool cuts_a_named_size(const VjpSite& site) {
  for (int64_t axis = 0; axis < site.a.rank(); ++axis) {
    const Ints sizes = {site.a.size(axis), site.ints("start")[axis], site.ints("stop")[axis]};
    if (any_named(sizes) && (sizes[1] != 0 || site.g.size(axis) != sizes[0])) return true;
  }
  return false;
}

Tensor transposed_slice(const VjpSite& site) {
  const Ints interior = shifted(site.ints("step"), -1);
  Ints high;
  for (int64_t axis = 0; axis < site.a.rank(); ++axis) {
    const Dim count = site.g.dim(axis);
    high.push_back(site.a.dim(axis) - site.ints("start")[axis] - count -
                   max(count - 1, 0) * interior[axis]);
  }
  return record(Op::pad, {site.g},
                {{"high", high},
                 {"interior", interior},
                 {"low", site.ints("start")},
                 {"value", to_attribute(0)}});
}

// As if each named size were 1.
int64_t fixed_elements(const Tensor& x) {
  Shape shape = x.shape();
  std::erase_if(shape, is_named);
  return product(shape);
}

// The sum of pieces that have the same ranges before `axis`, at full size from there on.
Tensor assembled(Pieces::const_iterator first, Pieces::const_iterator last, const Shape& shape,
                 int64_t axis) {
  if (std::next(first) == last) return among_zeros(first->second, first->first, shape, axis);

  // Parts that do not overlap share a layer, which becomes one concat. Layers go by their ends.
  std::multimap<int64_t, Tensors> layers;
  while (first != last) {
    Range range = first->first[axis];
    auto next = first;
    while (next != last && next->first[axis] == range) ++next;
    const Tensor part = assembled(std::exchange(first, next), next, shape, axis + 1);

    Tensors layer;
    if (const auto after = layers.upper_bound(range.start); after != layers.begin()) {
      auto before = layers.extract(std::prev(after));
      layer = std::move(before.mapped());
      layer.push_back(among_zeros(part, axis, {range.start - before.key(), range.count, range.step},
                                  end_of(range) - before.key()));
    } else {
      layer.push_back(among_zeros(part, axis, range, end_of(range)));
    }
    layers.emplace(end_of(range), std::move(layer));
  }
  Cotangent total;
  for (const auto& [end, parts] : layers) {
    add_to(total, among_zeros(join(parts, axis), axis, {.count = end}, shape[axis]));
  }
  return total.value();
}

}  // namespace

void CotangentSum::add(const Tensor& term) { add_to(total_, term); }

void CotangentSum::add_sparse(const VjpSite& site) {
  primal_ = site.a;
  if (site.node.op == Op::gather) {
    const int64_t axis = site.node.attributes.integer("axis");
    const Ints kind = joined({axis, static_cast<int64_t>(site.b.dtype())},
                             without(site.b.shape(), {axis}), without(site.g.shape(), {axis}));
    Gathered& alike = gathers_[kind];
    alike.indices.push_back(site.b);
    alike.updates.push_back(site.g);
    alike.node = &site.node;
    alike.id = site.id;
  } else if (cuts_a_named_size(site)) {
    return add(transposed_slice(site));
  } else if (site.g.type().num_elements() > 0) {
    Box box;
    for (int64_t axis = 0; axis < site.g.rank(); ++axis) {
      const int64_t count = site.g.shape()[axis];
      box.push_back({site.ints("start")[axis], count,
                     count > 1 && !is_named(count) ? site.ints("step")[axis] : 1});
    }
    last_slice_ = &site.node;
    last_slice_id_ = site.id;
    if (const auto [piece, is_new] = slices_.try_emplace(std::move(box), site.g); !is_new) {
      piece->second += site.g;
      return;
    }
  }
  pending_elements_ += fixed_elements(site.g);
  if (pending_elements_ >= fixed_elements(primal_)) write_out();
}

const Cotangent& CotangentSum::total() {
  write_out();
  return total_;
}

void CotangentSum::write_out() {
  pending_elements_ = 0;
  if (const Pieces slices = std::exchange(slices_, {}); !slices.empty()) {
    const Rewriting origin(*last_slice_, "grad", last_slice_id_);
    add(assembled(slices.begin(), slices.end(), primal_.shape(), 0));
  }
  for (const auto& [kind, alike] : std::exchange(gathers_, {})) {
    const Rewriting origin(*alike.node, "grad", alike.id);
    const int64_t axis = alike.node->attributes.integer("axis");
    add(record(Op::scatter_add,
               {zeros_like(primal_), join(alike.indices, axis), join(alike.updates, axis)},
               alike.node->attributes));
  }
}

}  // namespace plait::internal
