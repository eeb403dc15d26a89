// The memory of a CPU program. The first touch of a page costs more than most kernels spend on it.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "plait/exec/memory.h"
#include "plait/graph/core/buffer.h"

namespace plait::internal {

// From `allocator` if there is one, and otherwise in huge pages where the system grants them.
// `what` names the use in an error.
std::shared_ptr<Buffer> allocate_working_buffer(size_t size, const char* what,
                                                const std::shared_ptr<Allocator>& allocator);

// Makes the arrays for one output. The memory of a large one comes back when it is dropped, on any
// thread, and arrays may outlive the pool.
class HostOutputPool : public std::enable_shared_from_this<HostOutputPool> {
 public:
  HostOutputPool(TensorType type, std::shared_ptr<Allocator> allocator);

  Array make_array();

 private:
  class Loan;

  TensorType type_;
  std::shared_ptr<Allocator> allocator_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<Buffer>> idle_;
};

}  // namespace plait::internal
