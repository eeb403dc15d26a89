// ONNX's element types and stored tensors.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "plait/graph/core/array.h"
#include "plait/graph/io/byte_source.h"

namespace plait::internal::onnx {
namespace file {
class Tensor;
}  // namespace file

// Each takes ONNX's number for an element type.
std::optional<DType> find_dtype(int64_t code);
std::string element_type_name(int64_t code);  // "float8e4m3fn"
DType supported_dtype(int64_t code);          // refuses one that Plait lacks

class TensorReader {
 public:
  // Without a path, external data is refused.
  explicit TensorReader(std::string model_path) : model_path_(std::move(model_path)) {}

  // `tensor` must outlive the reader, which reads each one once.
  const Array& read(const file::Tensor& tensor);
  // Those read so far.
  std::vector<std::string> external_files() const;

 private:
  Array decode(const file::Tensor& tensor);
  Array read_external(const file::Tensor& tensor, const TensorType& type);
  const ByteSource& external_file(const std::string& location);

  std::string model_path_;
  std::map<const file::Tensor*, Array> arrays_;
  std::set<std::string> files_;
  // Only one stays open, since a model may have a file for each tensor.
  std::string open_path_;
  ByteSource open_file_;
  int64_t external_bytes_left_ = 0;
};

}  // namespace plait::internal::onnx
