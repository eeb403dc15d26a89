// The tensors of a call as Arrays, at a cost that suits hundreds of them at each call.
#pragma once

#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "plait/exec/program.h"
#include "plait/exec/stream.h"
#include "plait/graph/core/array.h"
#include "plait/python/extension/casters.h"

namespace plait::python {

// One program's, on the host or in the order of one stream. Its methods need the GIL.
//
// Borrowing a GPU's memory asks the driver about it, so Arrays are remembered by address. They do
// not keep their memory: the caller holds each tensor until the run is queued, and PyTorch reuses
// memory only in the stream's order.
class Borrower {
 public:
  // `convert(position, value)` gives an Array for each value that cannot be read in place, or that
  // is wrong. Positions count the inputs and then the outputs.
  using Convert = nb::typed<nb::callable, Array(int, nb::object)>;
  // Those whose instances hold their values in their own memory. All share one DLPack exchange API.
  using PlainClasses = std::vector<nb::type_object>;

  struct Call {
    std::vector<Array> inputs;
    std::vector<Array> outputs;
  };

  explicit Borrower(std::optional<Stream> stream) : stream_(std::move(stream)) {}

  const std::optional<Stream>& stream() const { return stream_; }

  Call borrow(const Program& program, const nb::tuple& inputs, const nb::tuple& outputs,
              const PlainClasses& plain_classes, const Convert& convert);

 private:
  std::optional<Array> array_at(size_t position, void* data, const TensorType& type);

  std::optional<Stream> stream_;
  // By position too, since an Array knows whether the run that wrote it has failed.
  absl::flat_hash_map<std::pair<size_t, void*>, Array> known_;
};

}  // namespace plait::python
