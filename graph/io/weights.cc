#include "plait/graph/io/weights.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <string_view>
#include <system_error>

#include "plait/graph/buffer.h"
#include "plait/graph/fail.h"
#include "plait/graph/io/file.h"
#include "plait/graph/io/scanner.h"

namespace plait::internal {
namespace {

namespace fs = std::filesystem;

// Half of what protobuf allows in a message. The other half is for the nodes.
constexpr int64_t kMaxInlineBytes = int64_t{1} << 30;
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

// The name of the weights file that an earlier save to `graph_path` wrote, or nothing. A graph
// that was renamed or edited to use another file does not own that file.
std::string find_own_weights(const fs::path& graph_path) {
  // Both forms name the file at their start.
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
    if (mentions(name) || mentions(quote(name))) return name;
  }
  return "";
}

}  // namespace

WeightsWriter::WeightsWriter(const WeightsReader& source) : source_file_(source.file_name_) {
  for (const auto& [name, array] : source.arrays_) {
    name_in_source_.emplace(&ArrayAccess::buffer(array), name);
  }
}

std::optional<std::string> WeightsWriter::place(const Array& array) {
  if (source_file_) {
    const auto entry = name_in_source_.find(&ArrayAccess::buffer(array));
    return entry == name_in_source_.end() ? std::nullopt : std::optional(entry->second);
  }
  const int64_t size = array.type().num_bytes();
  if (size <= inline_limit_bytes_ && inline_bytes_ + size <= kMaxInlineBytes) {
    inline_bytes_ += size;
    return std::nullopt;
  }
  const std::string type = to_string(array.type());
  std::string& name = name_by_data_and_type_[{data_of(array), type}];
  if (name.empty()) {
    name = absl::StrCat("constant.", arrays_.size());
    arrays_.emplace(name, array);
    digest_ = add_to_digest(add_to_digest(digest_, type), bytes_of(array));
  }
  return name;
}

std::string WeightsWriter::file_name() const {
  if (source_file_) return *source_file_;
  if (arrays_.empty()) return "";
  return absl::StrCat(fs::path(graph_path_).filename().string(), ".",
                      absl::Hex(digest_, absl::kZeroPad16), kExtension);
}

void WeightsWriter::commit(const std::string& graph_bytes) const {
  std::error_code ignored;
  const fs::file_status target = fs::status(graph_path_, ignored);
  // Renaming over a device or a pipe would destroy it.
  if (fs::exists(target) && !fs::is_regular_file(target)) {
    fail("cannot write ", graph_path_, ": it is not a regular file.");
  }
  const fs::path folder = fs::path(graph_path_).parent_path();
  const std::string old_name = find_own_weights(graph_path_);
  const std::string name = file_name();
  const bool is_new = !name.empty() && !fs::exists(folder / name, ignored);

  if (!name.empty()) write_safetensors(folder / name, arrays_);
  try {
    replace_file(graph_path_, {graph_bytes});
  } catch (...) {
    if (is_new) fs::remove(folder / name, ignored);
    throw;
  }
  if (!old_name.empty() && old_name != name) fs::remove(folder / old_name, ignored);
}

void WeightsReader::open(const std::string& file_name) {
  if (graph_path_.empty()) {
    fail("the graph keeps constants in the file ", quote(file_name), ". Read it with load.");
  }
  const fs::path folder = fs::path(resolve_path(graph_path_)).parent_path();
  const bool is_plain = file_name.find_first_of(std::string_view("/\0", 2)) == std::string::npos;
  // Resolving it catches ".." and symbolic links.
  const fs::path path = is_plain ? resolve_path(folder / file_name) : "";
  if (path.parent_path() != folder) {
    fail("the weights file ", quote(file_name), " must be in the graph's own folder.");
  }
  arrays_ = map_safetensors(path);
  file_name_ = file_name;
}

Array WeightsReader::find(const std::string& name, const TensorType& type) const {
  if (file_name_.empty()) fail("the tensor ", quote(name), " is external, but no file is named.");
  const auto entry = arrays_.find(name);
  if (entry == arrays_.end()) fail(file_name_, " has no tensor ", quote(name), ".");
  if (entry->second.type() != type) {
    fail("the tensor ", quote(name), " in ", file_name_, " is ", to_string(entry->second.type()),
         ", not ", to_string(type), ".");
  }
  return entry->second;
}

}  // namespace plait::internal
