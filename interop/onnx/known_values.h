// The values of traced tensors that depend on no input. Shape arithmetic is recorded like any other
// op, is evaluated here when an op needs the numbers, and is dead code from then on. Where named
// sizes enter it, the numbers are expressions in them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "plait/interop/onnx/refusal.h"
#include "plait/interop/onnx/sized_values.h"
#include "plait/trace/trace.h"

namespace plait::internal::onnx {

class KnownValues {
 public:
  // `root` is the model's trace.
  KnownValues(Trace& root, Budget& budget) : root_(root), budget_(budget) {}

  // For a constant of the root that is to become an input, before anything reads it.
  void mark_parameter(const Tensor& constant);
  // The same for one that a run may replace. It counts as known, but `find` does not give it.
  void mark_optional_input(const Tensor& constant);
  // Whether `require` has used the value of either, so that it has to stay as it is.
  bool was_required(const Tensor& constant) const;

  // Whether it depends on no input, parameter, loop or named size.
  bool is_known(const Tensor& tensor);
  // Whether it depends on no input, loop or named size.
  bool is_weight(const Tensor& tensor);
  // Whether it depends on no input, parameter or loop, though it may on named sizes.
  bool is_known_for_each_size(const Tensor& tensor);
  // Whether it depends on a named size, but on no input or loop. Asking is as `require`.
  bool is_sized(const Tensor& tensor);
  // The value, if it is known and quick to compute.
  std::optional<Array> find(const Tensor& tensor);
  // The value, or an error that starts with `what` and names the inputs in the way.
  Array require(const Tensor& tensor, const std::string& what);
  // The same for one that `is_sized`, and holds whole numbers.
  Ints require_sizes(const Tensor& tensor, const std::string& what);
  // As `find`, for integers and bools that come from named sizes.
  std::optional<KnownValue> find_sized(const Tensor& tensor);
  // Those that it was found to hold, or else to depend on.
  Ints named_sizes_in(const Tensor& tensor);

 private:
  // A result is as high on this scale as the highest of its operands.
  enum class Level : uint8_t { quick, slow, parameter, unknown };

  struct Facts {
    size_t inputs_seen = 0;
    size_t nodes_seen = 0;
    std::vector<Level> levels;           // by value
    std::vector<bool> are_sized;         // by value
    std::vector<NodeId> producers;       // by value
    std::map<ValueId, Tensor> captured;  // the outer tensor that an input stands for
    std::map<ValueId, KnownValue> values;
  };

  Facts& facts_of(const Trace& trace);
  Level level_of(const Tensor& tensor);
  std::optional<KnownValue> find_quickly(const Tensor& tensor);
  bool comes_from_a_name(const Tensor& tensor);
  const KnownValue& evaluate_or_fail(const Tensor& tensor, const std::string& what);
  const KnownValue& evaluate(const Tensor& tensor);
  void evaluate_step(const Trace& trace, Facts& facts, const Node& node);
  // Returns false if the tensor also depends on something that no input fixes.
  bool find_inputs(const Tensor& tensor, std::set<std::string>& names);

  Trace& root_;
  Budget& budget_;
  std::map<uint64_t, Facts> facts_;  // by trace
  std::map<ValueId, Level> marked_;
  std::set<ValueId> required_;
  double slow_work_ = 0;
};

}  // namespace plait::internal::onnx
