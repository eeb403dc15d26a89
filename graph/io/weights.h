// The file beside a saved graph that holds its large constants.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "plait/graph/array.h"
#include "plait/graph/buffer.h"
#include "plait/graph/io/safetensors.h"

namespace plait::internal {

class WeightsReader;

// The file is named after its content, so new weights never overwrite those of the old graph, and
// replacing the graph's own file switches to both at once.
class WeightsWriter {
 public:
  WeightsWriter(std::string graph_path, int64_t inline_limit_bytes)
      : graph_path_(std::move(graph_path)), inline_limit_bytes_(inline_limit_bytes) {}

  // For printing a graph without reading its weights, and not for `commit`: the constants that came
  // from `source` refer to its file again, and all others are inline.
  explicit WeightsWriter(const WeightsReader& source);

  // Takes `array` and returns its name in the file, or returns nothing if it should be inline.
  std::optional<std::string> place(const Array& array);

  // Without the folder, and empty if no array was taken. It is final after the last `place`.
  std::string file_name() const;

  // Writes the weights, then `graph_bytes`, then removes the weights of the graph it replaced.
  void commit(const std::string& graph_bytes) const;

 private:
  std::string graph_path_;
  int64_t inline_limit_bytes_ = 0;
  int64_t inline_bytes_ = 0;
  uint64_t digest_ = 0;
  NamedArrays arrays_;
  // A weight that several nodes hold is stored once.
  std::map<std::pair<const void*, std::string>, std::string> name_by_data_and_type_;
  std::optional<std::string> source_file_;
  std::map<const Buffer*, std::string> name_in_source_;
};

class WeightsReader {
 public:
  // For a graph that is not in a file, and so can have no weights beside it.
  WeightsReader() = default;
  explicit WeightsReader(std::string graph_path) : graph_path_(std::move(graph_path)) {}

  void open(const std::string& file_name);
  Array find(const std::string& name, const TensorType& type) const;

 private:
  friend class WeightsWriter;

  std::string graph_path_;
  std::string file_name_;
  NamedArrays arrays_;
};

}  // namespace plait::internal
