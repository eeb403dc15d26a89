// A saved graph's large constants. They are a safetensors file, which lies inside a binary file or
// beside a text. A tensor's name there ends with its checksum.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "plait/graph/core/array.h"
#include "plait/graph/core/buffer.h"
#include "plait/graph/io/byte_source.h"
#include "plait/graph/io/safetensors.h"

namespace plait::internal {

inline constexpr int64_t kLargeConstantBytes = int64_t{64} << 10;

class WeightsReader;

class WeightsWriter {
 public:
  // A constant stays inline if it has at most `each_limit` bytes, until those come to
  // `total_limit`. With a `graph_path`, the others are for a file beside it.
  WeightsWriter(int64_t each_limit, int64_t total_limit, std::string graph_path = "")
      : graph_path_(std::move(graph_path)), each_limit_(each_limit), room_(total_limit) {}

  // For printing a graph without reading its weights, and not for `commit`: the constants that came
  // from `source` refer to its file again, and all others are inline.
  explicit WeightsWriter(const WeightsReader& source);

  // Takes `array` and returns its name in the file, or returns nothing if it should be inline.
  std::optional<std::string> place(const Array& array);
  const NamedArrays& arrays() const { return arrays_; }

  // Without the folder, and empty if there is no such file. It is final after the last `place`. The
  // name follows from the content, so new weights never overwrite those of another graph, and
  // replacing the graph's own file switches to both at once.
  std::string file_name() const;

  // Writes the weights file if there is one, and then the graph. The weights of the graph that it
  // replaces stay, since a copy of that graph may need them.
  void commit(const FileContent& graph) const;

 private:
  std::string graph_path_;
  int64_t each_limit_ = 0;
  int64_t room_ = 0;
  uint64_t digest_ = 0;
  NamedArrays arrays_;
  // A weight that several nodes hold is stored once.
  std::map<std::pair<const void*, std::string>, std::string> name_by_data_and_type_;
  std::optional<std::string> source_file_;
  std::map<const Buffer*, std::string> name_in_source_;
};

// When weights are read into memory. Those that it cannot hold always wait for their first use.
enum class Reading : uint8_t { now, on_use };

class WeightsReader {
 public:
  // For a graph that is not in a file, and so can have no weights beside it.
  WeightsReader() = default;
  explicit WeightsReader(std::string graph_path, Reading reading = Reading::now)
      : graph_path_(std::move(graph_path)), reading_(reading) {}

  // A safetensors file beside the graph, or a binary graph there that has the weights inside.
  void open(const std::string& file_name);
  void open_embedded(const ByteSource& weights);
  Array find(const std::string& name, const TensorType& type);

  // Whether the weights are in a graph's file, which a save may replace.
  bool are_in_a_graph() const { return are_in_a_graph_; }
  // Fails on a tensor whose checksum is wrong. It keeps none in memory.
  void check_all() const;

 private:
  friend class WeightsWriter;

  void list(const ByteSource& weights);

  std::string graph_path_;
  Reading reading_ = Reading::now;
  std::string file_name_;  // by which a text in the graph's folder can refer to the weights
  bool are_in_a_graph_ = false;
  std::optional<std::map<std::string, StoredTensor>> stored_;
  NamedArrays arrays_;  // those that were asked for
};

}  // namespace plait::internal
