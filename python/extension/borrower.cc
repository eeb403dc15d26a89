#include "plait/python/extension/borrower.h"

#include <algorithm>
#include <cstdint>
#include <span>

#include "plait/exec/memory.h"
#include "plait/python/extension/dlpack.h"

namespace plait::python {
namespace {

// PyTorch's allocator hands a training loop the same few addresses in turn.
constexpr size_t kAddressesForEachTensor = 16;

// DLPackExchangeAPI of DLPack 1.3, which describes a tensor without calling Python or allocating.
struct ExchangeApi {
  uint32_t major_version;
  uint32_t minor_version;
  void* previous_version;
  void* allocate;
  void* export_tensor;
  void* import_tensor;
  int (*describe)(void* object, nb::dlpack::dltensor* tensor);
};

// Reads the tensors of the plain classes.
class Reader {
 public:
  Reader(const Borrower::PlainClasses& classes, Device device)
      : classes_(classes), device_(device) {
    if (classes.empty() || !nb::hasattr(classes[0], "__dlpack_c_exchange_api__")) return;
    const nb::capsule capsule(classes[0].attr("__dlpack_c_exchange_api__"));
    const auto* api = static_cast<const ExchangeApi*>(capsule.data("dlpack_exchange_api"));
    if (api->major_version == 1) describe_ = api->describe;
    is_negated_ = classes[0].attr("is_neg");
  }

  // The address of its elements, if they are just those of a dense `type` on the device.
  std::optional<void*> address_of(nb::handle value, const TensorType& type) const {
    const auto is_its_class = [&](nb::handle each) { return each.is(value.type()); };
    if (describe_ == nullptr || std::ranges::none_of(classes_, is_its_class)) return std::nullopt;
    nb::dlpack::dltensor tensor;
    if (describe_(value.ptr(), &tensor) != 0) {  // It has no memory of its own.
      PyErr_Clear();
      return std::nullopt;
    }
    const std::span<const int64_t> shape(tensor.shape, tensor.ndim);
    if (device_of(tensor.device.device_type, tensor.device.device_id) != device_ ||
        tensor.dtype != dlpack_type(type.dtype) || !std::ranges::equal(shape, type.shape) ||
        !is_row_major(shape, tensor.strides)) {
      return std::nullopt;
    }
    return static_cast<char*>(tensor.data) + tensor.byte_offset;
  }

  // PyTorch may negate a tensor by a flag, which DLPack does not show.
  bool is_negated(nb::handle tensor) const { return !is_negated_(tensor).is(Py_False); }

 private:
  const Borrower::PlainClasses& classes_;
  Device device_;
  decltype(ExchangeApi::describe) describe_ = nullptr;
  nb::object is_negated_;
};

}  // namespace

Borrower::Call Borrower::borrow(const Program& program, const nb::tuple& inputs,
                                const nb::tuple& outputs, const PlainClasses& plain_classes,
                                const Convert& convert) {
  if (known_.size() > kAddressesForEachTensor * (inputs.size() + outputs.size())) known_.clear();
  const Reader reader(plain_classes, stream_ ? stream_->device() : cpu());
  size_t position = 0;
  const auto borrow_each = [&](const nb::tuple& values, const std::vector<NamedType>& expected,
                               bool may_be_negated) {
    std::vector<Array> arrays;
    arrays.reserve(values.size());
    for (const nb::handle value : values) {
      const TensorType& type = expected.at(arrays.size()).type;
      std::optional<Array> array;
      const std::optional<void*> data = reader.address_of(value, type);
      if (data && !(may_be_negated && reader.is_negated(value))) {
        array = array_at(position, *data, type);
      }
      arrays.push_back(array ? *std::move(array) : nb::cast<Array>(convert(position, value)));
      ++position;
    }
    return arrays;
  };
  return {.inputs = borrow_each(inputs, program.inputs(), /*may_be_negated=*/true),
          .outputs = borrow_each(outputs, program.outputs(), /*may_be_negated=*/false)};
}

std::optional<Array> Borrower::array_at(size_t position, void* data, const TensorType& type) {
  if (const auto found = known_.find({position, data}); found != known_.end()) return found->second;
  absl::StatusOr<Array> array = wrap_memory(type, stream_ ? stream_->device() : cpu(), data,
                                            /*owner=*/nullptr, stream_.value_or(Stream()));
  if (!array.ok()) return std::nullopt;  // such as for a misaligned one, which can be copied
  return known_.emplace(std::pair(position, data), *std::move(array)).first->second;
}

}  // namespace plait::python
