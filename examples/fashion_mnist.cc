#include "plait/examples/fashion_mnist.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <memory>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"

namespace fashion_mnist {
namespace {

namespace fs = std::filesystem;
using Bytes = std::vector<uint8_t>;

// zlib passes a file that is not gzipped through as it is.
absl::StatusOr<Bytes> read_file(const std::string& path) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (file == nullptr) {
    return absl::NotFoundError(absl::StrCat("cannot open ", path, ": ", std::strerror(errno), "."));
  }
  Bytes bytes;
  std::array<uint8_t, 1 << 16> chunk;
  for (int size = 0; (size = gzread(file.get(), chunk.data(), chunk.size())) > 0;) {
    bytes.insert(bytes.end(), chunk.begin(), chunk.begin() + size);
  }
  int error = Z_OK;
  const char* path_and_reason = gzerror(file.get(), &error);
  if (error != Z_OK) return absl::DataLossError(absl::StrCat("cannot read ", path_and_reason, "."));
  return bytes;
}

// An IDX file has a magic number, a size for each axis, and then the elements. Returns those.
absl::StatusOr<Bytes> read_idx(const fs::path& folder, const std::string& name,
                               const std::vector<int64_t>& item_shape) {
  std::error_code ignored;
  const std::string path = folder / (fs::exists(folder / name, ignored) ? name : name + ".gz");
  absl::StatusOr<Bytes> bytes = read_file(path);
  if (!bytes.ok()) return bytes;
  const auto big_endian_word = [&](int64_t index) {
    int64_t word = 0;
    for (int64_t i = 0; i < 4; ++i) word = word * 256 + (*bytes)[4 * index + i];
    return word;
  };
  const auto wrong = [&](const auto&... what) {
    return absl::DataLossError(absl::StrCat(path, " ", what..., "."));
  };

  constexpr int64_t kUnsignedBytes = 0x800;
  const int64_t rank = 1 + std::ssize(item_shape);
  const int64_t header_size = 4 * (1 + rank);
  if (std::ssize(*bytes) < header_size || big_endian_word(0) != kUnsignedBytes + rank) {
    return wrong("is not an IDX file of bytes with rank ", rank);
  }
  int64_t expected = big_endian_word(1);
  if (expected == 0) return wrong("holds no examples");
  for (int64_t axis = 1; axis < rank; ++axis) {
    const int64_t size = big_endian_word(1 + axis);
    if (size != item_shape[axis - 1]) {
      return wrong("has size ", size, " on axis ", axis, ", not ", item_shape[axis - 1]);
    }
    expected *= size;
  }
  bytes->erase(bytes->begin(), bytes->begin() + header_size);
  if (std::ssize(*bytes) != expected) {
    return wrong("has ", bytes->size(), " bytes of data, but its header says ", expected);
  }
  return bytes;
}

}  // namespace

absl::StatusOr<Dataset> read(const fs::path& folder, const std::string& split) {
  absl::StatusOr<Bytes> images = read_idx(folder, split + "-images-idx3-ubyte", {kSide, kSide});
  if (!images.ok()) return images.status();
  absl::StatusOr<Bytes> labels = read_idx(folder, split + "-labels-idx1-ubyte", {});
  if (!labels.ok()) return labels.status();

  const std::string files = (folder / split).string() + "-*";
  if (images->size() != labels->size() * kPixels) {
    return absl::DataLossError(absl::StrCat(files, " have ", images->size() / kPixels,
                                            " images but ", labels->size(), " labels."));
  }
  if (const int largest = std::ranges::max(*labels); largest >= kClasses) {
    return absl::DataLossError(
        absl::StrCat(files, " have the label ", largest, ", but only ", kClasses, " classes."));
  }
  return Dataset{*std::move(images), *std::move(labels)};
}

}  // namespace fashion_mnist
