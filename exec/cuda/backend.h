// All that the rest of Plait sees of CUDA. In a build without it, each function fails and says so.
// A Stream given to one is on its device, or is empty.
#pragma once

#include <memory>
#include <optional>

#include "plait/exec/executable.h"
#include "plait/exec/memory.h"
#include "plait/exec/options.h"
#include "plait/exec/stream.h"
#include "plait/graph/core/array.h"
#include "plait/graph/graph.h"

namespace plait::internal::cuda {

// Fails unless programs can run on the device. It takes none of the device's memory.
void open_device(int index);

// Waits for all work on the device, and fails if any of it did.
void wait_for_device(int index);

// Over the caller's cudaStream_t, if one is given.
Stream make_stream(int index, std::optional<void*> handle);

Array copy_to_device(const Array& array, int index, const Stream& stream = {},
                     const std::shared_ptr<Allocator>& allocator = nullptr);

// For `wrap_memory` and `data_pointer`.
Array borrow_memory(const TensorType& type, int index, void* data,
                    const std::shared_ptr<void>& owner, const Stream& stream);
void lend_memory(const Array& array, const Stream& stream);

std::unique_ptr<Executable> make_executable(const Graph& graph, const CompileOptions& options,
                                            SharedMemory* shared);

}  // namespace plait::internal::cuda
