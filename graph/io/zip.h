// As much of the zip format as .npz files use: stored and deflated entries, and zip64.
// Debian's minizip misreads zip64 sizes, and its libzip cannot be linked statically.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "plait/graph/io/file.h"

namespace plait::internal {

struct ZipEntry {
  std::string name;
  std::string_view stored;  // the bytes in the archive
  bool deflated = false;
  uint64_t size = 0;  // what the archive claims, like `crc`
  uint32_t crc = 0;
};

inline bool looks_like_zip(std::string_view bytes) { return bytes.starts_with("PK"); }
bool is_zip_name(std::string_view name);

std::vector<ZipEntry> list_zip(std::string_view archive);

// The first `count` bytes of a deflated entry that claims to have more.
std::string inflate_start(const ZipEntry& entry, size_t count);

// The entry's content, checked against its size and CRC: a view of the archive or of `inflated`.
std::string_view extract(const ZipEntry& entry, std::string& inflated);

// Stores entries uncompressed and undated, so the same content gives the same bytes.
class ZipWriter {
 public:
  // The entry is `head` and then `body`, which must outlive what `finish` returns.
  void add(const std::string& name, const std::string& head, std::string_view body);
  FileContent finish() &&;

 private:
  FileContent content_;
  std::string directory_;
  uint64_t offset_ = 0;
  uint64_t count_ = 0;
};

}  // namespace plait::internal
