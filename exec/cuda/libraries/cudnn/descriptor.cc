#include "plait/exec/cuda/libraries/cudnn/descriptor.h"

#include <algorithm>

namespace plait::internal::cuda {

Descriptor::State::~State() {
  if (descriptor != nullptr) cudnn_api().cudnnBackendDestroyDescriptor(descriptor);
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t kind) : state_(std::make_shared<State>()) {
  check(cudnn_api().cudnnBackendCreateDescriptor(kind, &state_->descriptor),
        "creating a cuDNN descriptor");
}

void Descriptor::set(Name name, const Descriptor& value) {
  set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, value.get());
  keep_alive(value);
}

void Descriptor::set_array(Name name, Type type, int64_t count, const void* values) {
  check(cudnn_api().cudnnBackendSetAttribute(get(), name, type, count, values),
        "setting a cuDNN attribute");
}

void Descriptor::finalize() {
  check(cudnn_api().cudnnBackendFinalize(get()), "finalizing a cuDNN descriptor");
}

bool Descriptor::try_finalize() {
  return accepted(cudnn_api().cudnnBackendFinalize(get()), "finalizing a cuDNN descriptor");
}

int64_t Descriptor::read_integer(Name name) const {
  int64_t value = 0;
  read_array(name, CUDNN_TYPE_INT64, 1, &value);
  return value;
}

int64_t Descriptor::read_array(Name name, Type type, int64_t capacity, void* values) const {
  int64_t count = 0;
  check(cudnn_api().cudnnBackendGetAttribute(get(), name, type, capacity, &count, values),
        "reading a cuDNN attribute");
  return std::min(count, capacity);
}

std::vector<Descriptor> Descriptor::read_descriptors(Name name,
                                                     cudnnBackendDescriptorType_t kind) const {
  int64_t count = 0;
  const auto read = [&](int64_t capacity, cudnnBackendDescriptor_t* values) {
    return accepted(cudnn_api().cudnnBackendGetAttribute(get(), name, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                                                         capacity, &count, values),
                    "reading a cuDNN attribute");
  };
  if (!read(0, nullptr) || count == 0) return {};

  // cuDNN fills descriptors that the caller made, and may fill fewer than it announced.
  std::vector<Descriptor> results;
  std::vector<cudnnBackendDescriptor_t> handles;
  for (int64_t i = 0; i < count; ++i) {
    results.emplace_back(kind).keep_alive(*this);
    handles.push_back(results.back().get());
  }
  if (!read(std::ssize(handles), handles.data())) return {};
  results.erase(results.begin() + std::min(count, std::ssize(results)), results.end());
  return results;
}

}  // namespace plait::internal::cuda
