#include "plait/exec/cuda/bindings.h"

#include <cstdint>
#include <utility>

#include "plait/exec/cuda/arrays.h"
#include "plait/graph/core/buffer.h"

namespace plait::internal::cuda {
namespace {

bool is_aligned(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % kBufferAlignment == 0;
}

void copy_on_device(void* target, const void* source, size_t size, const Queue& queue) {
  if (size == 0) return;
  check(cudaMemcpyAsync(target, source, size, cudaMemcpyDeviceToDevice, queue.stream()),
        "copying an array that is not aligned");
}

}  // namespace

Bindings::Bindings(Context& context, const Plan& plan, std::shared_ptr<Allocator> allocator)
    : context_(context),
      plan_(plan),
      allocator_(std::move(allocator)),
      is_donated_(plan.inputs.size()),
      staging_(plan.inputs.size() + plan.outputs.size()),
      addresses_(staging_.size()) {
  for (const NamedType& output : plan.outputs) {
    pools_.push_back(std::make_shared<OutputPool>(context, output.type.num_bytes(), allocator_));
  }
  for (const auto& [output, input] : plan.donors) is_donated_[input] = true;
}

std::vector<Array> Bindings::make_outputs(const std::vector<Array>& inputs) {
  std::vector<Array> outputs;
  outputs.reserve(pools_.size());
  for (size_t i = 0; i < pools_.size(); ++i) {
    const auto donor = plan_.donors.find(i);
    outputs.push_back(donor != plan_.donors.end() ? inputs[donor->second]
                                                  : make_array(context_, plan_.outputs[i].type,
                                                               pools_[i]->take(), pools_[i]));
  }
  return outputs;
}

void Bindings::bind(const std::vector<Array>& inputs, const std::vector<Array>& outputs,
                    Queue& queue) {
  for (size_t i = 0; i < inputs.size(); ++i) addresses_[i] = bind_input(i, inputs[i], queue);
  has_copies_out_ = false;
  for (size_t i = 0; i < outputs.size(); ++i) {
    usage_of(outputs[i]).before_write(queue);
    void*& address = addresses_[inputs.size() + i];
    address = data_of(outputs[i]);
    if (is_aligned(address)) continue;
    has_copies_out_ = true;
    const auto donor = plan_.donors.find(i);
    address = donor != plan_.donors.end()
                  ? addresses_[donor->second]
                  : staging(inputs.size() + i, outputs[i].type().num_bytes());
  }
}

void Bindings::unbind(const std::vector<Array>& outputs, Queue& queue) const {
  if (!has_copies_out_) return;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const void* written = addresses_[plan_.inputs.size() + i];
    void* target = data_of(outputs[i]);
    if (written != target) copy_on_device(target, written, outputs[i].type().num_bytes(), queue);
  }
}

void* Bindings::bind_input(size_t position, const Array& input, Queue& queue) {
  const Device device = input.device();
  if (device == plait::cuda(context_.index())) {
    if (is_donated_[position]) {
      usage_of(input).before_write(queue);
    } else {
      usage_of(input).before_read(queue);
    }
    if (is_aligned(data_of(input))) return data_of(input);
  }
  const size_t size = input.type().num_bytes();
  void* copy = staging(position, size);
  if (device == plait::cuda(context_.index())) {
    copy_on_device(copy, data_of(input), size, queue);
  } else if (device == cpu()) {
    queue.upload(copy, data_of(input), size);
  } else {
    queue.upload(copy, data_of(copy_to_host(input)), size);
  }
  return copy;
}

void* Bindings::staging(size_t position, size_t size) {
  DeviceMemory& memory = staging_[position];
  if (!memory) memory = allocate(context_, size, "a copy of an input or output", allocator_);
  return memory.get();
}

}  // namespace plait::internal::cuda
