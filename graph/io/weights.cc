#include "plait/graph/io/weights.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <mutex>
#include <string_view>
#include <system_error>

#include "absl/strings/numbers.h"
#include "plait/graph/core/buffer.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/io/file.h"
#include "plait/graph/io/forms.h"
#include "plait/graph/io/limits.h"
#include "plait/graph/io/scanner.h"

namespace plait::internal {
namespace {

namespace fs = std::filesystem;

// A smaller constant would take about as much room in the header of the weights.
constexpr int64_t kSmallConstantBytes = 1024;
constexpr std::string_view kChecksumMark = ".crc32-";
constexpr size_t kDigestDigits = 16;
constexpr const char* kExtension = ".safetensors";

// SplitMix64's mixer on each word. absl::Hash would give another name in every process.
uint64_t add_to_digest(uint64_t digest, std::string_view bytes) {
  for (size_t at = 0; at < bytes.size(); at += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, bytes.data() + at, std::min(sizeof(word), bytes.size() - at));
    digest = (digest ^ word) + 0x9e3779b97f4a7c15U;
    digest = (digest ^ (digest >> 30)) * 0xbf58476d1ce4e5b9U;
    digest = (digest ^ (digest >> 27)) * 0x94d049bb133111ebU;
    digest ^= digest >> 31;
  }
  return digest;
}

// The path of the weights file that the graph at `graph_path` has from a save, or "".
std::string find_old_weights(const fs::path& graph_path) {
  // Every form names the file at its start.
  const absl::StatusOr<std::string> start = guarded([&] { return read_file(graph_path, 4096); });
  if (!start.ok()) return "";
  const auto mentions = [&](const std::string& text) {
    return start->find(text) != std::string::npos;
  };
  // The graph's own name may have the extension in it.
  for (size_t end = start->find(kExtension, kDigestDigits); end != std::string::npos;
       end = start->find(kExtension, end + 1)) {
    const std::string digest = start->substr(end - kDigestDigits, kDigestDigits);
    if (digest.find_first_not_of("0123456789abcdef") != std::string::npos) continue;
    std::string name = absl::StrCat(graph_path.filename().string(), ".", digest, kExtension);
    if (mentions(name) || mentions(quote(name))) return graph_path.parent_path() / name;
  }
  return "";
}

// The weights of version 1, and those from other writers, have none.
std::optional<uint32_t> checksum_in(const std::string& name) {
  const size_t mark = name.rfind(kChecksumMark);
  uint32_t crc = 0;
  if (mark == std::string::npos ||
      !absl::SimpleHexAtoi(name.substr(mark + kChecksumMark.size()), &crc)) {
    return std::nullopt;
  }
  return crc;
}

[[noreturn]] void fail_damaged(const StoredTensor& tensor) {
  fail_with(absl::StatusCode::kDataLoss, "the checksum of the tensor ", quote(tensor.name),
            " is wrong. The file is damaged.");
}

Array read_and_check(const StoredTensor& tensor) {
  const std::optional<uint32_t> expected = checksum_in(tensor.name);
  uint32_t crc = 0;
  Array array = read_array(tensor.type, tensor.bytes, expected ? &crc : nullptr);
  if (expected && crc != *expected) fail_damaged(tensor);
  return array;
}

class DeferredBuffer final : public Buffer {
 public:
  explicit DeferredBuffer(StoredTensor tensor) : tensor_(std::move(tensor)) {}

  void* data() const override {
    const std::scoped_lock lock(mutex_);
    if (!array_) array_ = read_and_check(tensor_);
    return data_of(*array_);
  }

  // A drawing shows the first elements of each constant.
  void read(void* host, size_t size) const override {
    if (size == tensor_.bytes.size()) return Buffer::read(host, size);
    tensor_.bytes.read(0, size, host);
  }

 private:
  StoredTensor tensor_;
  mutable std::mutex mutex_;
  mutable std::optional<Array> array_;
};

}  // namespace

WeightsWriter::WeightsWriter(const WeightsReader& source) : source_file_("") {
  for (const auto& [name, array] : source.arrays_) {
    if (source.file_name_.empty()) break;
    source_file_ = source.file_name_;
    name_in_source_.emplace(&ArrayAccess::buffer(array), name);
  }
}

std::optional<std::string> WeightsWriter::place(const Array& array) {
  if (source_file_) {
    const auto entry = name_in_source_.find(&ArrayAccess::buffer(array));
    return entry == name_in_source_.end() ? std::nullopt : std::optional(entry->second);
  }
  const int64_t size = array.type().num_bytes();
  if (size <= each_limit_ && size <= std::max(room_, kSmallConstantBytes)) {
    room_ -= size;
    return std::nullopt;
  }
  const std::string type = to_string(array.type());
  std::string& name = name_by_data_and_type_[{data_of(array), type}];
  if (name.empty()) {
    name = absl::StrCat("constant.", arrays_.size(), std::string(kChecksumMark),
                        absl::Hex(add_to_crc(0, bytes_of(array)), absl::kZeroPad8));
    arrays_.emplace(name, array);
    if (!graph_path_.empty())
      digest_ = add_to_digest(add_to_digest(digest_, name + type), bytes_of(array));
  }
  return name;
}

std::string WeightsWriter::file_name() const {
  if (source_file_) return *source_file_;
  if (arrays_.empty() || graph_path_.empty()) return "";
  return absl::StrCat(fs::path(graph_path_).filename().string(), ".",
                      absl::Hex(digest_, absl::kZeroPad16), kExtension);
}

void WeightsWriter::commit(const FileContent& graph) const {
  std::error_code ignored;
  const fs::file_status target = fs::status(graph_path_, ignored);
  // Renaming over a device or a pipe would destroy it.
  if (fs::exists(target) && !fs::is_regular_file(target)) {
    fail("cannot write ", graph_path_, ": it is not a regular file.");
  }
  // Weights stay as private as they were, whichever file holds them now.
  const std::string old_weights = find_old_weights(graph_path_);
  if (arrays_.empty()) return replace_file(graph_path_, graph.pieces(), {old_weights});

  const fs::path path = fs::path(graph_path_).parent_path() / file_name();
  const bool is_new = !fs::exists(path, ignored);
  replace_file(path, encode_safetensors(arrays_).pieces(), {graph_path_, old_weights});
  try {
    replace_file(graph_path_, graph.pieces());
  } catch (...) {
    if (is_new) fs::remove(path, ignored);
    throw;
  }
}

void WeightsReader::open(const std::string& file_name) {
  if (graph_path_.empty()) {
    fail("the graph keeps constants in the file ", quote(file_name), ". Read it with load.");
  }
  std::optional<std::string> path;
  if (file_name.find_first_of(std::string_view("/\0", 2)) == std::string::npos) {
    // A save through a link puts the weights beside its target.
    const fs::path target = resolve_path(graph_path_);
    std::error_code ignored;
    const bool is_there = fs::exists(target.parent_path() / file_name, ignored);
    path = resolve_beside(is_there ? target.string() : graph_path_, file_name);
  }
  if (!path) fail("the weights file ", quote(file_name), " must be in the graph's own folder.");
  const ByteSource file = ByteSource::open_regular(*path);
  try {
    const std::string start = file.start(16);
    are_in_a_graph_ = is_binary_form(start) && !looks_like_safetensors(start);
    const ByteSource weights = are_in_a_graph_ ? weights_in_binary_form(file) : file;
    if (are_in_a_graph_ && weights.size() == 0) fail("it holds no weights.");
    list(weights);
  } catch (const Error& error) {
    fail_with(error.code(), *path, ": ", error.what());
  }
  file_name_ = file_name;
}

void WeightsReader::open_embedded(const ByteSource& weights) {
  list(weights);
  are_in_a_graph_ = true;
  std::error_code ignored;
  if (weights.is_file() && fs::is_regular_file(graph_path_, ignored) &&
      !graph_path_.starts_with("/dev/")) {
    file_name_ = fs::path(graph_path_).filename();
  }
}

void WeightsReader::list(const ByteSource& weights) {
  if (weights.is_file() && !fits_memory(weights.size())) reading_ = Reading::on_use;
  stored_.emplace();
  for (StoredTensor& tensor : list_safetensors(weights)) {
    stored_->emplace(std::string(tensor.name), std::move(tensor));
  }
}

Array WeightsReader::find(const std::string& name, const TensorType& type) {
  if (!stored_) fail("the tensor ", quote(name), " is external, but no file is named.");
  const std::string file = file_name_.empty() ? "the file" : file_name_;
  const auto entry = stored_->find(name);
  if (entry == stored_->end()) {
    fail(file, " has no tensor ", quote(name), ".",
         are_in_a_graph_ ? " It may have been saved again with other weights." : "");
  }
  const StoredTensor& tensor = entry->second;
  if (!tensor.refusal.empty()) fail(file, ": ", tensor.refusal);
  if (tensor.type != type) {
    fail("the tensor ", quote(name), " in ", file, " is ", to_string(tensor.type), ", not ",
         to_string(type), ".");
  }
  if (!arrays_.contains(name)) {
    arrays_.emplace(name, reading_ == Reading::now
                              ? read_and_check(tensor)
                              : ArrayAccess::make(type, std::make_shared<DeferredBuffer>(tensor)));
  }
  return arrays_.at(name);
}

void WeightsReader::check_all() const {
  constexpr uint64_t kChunkBytes = uint64_t{1} << 19;
  if (!stored_) return;
  for (const auto& [name, tensor] : *stored_) {
    const std::optional<uint32_t> expected = checksum_in(name);
    if (!expected) continue;
    uint32_t crc = 0;
    for (uint64_t at = 0; at < tensor.bytes.size(); at += kChunkBytes) {
      crc = add_to_crc(crc, tensor.bytes.read(at, std::min(kChunkBytes, tensor.bytes.size() - at)));
    }
    if (crc != *expected) fail_damaged(tensor);
  }
}

}  // namespace plait::internal
