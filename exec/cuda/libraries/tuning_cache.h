#pragma once

#include <cstddef>
#include <functional>
#include <string>

namespace plait::internal::cuda {

// Which of `count` candidates is fastest for `problem` on the current kind of device. Calls
// `measure` only if neither this process nor the disk cache knows. Within a process the answer
// never changes.
size_t fastest_candidate(const std::string& problem, size_t count,
                         const std::function<size_t()>& measure);

}  // namespace plait::internal::cuda
