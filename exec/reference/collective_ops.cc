#include "plait/exec/reference/collective_ops.h"

#include <array>
#include <cstring>
#include <functional>
#include <string>
#include <type_traits>
#include <utility>

#include "plait/exec/parallel/transport.h"
#include "plait/exec/reference/evaluation.h"
#include "plait/graph/core/fail.h"
#include "plait/rewrite/sharding/placement.h"

namespace plait::internal {
namespace {

thread_local const Communicator* current = nullptr;

// All ranks' `x`, along a new first axis.
Array stacked(const Communicator& ranks, Op op, const Array& x) {
  check_same_program(ranks, std::hash<std::string>()(info(op).name + to_string(x.type())));
  Array all = allocate_host_array({x.dtype(), joined({ranks.ranks()}, x.shape())});
  const Collective call = {.kind = Collective::Kind::all_gather,
                           .dtype = x.dtype(),
                           .elements = {x.type().num_elements()}};
  Transport& transport = *CommunicatorAccess::transport(ranks);
  transport.start(call, std::array{data_of(x), data_of(all)}, nullptr);
  transport.wait(call, nullptr);
  return all;
}

template <class T>
Array summed(const Array& terms, const TensorType& type) {
  const std::vector<T> values = widened<T>(terms);
  std::vector<T> totals(type.num_elements());
  for (size_t i = 0; i < values.size(); ++i) {
    T& total = totals[i % totals.size()];
    if constexpr (std::is_integral_v<T>) {
      total = static_cast<T>(static_cast<uint64_t>(total) + static_cast<uint64_t>(values[i]));
    } else {
      total += values[i];
    }
  }
  Array result = allocate_host_array(type);
  for (size_t i = 0; i < totals.size(); ++i) {
    write_element(data_of(result), type.dtype, static_cast<int64_t>(i),
                  convert(totals[i], type.dtype));
  }
  return result;
}

// Of `type`, with `block(i)` as its i-th stretch of `bytes`.
Array from_blocks(const TensorType& type, int64_t bytes,
                  const std::function<const char*(int64_t)>& block) {
  Array result = allocate_host_array(type);
  for (int64_t i = 0; i * bytes < type.num_bytes(); ++i) {
    std::memcpy(static_cast<char*>(data_of(result)) + i * bytes, block(i), bytes);
  }
  return result;
}

Array evaluate(const Communicator& ranks, const Node& node, Array x, const TensorType& type) {
  if (node.op == Op::own_copy || node.op == Op::replicated) return x;
  if (type.num_elements() == 0) return allocate_host_array(type);
  if (node.op == Op::all_reduce || node.op == Op::reduce_scatter) {
    const Array terms = stacked(ranks, node.op, x);
    x = is_float(x.dtype()) ? summed<double>(terms, x.type()) : summed<int64_t>(terms, x.type());
    if (node.op == Op::all_reduce) return x;
  }
  const int64_t outer = product(head(type.shape, node.attributes.integer("axis")));
  const int64_t count = ranks.ranks();
  if (node.op == Op::all_gather) {
    const Array parts = stacked(ranks, node.op, x);
    const int64_t bytes = x.type().num_bytes() / outer;
    return from_blocks(type, bytes, [&](int64_t i) {
      return static_cast<const char*>(data_of(parts)) + (i % count * outer + i / count) * bytes;
    });
  }
  const int64_t bytes = type.num_bytes() / outer;
  return from_blocks(type, bytes, [&](int64_t i) {
    return static_cast<const char*>(data_of(x)) + (i * count + ranks.rank()) * bytes;
  });
}

}  // namespace

ReferenceRank::ReferenceRank(const Communicator& communicator)
    : outer_(std::exchange(current, &communicator)) {}

ReferenceRank::~ReferenceRank() { current = outer_; }

std::vector<Array> evaluate_collective(const Node& node, const std::vector<Array>& operands,
                                       const Types& results) {
  const int64_t ranks = node.attributes.integer("ranks");
  if (ranks == 1) return operands;
  if (current == nullptr || current->ranks() != ranks) {
    fail_with(absl::StatusCode::kFailedPrecondition, location_prefix(node.provenance),
              info(node.op).name, ": this needs a communicator of ", ranks, " ranks.");
  }
  std::vector<Array> values;
  for (size_t i = 0; i < operands.size(); ++i) {
    values.push_back(evaluate(*current, node, operands[i], results[i]));
  }
  return values;
}

void check_ranks_agree(const Node& control, bool predicate) {
  if (current == nullptr || find_collective(control) == nullptr) return;
  check_same_predicate(*current, predicate,
                       location_prefix(control.provenance) + info(control.op).name);
}

}  // namespace plait::internal
