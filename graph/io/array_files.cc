#include "plait/graph/io/array_files.h"

#include <algorithm>
#include <filesystem>
#include <system_error>

#include "absl/strings/strip.h"
#include "plait/graph/buffer.h"
#include "plait/graph/fail.h"
#include "plait/graph/io/array_forms.h"
#include "plait/graph/io/limits.h"
#include "plait/graph/io/npy.h"
#include "plait/graph/io/scanner.h"
#include "plait/graph/io/zip.h"

namespace plait {
namespace internal {
namespace {

constexpr const char* kNpy = ".npy";
constexpr const char* kNpz = ".npz";
constexpr const char* kSafetensors = ".safetensors";

NamedArrays decode_npz(std::string_view bytes) {
  const std::vector<ZipEntry> entries = list_zip(bytes);
  const auto is_pickle = [](const ZipEntry& entry) { return entry.name.ends_with(".pkl"); };
  if (std::ranges::any_of(entries, is_pickle)) {
    fail(
        "it holds a pickle, as torch.save writes, and Plait does not run those. Save the tensors "
        "as safetensors.");
  }
  uint64_t total = 0;
  for (const ZipEntry& entry : entries) total += entry.size;
  check_arrays_fit_memory(total);
  NamedArrays arrays;
  for (const ZipEntry& entry : entries) {
    if (entry.name.ends_with('/') && entry.size == 0) continue;  // a folder
    const std::string name(absl::StripSuffix(entry.name, kNpy));
    if (arrays.contains(name)) fail("it has two arrays named ", quote(name), ".");
    try {
      // A few megabytes can inflate to gigabytes, so the header has to ask for them first.
      if (entry.deflated && entry.size > 4 * kMaxNpyHeaderBytes) {
        check_npy_start(inflate_start(entry, kMaxNpyHeaderBytes), entry.size);
      }
      std::string inflated;
      arrays.emplace(name, decode_npy(extract(entry, inflated)));
    } catch (const Error& error) {
      fail_with(error.code(), "array ", quote(name), ": ", error.what());
    }
  }
  return arrays;
}

FileContent encode_npz(const NamedArrays& arrays) {
  ZipWriter zip;
  for (const auto& [name, array] : arrays) {
    zip.add(name + kNpy, npy_header(array.type()), bytes_of(array));
  }
  return std::move(zip).finish();
}

// Pickle protocols 2 to 5. The length of a safetensors header may start alike.
bool is_pickle(std::string_view bytes) {
  return bytes.size() > 8 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5;
}

NamedArrays decode_by_content(std::string_view bytes, const std::string& path) {
  if (bytes.empty()) fail("the file is empty.");
  if (looks_like_safetensors(bytes)) return copy_safetensors(bytes);
  if (looks_like_npy(bytes)) return {{std::filesystem::path(path).stem(), decode_npy(bytes)}};
  if (looks_like_zip(bytes)) return decode_npz(bytes);
  if (is_pickle(bytes)) {
    fail("it is a pickle, and Plait does not run those. Save the arrays as safetensors or .npz.");
  }
  fail("it is not a safetensors, .npy or .npz file, or it is truncated.");
}

}  // namespace

NamedArrays decode_arrays(std::string_view bytes, const std::string& path) {
  try {
    return decode_by_content(bytes, path);
  } catch (const Error& error) {
    fail_with(error.code(), path, ": ", abridged(error.what()));
  }
}

size_t check_arrays_start(std::string_view start, const std::string& name) {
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

FileContent encode_arrays(const NamedArrays& arrays, const std::string& path) {
  std::vector<NamedType> types;
  for (const auto& [name, array] : arrays) types.push_back({name, array.type()});
  check_arrays_fit_file(types, path);
  if (path.ends_with(kSafetensors)) return encode_safetensors(arrays);
  if (path.ends_with(kNpz)) return encode_npz(arrays);
  FileContent content;
  content.add(npy_header(arrays.begin()->second.type()));
  content.add_view(bytes_of(arrays.begin()->second));
  return content;
}

}  // namespace internal

absl::StatusOr<std::map<std::string, Array>> load_arrays(const std::string& path) {
  return internal::guarded([&] {
    internal::check_path("load_arrays", path);
    std::error_code ignored;
    if (!std::filesystem::is_regular_file(path, ignored)) {
      return internal::decode_arrays(internal::read_checked(path, internal::check_arrays_start),
                                     path);
    }
    return internal::decode_arrays(internal::MappedFile(path).bytes(), path);
  });
}

absl::Status save_arrays(const std::map<std::string, Array>& arrays, const std::string& path) {
  return internal::guarded([&] {
    internal::check_path("save_arrays", path);
    internal::NamedArrays on_cpu;
    for (const auto& [name, array] : arrays) on_cpu.emplace(name, internal::on_host(array));
    internal::replace_file(internal::resolve_path(path),
                           internal::encode_arrays(on_cpu, path).pieces());
  });
}

}  // namespace plait
