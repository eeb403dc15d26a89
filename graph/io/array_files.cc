#include "plait/graph/io/array_files.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "plait/graph/core/buffer.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/io/array_forms.h"
#include "plait/graph/io/file_kinds.h"
#include "plait/graph/io/limits.h"
#include "plait/graph/io/npy.h"
#include "plait/graph/io/scanner.h"
#include "plait/graph/io/shard_index.h"
#include "plait/graph/io/zip.h"

namespace plait {
namespace internal {
namespace {

constexpr const char* kNpy = ".npy";
constexpr const char* kNpz = ".npz";
constexpr const char* kSafetensors = ".safetensors";

constexpr size_t kMaxIndexBytes = 100'000'000;  // as for a safetensors header

// Stands for an entry that Plait cannot hold. Leaving it out would lose it without a word when the
// arrays are saved again.
class RefusedBuffer final : public Buffer {
 public:
  explicit RefusedBuffer(std::string message) : message_(std::move(message)) {}
  void* data() const override { fail(message_); }

 private:
  std::string message_;
};

// The entries of one file.
class Entries {
 public:
  explicit Entries(std::string path) : path_(std::move(path)) {}

  void add(const std::string& name, Array array) {
    if (!arrays_.emplace(name, std::move(array)).second) {
      fail("it has two arrays named ", quote(name), ".");
    }
  }
  void add_refused(const std::string& name, const std::string& why) {
    add(name, ArrayAccess::make({u8, {}}, std::make_shared<RefusedBuffer>(path_ + ": " + why)));
    refusals_.push_back(why);
  }

  // A file of which nothing can be used is an error, unless it is one shard of several.
  NamedArrays take(bool is_shard) && {
    if (!is_shard && !arrays_.empty() && refusals_.size() == arrays_.size()) fail(refusals_[0]);
    return std::move(arrays_);
  }

 private:
  std::string path_;
  NamedArrays arrays_;
  std::vector<std::string> refusals_;
};

void decode_safetensors(const ByteSource& file, Entries& arrays) {
  const std::vector<StoredTensor> tensors = list_safetensors(file);
  check_arrays_fit_memory(file.size());
  for (const auto& [name, type, bytes, refusal] : tensors) {
    if (refusal.empty()) {
      arrays.add(name, read_array(type, bytes));
    } else {
      arrays.add_refused(name, refusal);
    }
  }
}

// The status is that of an element type that Plait lacks. Other faults are thrown.
absl::StatusOr<Array> decode_npz_entry(const ZipEntry& entry) {
  ZipEntryReader reader(entry);
  absl::StatusOr<Array> array = guarded([&] {
    return decode_npy(entry.size,
                      [&](char* target, uint64_t count) { reader.read(target, count); });
  });
  if (!absl::IsUnimplemented(array.status())) throw_if_error(array.status());
  reader.finish();
  return array;
}

void decode_npz(const ByteSource& file, Entries& arrays) {
  const std::vector<ZipEntry> entries = list_zip(file);
  const auto is_pickle = [](const ZipEntry& entry) { return entry.name.ends_with(".pkl"); };
  if (std::ranges::any_of(entries, is_pickle)) {
    fail(
        "it holds a pickle, as torch.save writes, and Plait does not run those. Save the tensors "
        "as safetensors.");
  }
  uint64_t total = 0;
  for (const ZipEntry& entry : entries) total += entry.size;
  check_arrays_fit_memory(total);
  for (const ZipEntry& entry : entries) {
    if (entry.name.ends_with('/') && entry.size == 0) continue;  // a folder
    if (entry.name.starts_with("__MACOSX/") && entry.name.find("/._") != std::string::npos) {
      continue;  // the Finder's notes on another entry
    }
    const std::string name(absl::StripSuffix(entry.name, kNpy));
    const std::string place = absl::StrCat("array ", quote(name), ": ");
    absl::StatusOr<Array> array;
    try {
      array = decode_npz_entry(entry);
    } catch (const Error& error) {
      fail_with(error.code(), place, error.what());
    }
    if (array.ok()) {
      arrays.add(name, *std::move(array));
    } else {
      arrays.add_refused(name, absl::StrCat(place, array.status().message()));
    }
  }
}

FileContent encode_npz(const NamedArrays& arrays) {
  ZipWriter zip;
  for (const auto& [name, array] : arrays) {
    zip.add(name + kNpy, npy_header(array.type()), bytes_of(array));
  }
  return std::move(zip).finish();
}

template <class Body>
NamedArrays in_file(const std::string& path, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    fail_with(error.code(), path, ": ", abridged(error.what()));
  }
}

[[noreturn]] void fail_on_other_file(std::string_view start) {
  constexpr const char* kFault = "it is not a safetensors, .npy or .npz file";
  check_is_no_stand_in(start);
  if (const char* kind = kind_of_data(start)) fail(kFault, ", but ", kind, ".");
  if (looks_like_graph(start)) fail(kFault, ", but a graph.");
  if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff")) {
    fail(kFault, ", but a text in UTF-16. The index of a checkpoint must be in UTF-8.");
  }
  const auto is_control = [](unsigned char c) {
    return absl::ascii_iscntrl(c) && !absl::ascii_isspace(c);
  };
  if (start.size() > sizeof(uint64_t) && std::ranges::none_of(start, is_control)) {
    fail(kFault, ", but a text that starts with ", quote(start.substr(0, 20)), ".");
  }
  fail(kFault, ", or it is truncated.");
}

NamedArrays decode_by_content(const ByteSource& file, const std::string& path, bool is_shard) {
  const std::string start = file.start(kMagicBytes);
  if (start.empty()) fail("the file is empty.");
  Entries arrays(path);
  if (looks_like_safetensors(start)) {
    decode_safetensors(file, arrays);
  } else if (looks_like_npy(start)) {
    uint64_t at = 0;
    const auto read = [&](char* target, uint64_t count) {
      file.read(std::exchange(at, at + count), count, target);
    };
    arrays.add(std::filesystem::path(path).stem(), decode_npy(file.size(), read));
  } else if (looks_like_zip(start)) {
    decode_npz(file, arrays);
  } else if (looks_like_pickle(start)) {
    fail("it is a pickle, and Plait does not run those. Save the arrays as safetensors or .npz.");
  } else {
    fail_on_other_file(start);
  }
  return std::move(arrays).take(is_shard);
}

bool is_index(std::string_view start) {
  return !looks_like_safetensors(start) && looks_like_shard_index(start);
}

NamedArrays decode_shards(const ByteSource& index, const std::string& path) {
  std::string storage;
  const std::map<std::string, std::string> file_of = read_shard_index(index.whole(storage));
  std::map<std::string, std::string> shard_paths;
  uint64_t total = 0;
  for (const auto& [name, shard] : file_of) {
    if (shard_paths.contains(shard)) continue;
    const std::optional<std::string> found = resolve_beside(path, shard);
    if (!found) fail("the shard ", quote(shard), " must be in the index's own folder.");
    total += ByteSource::open_regular(shard_paths[shard] = *found).size();
  }
  check_arrays_fit_memory(total);
  NamedArrays arrays;
  for (const auto& shard : shard_paths) {
    NamedArrays own = in_file(shard.first, [&] {
      return decode_by_content(ByteSource::open_regular(shard.second), shard.first, true);
    });
    for (auto& [name, array] : own) {
      const auto listed = file_of.find(name);
      if (listed != file_of.end() && listed->second != shard.first) continue;
      if (!arrays.emplace(name, std::move(array)).second) {
        fail("two shards have ", quote(name), ", and the index does not say which counts.");
      }
    }
  }
  for (const auto& [name, shard] : file_of) {
    if (!arrays.contains(name)) fail("the shard ", quote(shard), " has no ", quote(name), ".");
  }
  return arrays;
}

}  // namespace

NamedArrays decode_arrays(const ByteSource& file, const std::string& path) {
  return in_file(path, [&] {
    return is_index(file.start(kMagicBytes)) ? decode_shards(file, path)
                                             : decode_by_content(file, path, false);
  });
}

size_t check_arrays_start(std::string_view start, const std::string& name) {
  if (is_index(start)) return kMaxIndexBytes;
  if (!looks_like_safetensors(start) && !looks_like_npy(start) && !looks_like_zip(start)) {
    decode_arrays(start, name);  // fails, and says what the file is instead
  }
  return SIZE_MAX;
}

void check_arrays_fit_file(const std::vector<NamedType>& arrays, const std::string& path) {
  const bool is_numpy = path.ends_with(kNpy) || path.ends_with(kNpz);
  const auto refuse = [&](const auto&... why) { fail("cannot write ", path, ": ", why...); };
  if (!is_numpy && !path.ends_with(kSafetensors)) {
    refuse("its name must end in .safetensors, .npz or .npy.");
  }
  if (path.ends_with(kNpy) && arrays.size() != 1) {
    refuse("a .npy file holds one array, not ", arrays.size(), ". Use .npz or .safetensors.");
  }
  for (const auto& [name, type] : arrays) {
    if (is_numpy && type.dtype == bf16) {
      refuse(quote(name), " is bf16, which NumPy lacks. Use .safetensors, or cast it to f32.");
    }
    if (path.ends_with(kNpy)) continue;  // which stores no name
    if (!is_utf8(name)) refuse("the name ", quote(name), " is not UTF-8.");
    if (is_numpy ? !is_zip_name(name + kNpy) : name == kSafetensorsMetadata) {
      refuse("the format does not allow the name ", quote(name), ".");
    }
  }
}

FileContent encode_arrays(const NamedArrays& arrays, const std::string& path,
                          const FileMetadata& metadata) {
  std::vector<NamedType> types;
  for (const auto& [name, array] : arrays) types.push_back({name, array.type()});
  check_arrays_fit_file(types, path);
  if (path.ends_with(kSafetensors)) return encode_safetensors(arrays, metadata);
  if (path.ends_with(kNpz)) return encode_npz(arrays);
  FileContent content;
  content.add(npy_header(arrays.begin()->second.type()));
  content.add_view(bytes_of(arrays.begin()->second));
  return content;
}

NamedArrays load_array_file(const std::string& path, FileMetadata* metadata) {
  // Both come from one open file, which a save in between cannot change.
  const ByteSource file = ByteSource::open(path, check_arrays_start);
  NamedArrays arrays = decode_arrays(file, path);
  if (metadata != nullptr && looks_like_safetensors(file.start(kMagicBytes))) {
    list_safetensors(file, metadata);
  }
  return arrays;
}

void save_array_file(const NamedArrays& arrays, const std::string& path,
                     const FileMetadata& metadata) {
  for (const auto& [key, value] : metadata) {
    if (!path.ends_with(kSafetensors))
      fail("cannot write ", path, ": only .safetensors holds metadata.");
    if (!is_utf8(key) || !is_utf8(value)) {
      fail("cannot write ", path, ": the metadata ", quote(key), " is not UTF-8.");
    }
  }
  NamedArrays on_cpu;
  for (const auto& [name, array] : arrays) on_cpu.emplace(name, on_host(array));
  replace_file(resolve_path(path), encode_arrays(on_cpu, path, metadata).pieces());
}

}  // namespace internal

absl::StatusOr<std::map<std::string, Array>> load_arrays(const std::string& path) {
  return internal::guarded([&] {
    internal::check_path("load_arrays", path);
    return internal::load_array_file(path, nullptr);
  });
}

absl::Status save_arrays(const std::map<std::string, Array>& arrays, const std::string& path) {
  return internal::guarded([&] {
    internal::check_path("save_arrays", path);
    internal::save_array_file(arrays, path, {});
  });
}

}  // namespace plait
