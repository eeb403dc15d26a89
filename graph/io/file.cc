#include "plait/graph/io/file.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <optional>
#include <random>
#include <system_error>

#include "plait/graph/core/fail.h"

namespace plait::internal {
namespace {

namespace fs = std::filesystem;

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
  std::vector<char> chunk(kStartBytes);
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

// Who may use a file.
struct Access {
  mode_t mode = 0;
  uid_t owner = 0;
  gid_t group = 0;
  std::string
      acl;  // With one, the group's bits of `mode` limit the users and groups that it names.
};

constexpr const char* kAclAttribute = "system.posix_acl_access";

std::optional<Access> access_of(const std::string& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return std::nullopt;
  std::string acl(std::max<ssize_t>(::getxattr(path.c_str(), kAclAttribute, nullptr, 0), 0), '\0');
  if (!acl.empty()) ::getxattr(path.c_str(), kAclAttribute, acl.data(), acl.size());
  return Access{status.st_mode & 0777, status.st_uid, status.st_gid, acl};
}

// What all of those that exist allow.
std::optional<Access> common_access(const std::vector<std::string>& paths) {
  std::optional<Access> common;
  for (const std::string& path : paths) {
    const std::optional<Access> access = access_of(path);
    if (!access) continue;
    if (!common) common = access;
    common->mode &= access->mode;
    if (access->group != common->group || access->acl != common->acl) common->mode &= ~S_IRWXG;
  }
  return common;
}

// File systems without owners or modes refuse these calls, which does no harm.
void grant(const Descriptor& file, const Access& access) {
  const bool has_group = ::fchown(file.get(), access.owner, access.group) == 0 ||
                         ::fchown(file.get(), -1, access.group) == 0;
  ::fremovexattr(file.get(), kAclAttribute);  // The folder may have given it one.
  const bool has_acl =
      access.acl.empty() ||
      ::fsetxattr(file.get(), kAclAttribute, access.acl.data(), access.acl.size(), 0) == 0;
  // Another group gets no more than everybody does.
  const mode_t for_others = (access.mode & ~S_IRWXG) | (access.mode & (access.mode << 3) & S_IRWXG);
  ::fchmod(file.get(), has_group && has_acl ? access.mode : for_others);
}

// Where the file system can, it has no name until it is whole, so a process that is killed while it
// writes leaves nothing behind.
class TemporaryFile {
 public:
  // `target` is for errors.
  TemporaryFile(const fs::path& folder, const std::string& target, mode_t mode) {
    std::random_device random;
    path_ = folder / absl::StrCat(".plait-", random(), random(), ".tmp");
    file_.emplace(folder, O_WRONLY | O_TMPFILE, mode);
    if (file_->is_open() && ::access(link_source().c_str(), F_OK) == 0) return;
    file_.emplace(path_, O_WRONLY | O_CREAT | O_EXCL, mode);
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

// A Hugging Face cache links a snapshot's files to REPOSITORY/blobs, and some of those on to the
// folder `blobs` that all its repositories share.
std::vector<fs::path> cache_folders_of(const fs::path& link) {
  std::error_code error;
  const fs::path next = link.parent_path() / fs::read_symlink(link, error);
  if (error) return {};
  const fs::path blobs = resolve_path(next.parent_path());
  if (blobs.filename() != "blobs") return {};
  return {blobs, resolve_path(blobs / "../../blobs")};
}

}  // namespace

Descriptor::Descriptor(const std::string& path, int flags, unsigned mode)
    : fd_(::open(path.c_str(), flags | O_CLOEXEC, mode)) {}

Descriptor::~Descriptor() {
  if (is_open()) ::close(fd_);
}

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

void check_file_size(const std::string& name, uint64_t size, size_t limit) {
  if (size <= limit) return;
  fail_with(absl::StatusCode::kResourceExhausted, name, ": it has more than ", limit,
            " bytes, which is the limit for such a file.");
}

std::string read_checked(int descriptor, const std::string& name, StartCheck check) {
  std::string bytes;
  read_up_to(descriptor, name, kStartBytes, bytes);
  if (bytes.size() < kStartBytes) return bytes;
  const size_t limit = std::min(check == nullptr ? SIZE_MAX : check(bytes, name), bytes.max_size());
  read_up_to(descriptor, name, limit + 1, bytes);
  check_file_size(name, bytes.size(), limit);
  return bytes;
}

void FileContent::add(FileContent content) {
  pieces_.insert(pieces_.end(), content.pieces_.begin(), content.pieces_.end());
  owned_.splice(owned_.end(), content.owned_);
}

uint64_t FileContent::size() const {
  uint64_t total = 0;
  for (const std::string_view piece : pieces_) total += piece.size();
  return total;
}

std::string FileContent::joined() const {
  std::string bytes;
  bytes.reserve(size());
  for (const std::string_view piece : pieces_) bytes += piece;
  return bytes;
}

void replace_file(const std::string& path, const std::vector<std::string_view>& pieces,
                  const std::vector<std::string>& as_private_as) {
  struct stat old{};
  const bool exists = ::stat(path.c_str(), &old) == 0;
  // Renaming over a device or a pipe would destroy it.
  if (exists && !S_ISREG(old.st_mode)) fail("cannot write ", path, ": it is not a regular file.");
  const fs::path folder = fs::absolute(path).parent_path();
  std::vector<std::string> models = {path};
  models.insert(models.end(), as_private_as.begin(), as_private_as.end());
  const std::optional<Access> access = common_access(models);
  TemporaryFile temporary(folder, path, access ? 0600 : 0666);
  const Descriptor& file = temporary.descriptor();
  if (access) grant(file, *access);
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
  fs::path resolved = fs::absolute(path, error);
  if (!error) resolved = fs::weakly_canonical(resolved, error);
  if (error) fail_to("find", path, error.value());
  return resolved;
}

std::optional<std::string> resolve_inside(const std::string& folder, const std::string& relative) {
  if (relative.starts_with('/') || relative.find('\0') != std::string::npos) return std::nullopt;
  const fs::path base = resolve_path(folder);
  // After a folder that does not exist, ".." is only cancelled, and may leave a link unresolved.
  const fs::path path = resolve_path(resolve_path(base / relative));
  const fs::path way = path.lexically_relative(base);
  if (way.empty() || way == "." || *way.begin() == "..") return std::nullopt;
  return path.string();
}

std::optional<std::string> resolve_beside(const std::string& owner, const std::string& relative) {
  if (relative.starts_with('/') || relative.find('\0') != std::string::npos) return std::nullopt;
  const fs::path folder = resolve_path(fs::absolute(owner).parent_path());
  const fs::path target = fs::path(resolve_path(owner)).parent_path();
  std::error_code ignored;
  if (!fs::exists(folder / relative, ignored) && fs::exists(target / relative, ignored)) {
    return resolve_inside(target, relative);
  }
  std::vector<fs::path> homes = cache_folders_of(folder / fs::path(owner).filename());
  homes.insert(homes.begin(), {folder, target});
  for (const fs::path& home : homes) {
    if (auto path = resolve_inside(home, folder.lexically_relative(home) / relative)) return path;
  }
  return std::nullopt;
}

}  // namespace plait::internal
