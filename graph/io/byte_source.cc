#include "plait/graph/io/byte_source.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "plait/graph/core/fail.h"
#include "plait/graph/io/file_kinds.h"

namespace plait::internal {

struct ByteSource::File {
  File(int original, std::string file_name, const struct stat& opened)
      : descriptor(::fcntl(original, F_DUPFD_CLOEXEC, 0)),
        name(std::move(file_name)),
        status(opened) {
    if (!descriptor.is_open()) fail_to("read", name);
  }

  void read(uint64_t offset, uint64_t count, char* target) const {
    while (count > 0) {
      const ssize_t got = ::pread(descriptor.get(), target, count, static_cast<off_t>(offset));
      if (got == 0) break;
      if (got < 0 && errno == EINTR) continue;
      if (got < 0) fail_to("read", name);
      target += got;
      offset += got;
      count -= got;
    }
    struct stat now{};
    if (::fstat(descriptor.get(), &now) != 0) fail_to("read", name);
    if (count > 0 || now.st_size != status.st_size || now.st_mtim.tv_sec != status.st_mtim.tv_sec ||
        now.st_mtim.tv_nsec != status.st_mtim.tv_nsec) {
      fail_with(absl::StatusCode::kDataLoss, "cannot read ", name,
                ": it was truncated or overwritten after it was opened.");
    }
  }

  Descriptor descriptor;
  std::string name;
  struct stat status;
};

ByteSource ByteSource::owning(std::string bytes) {
  auto owned = std::make_shared<const std::string>(std::move(bytes));
  ByteSource source(*owned);
  source.owned_ = std::move(owned);
  return source;
}

ByteSource ByteSource::open(const std::string& path, StartCheck check) {
  const Descriptor file(path, O_RDONLY);
  if (!file.is_open()) fail_to("read", path);
  return open(file.get(), path, check);
}

ByteSource ByteSource::open(int descriptor, const std::string& name, StartCheck check) {
  struct stat status{};
  if (::fstat(descriptor, &status) != 0) fail_to("read", name);
  // The files of /proc claim to be empty, and standard input may be in the middle of a file.
  if (!S_ISREG(status.st_mode) || status.st_size == 0 || ::lseek(descriptor, 0, SEEK_CUR) != 0) {
    return owning(read_checked(descriptor, name, check));
  }
  ByteSource source;
  source.file_ = std::make_shared<const File>(descriptor, name, status);
  source.size_ = status.st_size;
  if (check != nullptr && source.size_ >= kStartBytes) {
    check_file_size(name, source.size_, check(source.start(kStartBytes), name));
  }
  return source;
}

ByteSource ByteSource::open_regular(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const Descriptor file(path, O_RDONLY | O_NONBLOCK);
  struct stat status{};
  if (!file.is_open() || ::fstat(file.get(), &status) != 0) fail_to("read", path);
  if (!S_ISREG(status.st_mode)) fail(path, " is not a regular file.");
  ByteSource source = open(file.get(), path, nullptr);
  if (is_lfs_pointer(source.start(kMagicBytes))) fail(path, ": ", kLfsPointerAdvice);
  return source;
}

ByteSource ByteSource::slice(uint64_t offset, uint64_t count) const {
  if (offset > size_ || count > size_ - offset) fail("the file is truncated or damaged.");
  ByteSource part = *this;
  part.offset_ += offset;
  part.size_ = count;
  return part;
}

void ByteSource::read(uint64_t offset, uint64_t count, void* target) const {
  const ByteSource part = slice(offset, count);
  if (count == 0) return;
  if (is_file()) {
    file_->read(part.offset_, count, static_cast<char*>(target));
  } else {
    std::memcpy(target, memory_ + part.offset_, count);
  }
}

std::string ByteSource::read(uint64_t offset, uint64_t count) const {
  std::string bytes(slice(offset, count).size(), '\0');
  read(offset, count, bytes.data());
  return bytes;
}

std::string ByteSource::start(uint64_t count) const { return read(0, std::min(count, size_)); }

std::string_view ByteSource::whole(std::string& storage) const {
  if (!is_file()) return {memory_ + offset_, size_};
  storage = read(0, size_);
  return storage;
}

uint32_t add_to_crc(uint32_t crc, std::string_view bytes) {
  // zlib takes a null pointer as a request to start again.
  if (bytes.empty()) return crc;
  return crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

}  // namespace plait::internal
