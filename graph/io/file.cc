#include "plait/graph/io/file.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <optional>
#include <random>
#include <system_error>

#include "plait/graph/fail.h"

namespace plait::internal {
namespace {

constexpr size_t kChunkBytes = size_t{1} << 16;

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

// Appends to `bytes` until it has `size` of them or the file ends.
void read_up_to(int descriptor, const std::string& name, size_t size, std::string& bytes) {
  std::vector<char> chunk(kChunkBytes);
  while (bytes.size() < size) {
    const ssize_t count =
        ::read(descriptor, chunk.data(), std::min(chunk.size(), size - bytes.size()));
    if (count == 0) return;
    if (count > 0) {
      bytes.append(chunk.data(), count);
    } else if (errno == EAGAIN) {
      // Another program may have left standard input non-blocking.
      pollfd ready{.fd = descriptor, .events = POLLIN};
      ::poll(&ready, 1, -1);
    } else if (errno != EINTR) {
      fail_to("read", name);
    }
  }
}

// Where the file system can, it has no name until it is whole, so a process that is killed while it
// writes leaves nothing behind.
class TemporaryFile {
 public:
  // `target` is for errors.
  TemporaryFile(const std::filesystem::path& folder, const std::string& target) {
    std::random_device random;
    path_ = folder / absl::StrCat(".plait-", random(), random(), ".tmp");
    file_.emplace(folder, O_WRONLY | O_TMPFILE);
    if (file_->is_open() && ::access(link_source().c_str(), F_OK) == 0) return;
    file_.emplace(path_, O_WRONLY | O_CREAT | O_EXCL);
    if (!file_->is_open()) fail_to("write", target);
    has_name_ = true;
  }
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile() {
    if (has_name_) ::unlink(path_.c_str());
  }

  const Descriptor& descriptor() const { return *file_; }

  void rename_to(const std::string& target) {
    // A link cannot replace a file, so the name comes in two steps.
    if (!has_name_ && ::linkat(AT_FDCWD, link_source().c_str(), AT_FDCWD, path_.c_str(),
                               AT_SYMLINK_FOLLOW) != 0) {
      fail_to("write", target);
    }
    has_name_ = true;
    if (::rename(path_.c_str(), target.c_str()) != 0) fail_to("write", target);
    has_name_ = false;
  }

 private:
  std::string link_source() const { return absl::StrCat("/proc/self/fd/", file_->get()); }

  std::string path_;
  std::optional<Descriptor> file_;
  bool has_name_ = false;
};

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
  read_up_to(file.get(), path, limit, bytes);
  return bytes;
}

std::string read_checked(const std::string& path, StartCheck check) {
  const Descriptor file(path, O_RDONLY);
  if (!file.is_open()) fail_to("read", path);
  return read_checked(file.get(), path, check);
}

std::string read_checked(int descriptor, const std::string& name, StartCheck check) {
  std::string bytes;
  read_up_to(descriptor, name, kChunkBytes, bytes);
  if (bytes.size() < kChunkBytes) return bytes;
  const size_t limit = std::min(check == nullptr ? SIZE_MAX : check(bytes, name), bytes.max_size());
  const auto check_size = [&](size_t size) {
    if (size <= limit) return;
    fail_with(absl::StatusCode::kResourceExhausted, name, ": it has more than ", limit,
              " bytes, which is the limit for such a file.");
  };
  if (struct stat status{}; ::fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode)) {
    check_size(status.st_size);
    bytes.reserve(status.st_size);
  }
  read_up_to(descriptor, name, limit + 1, bytes);
  check_size(bytes.size());
  return bytes;
}

void replace_file(const std::string& path, const std::vector<std::string_view>& pieces) {
  struct stat old{};
  const bool exists = ::stat(path.c_str(), &old) == 0;
  // Renaming over a device or a pipe would destroy it.
  if (exists && !S_ISREG(old.st_mode)) fail("cannot write ", path, ": it is not a regular file.");
  const std::filesystem::path folder = std::filesystem::absolute(path).parent_path();
  TemporaryFile temporary(folder, path);
  const Descriptor& file = temporary.descriptor();

  // A private file stays private. File systems without modes refuse this, which does no harm.
  if (exists) ::fchmod(file.get(), old.st_mode & 0777);
  for (const std::string_view piece : pieces) {
    if (!write_all(file, piece)) fail_to("write", path);
  }
  if (::fsync(file.get()) != 0) fail_to("write", path);
  temporary.rename_to(path);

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

std::optional<std::string> resolve_inside(const std::string& folder, const std::string& relative) {
  if (relative.starts_with('/') || relative.find('\0') != std::string::npos) return std::nullopt;
  const std::filesystem::path base = resolve_path(folder);
  // After a folder that does not exist, ".." is only cancelled, and may leave a link unresolved.
  const std::filesystem::path path = resolve_path(resolve_path(base / relative));
  const std::filesystem::path way = path.lexically_relative(base);
  if (way.empty() || way == "." || *way.begin() == "..") return std::nullopt;
  return path.string();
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
