// The memory of a CPU program. The first touch of a page costs more than most kernels spend on it.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "plait/graph/buffer.h"

namespace plait::internal {

// As `allocate_host_buffer`, but in huge pages where the system grants them.
std::shared_ptr<Buffer> allocate_working_buffer(size_t size);

// Makes the arrays for one output. The memory of a large one comes back when it is dropped, on any
// thread, and arrays may outlive the pool.
class HostOutputPool : public std::enable_shared_from_this<HostOutputPool> {
 public:
  explicit HostOutputPool(TensorType type);

  Array make_array();

 private:
  class Loan;

  TensorType type_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<Buffer>> idle_;
};

}  // namespace plait::internal
