// Reading, mapping and replacing whole files.
#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace plait::internal {

// "cannot write model.pb: No space left on device."
[[noreturn]] void fail_to(const char* action, const std::string& path, int error = errno);

// Fails, in the name of `call`, on a path that no file can have.
void check_path(const char* call, const std::string& path);

// Up to `limit` bytes from the start. It works on pipes too.
std::string read_file(const std::string& path, size_t limit = SIZE_MAX);

// Gets the first bytes of a long file. Fails if they are not of the right kind, and otherwise
// returns the size that the file may have.
using StartCheck = size_t (*)(std::string_view start, const std::string& name);

// A whole file or pipe. One that is of the wrong kind or too large is refused before it fills the
// memory. `check` may be null.
std::string read_checked(const std::string& path, StartCheck check);
std::string read_checked(int descriptor, const std::string& name, StartCheck check);

// The bytes of a file in pieces, so that large arrays are written without a copy.
class FileContent {
 public:
  FileContent() = default;
  FileContent(FileContent&&) = default;
  FileContent& operator=(FileContent&&) = default;
  ~FileContent() = default;

  void add(std::string bytes) { add_view(owned_.emplace_back(std::move(bytes))); }
  void add_view(std::string_view bytes) { pieces_.push_back(bytes); }
  const std::vector<std::string_view>& pieces() const { return pieces_; }

 private:
  std::list<std::string> owned_;
  std::vector<std::string_view> pieces_;
};

// Makes `pieces`, joined, the content of `path`. Whatever happens, even a power cut, the path has
// either all of the old content or all of the new.
void replace_file(const std::string& path, const std::vector<std::string_view>& pieces);

// `path` as an absolute path with no symbolic links. The file need not exist.
std::string resolve_path(const std::string& path);

// The same for the path `relative` from `folder`, or nothing if it is absolute or leads out of that
// folder, by ".." or by a symbolic link.
std::optional<std::string> resolve_inside(const std::string& folder, const std::string& relative);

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
