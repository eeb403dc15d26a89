#include "plait/graph/io/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <random>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "plait/graph/fail.h"

namespace plait::internal {
namespace {

class Descriptor {
 public:
  Descriptor(const std::string& path, int flags)
      : fd_(::open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (is_open()) ::close(fd_);
  }

  bool is_open() const { return fd_ >= 0; }
  int get() const { return fd_; }

 private:
  int fd_;
};

bool write_all(const Descriptor& file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(file.get(), bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes.remove_prefix(count);
  }
  return true;
}

}  // namespace

void fail_to(const char* action, const std::string& path, int error) {
  fail_with(absl::ErrnoToStatusCode(error), "cannot ", action, " ", path, ": ",
            std::generic_category().message(error), ".");
}

void check_path(const char* call, const std::string& path) {
  if (path.empty()) fail(call, ": the path is empty.");
  if (path.find('\0') != std::string::npos) fail(call, ": the path has a NUL byte in it.");
}

std::string read_file(const std::string& path, size_t limit) {
  const Descriptor file(path, O_RDONLY);
  if (!file.is_open()) fail_to("read", path);
  std::string bytes;
  std::vector<char> chunk(size_t{1} << 16);
  while (bytes.size() < limit) {
    const ssize_t count =
        ::read(file.get(), chunk.data(), std::min(chunk.size(), limit - bytes.size()));
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail_to("read", path);
    if (count > 0) bytes.append(chunk.data(), count);
  }
  return bytes;
}

void replace_file(const std::string& path, const std::vector<std::string_view>& pieces) {
  struct stat old{};
  const bool exists = ::stat(path.c_str(), &old) == 0;
  // Renaming over a device or a pipe would destroy it.
  if (exists && !S_ISREG(old.st_mode)) fail("cannot write ", path, ": it is not a regular file.");
  const std::filesystem::path folder = std::filesystem::absolute(path).parent_path();
  std::random_device random;
  const std::string temporary = folder / absl::StrCat(".plait-", random(), random(), ".tmp");
  const Descriptor file(temporary, O_WRONLY | O_CREAT | O_EXCL);
  if (!file.is_open()) fail_to("write", path);
  absl::Cleanup discard = [&] { ::unlink(temporary.c_str()); };

  // A private file stays private. File systems without modes refuse this, which does no harm.
  if (exists) ::fchmod(file.get(), old.st_mode & 0777);
  for (const std::string_view piece : pieces) {
    if (!write_all(file, piece)) fail_to("write", path);
  }
  if (::fsync(file.get()) != 0) fail_to("write", path);
  if (::rename(temporary.c_str(), path.c_str()) != 0) fail_to("write", path);
  std::move(discard).Cancel();

  // So that files reach the disk in the order in which they were replaced.
  const Descriptor parent(folder, O_RDONLY | O_DIRECTORY);
  if (parent.is_open()) ::fsync(parent.get());
}

std::string resolve_path(const std::string& path) {
  std::error_code error;
  std::filesystem::path resolved = std::filesystem::absolute(path, error);
  if (!error) resolved = std::filesystem::weakly_canonical(resolved, error);
  if (error) fail_to("find", path, error.value());
  return resolved;
}

MappedFile::MappedFile(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const Descriptor file(path, O_RDONLY | O_NONBLOCK);
  struct stat status{};
  if (!file.is_open() || ::fstat(file.get(), &status) != 0) fail_to("read", path);
  if (!S_ISREG(status.st_mode)) fail(path, " is not a regular file.");
  size_ = status.st_size;
  if (size_ == 0) return;
  data_ = ::mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (data_ == MAP_FAILED) fail_to("map", path);
}

MappedFile::~MappedFile() {
  if (size_ > 0) ::munmap(data_, size_);
}

}  // namespace plait::internal
