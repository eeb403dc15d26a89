#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "plait/exec/cuda/libraries/cudnn/api.h"

namespace plait::internal::cuda {

// A shared reference to an object of cuDNN's graph API: set its attributes, finalize it, then read
// or use it. It keeps alive the descriptors that it was given.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  explicit Descriptor(cudnnBackendDescriptorType_t kind);

  cudnnBackendDescriptor_t get() const { return state_->descriptor; }

  template <class Value>
  void set(Name name, Type type, const Value& value) {
    set_array(name, type, 1, &value);
  }
  void set(Name name, int64_t value) { set(name, CUDNN_TYPE_INT64, value); }
  void set(Name name, std::span<const int64_t> values) {
    set_array(name, CUDNN_TYPE_INT64, std::ssize(values), values.data());
  }
  void set(Name name, const Descriptor& value);
  void set_array(Name name, Type type, int64_t count, const void* values);

  void finalize();
  // False if cuDNN does not support what was described.
  [[nodiscard]] bool try_finalize();

  int64_t read_integer(Name name) const;
  // Returns how many values were written.
  int64_t read_array(Name name, Type type, int64_t capacity, void* values) const;
  // Empty if cuDNN has none to give.
  std::vector<Descriptor> read_descriptors(Name name, cudnnBackendDescriptorType_t kind) const;

  void keep_alive(const Descriptor& other) { state_->dependencies.push_back(other); }

 private:
  struct State {
    ~State();

    cudnnBackendDescriptor_t descriptor = nullptr;
    std::vector<Descriptor> dependencies;
  };
  std::shared_ptr<State> state_;
};

}  // namespace plait::internal::cuda
