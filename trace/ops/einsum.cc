#include "plait/trace/ops/einsum.h"

#include <algorithm>
#include <map>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "plait/trace/ops/create.h"
#include "plait/trace/ops/elementwise.h"
#include "plait/trace/ops/index.h"
#include "plait/trace/ops/reduce.h"
#include "plait/trace/ops/shape.h"
#include "plait/trace/trace.h"

namespace plait {
namespace {

using internal::Call;
using internal::contains;
using internal::Ints;
using internal::joined;
using internal::picked;
using internal::range;
using internal::without;

// A tensor with a label for each axis. A letter's label is its code. The axes of "..." count back
// from -1, so that they line up from the right.
struct Term {
  Tensor tensor;
  Ints labels;
};

// The part of an equation that describes one operand or the result.
struct Subscripts {
  Ints before;  // the letters before "...", or all of them
  Ints after;
  bool has_ellipsis = false;

  Ints labels(int64_t ellipsis_rank) const {
    return joined(before, range(-ellipsis_rank, 0), after);
  }
};

std::string name_of(int64_t label) {
  return label < 0 ? "\"...\"" : std::string{'\'', static_cast<char>(label), '\''};
}

int64_t axis_of(const Ints& labels, int64_t label) {
  return std::ranges::find(labels, label) - labels.begin();
}

Subscripts parse_subscripts(const Call& call, const std::string& text) {
  Subscripts result;
  for (size_t i = 0; i < text.size(); ++i) {
    if (absl::ascii_isalpha(text[i])) {
      (result.has_ellipsis ? result.after : result.before).push_back(text[i]);
    } else if (!result.has_ellipsis && text.compare(i, 3, "...") == 0) {
      result.has_ellipsis = true;
      i += 2;
    } else if (text[i] != ' ') {
      call.fail("the subscripts \"", text, "\" may hold only letters and one \"...\".");
    }
  }
  return result;
}

std::vector<Term> label_operands(const Call& call, const std::string& text,
                                 const std::vector<Tensor>& operands) {
  const std::vector<std::string> parts = absl::StrSplit(text, ',');
  if (parts.size() != operands.size()) {
    call.fail("\"", text, "\" describes ", parts.size(),
              parts.size() == 1 ? " operand" : " operands", ", but the list holds ",
              operands.size(), ".");
  }
  std::vector<Term> terms;
  for (size_t i = 0; i < parts.size(); ++i) {
    const Subscripts subscripts = parse_subscripts(call, parts[i]);
    const TensorType& type = call.type_of(operands[i]);
    const int64_t unnamed = type.rank() - std::ssize(subscripts.labels(0));
    if (unnamed < 0 || (unnamed > 0 && !subscripts.has_ellipsis)) {
      call.fail("operand ", i, " is ", to_string(type), ", whose rank does not fit \"", parts[i],
                "\".");
    }
    terms.push_back({operands[i], subscripts.labels(unnamed)});
  }
  return terms;
}

// The labels of terms[first] and of all later terms, with repeats.
Ints labels_from(const std::vector<Term>& terms, size_t first) {
  Ints labels;
  for (size_t i = first; i < terms.size(); ++i) labels = joined(std::move(labels), terms[i].labels);
  return labels;
}

int64_t ellipsis_rank_of(const Ints& labels) {
  int64_t rank = 0;
  for (const int64_t label : labels) rank = std::max(rank, -label);
  return rank;
}

Ints implicit_result(const Ints& inputs) {
  Ints result = range(-ellipsis_rank_of(inputs), 0);
  for (const int64_t label : inputs) {
    if (label >= 0 && std::ranges::count(inputs, label) == 1) result.push_back(label);
  }
  std::ranges::sort(result);
  return result;
}

Ints explicit_result(const Call& call, const std::string& text, const Ints& inputs) {
  const Subscripts subscripts = parse_subscripts(call, text);
  const int64_t ellipsis_rank = ellipsis_rank_of(inputs);
  if (ellipsis_rank > 0 && !subscripts.has_ellipsis) {
    call.fail("the result \"", text, "\" has no \"...\" for the operands' unnamed axes.");
  }
  Ints result = subscripts.labels(ellipsis_rank);
  for (const int64_t label : result) {
    if (!contains(inputs, label)) {
      call.fail("the result \"", text, "\" has ", name_of(label), ", which no operand has.");
    }
    if (std::ranges::count(result, label) > 1) {
      call.fail("the result \"", text, "\" has ", name_of(label), " twice.");
    }
  }
  return result;
}

// The size of each label, after broadcasting.
std::map<int64_t, int64_t> label_sizes(const Call& call, const std::vector<Term>& terms) {
  std::map<int64_t, int64_t> sizes;
  std::map<int64_t, size_t> set_by;
  for (size_t i = 0; i < terms.size(); ++i) {
    const auto& [tensor, labels] = terms[i];
    for (size_t axis = 0; axis < labels.size(); ++axis) {
      const int64_t label = labels[axis];
      const int64_t size = tensor.shape()[axis];
      if (size != tensor.shape()[axis_of(labels, label)]) {
        call.fail("operand ", i, " is ", to_string(tensor.type()), ", but its axes ",
                  name_of(label), " need one size to have a diagonal.");
      }
      int64_t& known = sizes.try_emplace(label, 1).first->second;
      if (known == 1) {
        known = size;
        set_by[label] = i;
      } else if (size != known && size != 1) {
        call.fail(name_of(label), " has size ", known, " in operand ", set_by[label], ", ",
                  to_string(terms[set_by[label]].tensor.type()), ", but size ", size,
                  " in operand ", i, ", ", to_string(tensor.type()), ".");
      }
    }
  }
  return sizes;
}

// Leaves one axis for each label.
Term take_diagonals(Term term) {
  for (int64_t axis = 0; axis < std::ssize(term.labels);) {
    const int64_t first = axis_of(term.labels, term.labels[axis]);
    if (first == axis) {
      ++axis;
      continue;
    }
    // In a flattened n x n matrix, the diagonal is every (n + 1)th element.
    const Ints others = without(range(term.tensor.rank()), {first, axis});
    const Tensor flat = flatten(transpose(term.tensor, joined(others, {first, axis})), -2, -1);
    const Dim side = term.tensor.dim(axis);
    term = {side.is_named() ? take(flat, -1, iota(side) * (side + 1))
                            : slice(flat, -1, 0, std::nullopt, side + 1),
            picked(term.labels, joined(others, {first}))};
    axis = 0;
  }
  return term;
}

// An operand does not depend on an axis that it broadcasts along, so it need not be copied.
Term drop_broadcast_axes(const Term& term, const std::map<int64_t, int64_t>& sizes) {
  Ints axes;
  for (int64_t axis = 0; axis < term.tensor.rank(); ++axis) {
    if (term.tensor.size(axis) != sizes.at(term.labels[axis])) axes.push_back(axis);
  }
  return {reshape(term.tensor, without(term.tensor.shape(), axes)), without(term.labels, axes)};
}

Term sum_all_but(const Term& term, const Ints& needed) {
  Ints axes;
  for (int64_t axis = 0; axis < term.tensor.rank(); ++axis) {
    if (!contains(needed, term.labels[axis])) axes.push_back(axis);
  }
  if (axes.empty()) return term;
  Tensor total = sum(term.tensor, axes);
  // `sum` widens integers, which would then no longer match the other operands.
  if (!is_float(term.tensor.dtype())) {
    total =
        internal::Trace::current().cast_if_needed(total, term.tensor.dtype(), internal::kRuleCast);
  }
  return {total, without(term.labels, axes)};
}

// The product of two terms, summed over the shared labels that are not `needed` later.
Term contract(const Term& lhs, const Term& rhs, const Ints& needed) {
  Ints lhs_batch;
  Ints rhs_batch;
  Ints lhs_contract;
  Ints rhs_contract;
  for (int64_t axis = 0; axis < lhs.tensor.rank(); ++axis) {
    const int64_t label = lhs.labels[axis];
    if (!contains(rhs.labels, label)) continue;
    const bool stays = contains(needed, label);
    (stays ? lhs_batch : lhs_contract).push_back(axis);
    (stays ? rhs_batch : rhs_contract).push_back(axis_of(rhs.labels, label));
  }
  return {
      internal::record(internal::Op::dot_general, {lhs.tensor, rhs.tensor},
                       {{"lhs_batch", lhs_batch},
                        {"lhs_contract", lhs_contract},
                        {"rhs_batch", rhs_batch},
                        {"rhs_contract", rhs_contract}}),
      joined(picked(lhs.labels, lhs_batch), without(lhs.labels, joined(lhs_batch, lhs_contract)),
             without(rhs.labels, joined(rhs_batch, rhs_contract)))};
}

}  // namespace

Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands,
              std::source_location location) {
  const Call call("einsum", location);
  const std::string text(equation);
  const size_t arrow = text.find("->");
  std::vector<Term> terms = label_operands(call, text.substr(0, arrow), operands);
  const Ints inputs = labels_from(terms, 0);
  const Ints result = arrow == std::string::npos
                          ? implicit_result(inputs)
                          : explicit_result(call, text.substr(arrow + 2), inputs);
  const std::map<int64_t, int64_t> sizes = label_sizes(call, terms);
  for (Term& term : terms) term = drop_broadcast_axes(take_diagonals(term), sizes);

  Term product = sum_all_but(terms[0], joined(result, labels_from(terms, 1)));
  for (size_t i = 1; i < terms.size(); ++i) {
    const Ints needed = joined(result, labels_from(terms, i + 1));
    product = contract(product, sum_all_but(terms[i], joined(needed, product.labels)), needed);
  }
  Ints permutation;
  for (const int64_t label : result) permutation.push_back(axis_of(product.labels, label));
  return transpose(product.tensor, permutation);
}

}  // namespace plait
