// Reading, mapping and replacing whole files.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace plait::internal {

// Up to `limit` bytes from the start. It works on pipes too.
std::string read_file(const std::string& path, size_t limit = SIZE_MAX);

// Makes `pieces`, joined, the content of `path`. Whatever happens, even a power cut, the path has
// either all of the old content or all of the new.
void replace_file(const std::string& path, const std::vector<std::string_view>& pieces);

// `path` as an absolute path with no symbolic links. The file need not exist.
std::string resolve_path(const std::string& path);

// A read-only view of a file, which stays valid if the file is replaced or removed.
class MappedFile {
 public:
  explicit MappedFile(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return {static_cast<const char*>(data_), size_}; }

 private:
  void* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace plait::internal
