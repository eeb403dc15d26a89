#include "plait/graph/io/zip.h"

#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "plait/graph/core/fail.h"
#include "plait/graph/io/scanner.h"

// The records are those of PKWARE's APPNOTE.TXT, section 4.3.
namespace plait::internal {
namespace {

constexpr const char* kLocalHeader = "PK\3\4";
constexpr const char* kDirectoryEntry = "PK\1\2";
constexpr const char* kEnd = "PK\5\6";
constexpr const char* kEnd64 = "PK\6\6";
constexpr const char* kEnd64Locator = "PK\6\7";
constexpr size_t kEndBytes = 22;
constexpr size_t kLocatorBytes = 20;
constexpr uint16_t kZip64Version = 45;
constexpr uint16_t kZip64Extra = 1;
constexpr uint32_t kSeeZip64 = UINT32_MAX;
constexpr uint16_t kEncryptedFlag = 1;
constexpr uint16_t kUtf8Flag = 1 << 11;
constexpr uint16_t kStored = 0;
constexpr uint16_t kDeflated = 8;
constexpr uint16_t kFirstOf1980 = 0x21;
constexpr uint64_t kBestDeflateRatio = 1032;  // 258 bytes from two bits
constexpr size_t kLocalHeaderBytes = 30;
constexpr size_t kEnd64Bytes = 56;
constexpr uint64_t kChunkBytes = uint64_t{1} << 16;

[[noreturn]] void fail_damaged() { fail("the zip archive is truncated or damaged."); }

class Cursor {
 public:
  explicit Cursor(std::string_view bytes, uint64_t offset = 0) : rest_(bytes) { take(offset); }

  size_t left() const { return rest_.size(); }
  std::string_view take(uint64_t count) {
    if (count > rest_.size()) fail_damaged();
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }
  uint64_t number(size_t bytes) {
    uint64_t value = 0;
    std::memcpy(&value, take(bytes).data(), bytes);
    return value;
  }
  void expect(std::string_view signature) {
    if (take(signature.size()) != signature) fail_damaged();
  }

 private:
  std::string_view rest_;
};

// Each field in as many bytes as its type has.
template <class... Fields>
std::string packed(Fields... fields) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&fields), sizeof(fields)), ...);
  return bytes;
}

ByteSource part_of(const ByteSource& archive, uint64_t offset, uint64_t count) {
  if (offset > archive.size() || count > archive.size() - offset) fail_damaged();
  return archive.slice(offset, count);
}

std::string bytes_at(const ByteSource& archive, uint64_t offset, uint64_t count) {
  return part_of(archive, offset, count).start(count);
}

// The end record is last, but for a comment whose length it gives.
size_t find_end_record(std::string_view archive) {
  for (size_t comment = 0; comment <= UINT16_MAX && kEndBytes + comment <= archive.size();
       ++comment) {
    const size_t at = archive.size() - comment - kEndBytes;
    if (archive.substr(at).starts_with(kEnd) &&
        Cursor(archive, at + kEndBytes - 2).number(2) == comment) {
      return at;
    }
  }
  fail_damaged();
}

struct Directory {
  uint64_t count = 0;
  ByteSource bytes;
};

Directory find_directory(const ByteSource& archive) {
  const uint64_t tail_size = std::min(archive.size(), kLocatorBytes + kEndBytes + UINT16_MAX);
  const std::string tail = archive.read(archive.size() - tail_size, tail_size);
  const size_t end = find_end_record(tail);
  const bool is_zip64 =
      end >= kLocatorBytes && tail.substr(end - kLocatorBytes).starts_with(kEnd64Locator);
  const std::string bytes =
      is_zip64 ? bytes_at(archive, Cursor(tail, end - kLocatorBytes + 8).number(8), kEnd64Bytes)
               : tail.substr(end);
  Cursor record(bytes);
  record.expect(is_zip64 ? kEnd64 : kEnd);
  record.take(is_zip64 ? 28 : 6);  // versions and disks
  const uint64_t count = record.number(is_zip64 ? 8 : 2);
  const uint64_t size = record.number(is_zip64 ? 8 : 4);
  return {count, part_of(archive, record.number(is_zip64 ? 8 : 4), size)};
}

Cursor find_zip64_extra(Cursor extras) {
  while (extras.left() >= 4) {
    const uint64_t id = extras.number(2);
    const std::string_view extra = extras.take(extras.number(2));
    if (id == kZip64Extra) return Cursor(extra);
  }
  return Cursor("");
}

ZipEntry read_entry(Cursor& directory, const ByteSource& archive) {
  ZipEntry entry;
  directory.expect(kDirectoryEntry);
  directory.take(4);  // versions
  const uint64_t flags = directory.number(2);
  const uint64_t method = directory.number(2);
  directory.take(4);  // time and date
  entry.crc = directory.number(4);
  uint64_t stored_size = directory.number(4);
  entry.size = directory.number(4);
  const uint64_t name_size = directory.number(2);
  const uint64_t extras_size = directory.number(2);
  const uint64_t comment_size = directory.number(2);
  directory.take(8);  // disk and attributes
  uint64_t offset = directory.number(4);
  entry.name = directory.take(name_size);
  Cursor zip64 = find_zip64_extra(Cursor(directory.take(extras_size)));
  directory.take(comment_size);
  for (uint64_t* field : {&entry.size, &stored_size, &offset}) {
    if (*field == kSeeZip64) *field = zip64.number(8);
  }

  if ((flags & kEncryptedFlag) != 0) fail(quote(entry.name), " is encrypted.");
  if (method != kStored && method != kDeflated) {
    fail(quote(entry.name), " is compressed by zip method ", method, ". Plait reads only deflate.");
  }
  entry.deflated = method == kDeflated;

  const std::string header = bytes_at(archive, offset, kLocalHeaderBytes + name_size);
  Cursor local(header);
  local.expect(kLocalHeader);
  local.take(22);  // the directory has all of this
  const uint64_t local_name_size = local.number(2);
  const uint64_t local_extras_size = local.number(2);
  if (local.take(local_name_size) != entry.name) fail_damaged();
  entry.stored = part_of(archive, offset + header.size() + local_extras_size, stored_size);
  if (entry.size > stored_size * (entry.deflated ? kBestDeflateRatio : 1)) fail_damaged();
  return entry;
}

}  // namespace

bool is_zip_name(std::string_view name) {
  return name.size() <= UINT16_MAX && name.find('\0') == std::string_view::npos;
}

std::vector<ZipEntry> list_zip(const ByteSource& archive) {
  const auto [count, bytes] = find_directory(archive);
  std::vector<ZipEntry> entries;
  uint64_t total = 0;
  std::string storage;
  for (Cursor directory(bytes.whole(storage)); directory.left() > 0;) {
    entries.push_back(read_entry(directory, archive));
    // Entries that share their bytes could come to any multiple of the archive's size.
    total += entries.back().stored.size();
    if (total > archive.size()) fail_damaged();
  }
  if (entries.size() != count) fail_damaged();
  return entries;
}

ZipEntryReader::ZipEntryReader(const ZipEntry& entry) : entry_(entry) {
  if (!entry.deflated) {
    if (entry.stored.size() != entry.size) fail_damaged();
    return;
  }
  stream_ = std::make_unique<z_stream>();
  if (inflateInit2(stream_.get(), -MAX_WBITS) != Z_OK) throw std::bad_alloc();
}

ZipEntryReader::~ZipEntryReader() {
  if (stream_ != nullptr) inflateEnd(stream_.get());
}

uint64_t ZipEntryReader::inflate_into(char* target, uint64_t count) {
  stream_->next_out = reinterpret_cast<Bytef*>(target);
  stream_->avail_out = count;
  for (int status = Z_OK; status != Z_STREAM_END && stream_->avail_out > 0;) {
    if (stream_->avail_in == 0) {
      input_ =
          entry_.stored.read(consumed_, std::min(entry_.stored.size() - consumed_, kChunkBytes));
      consumed_ += input_.size();
      stream_->next_in = reinterpret_cast<Bytef*>(input_.data());
      stream_->avail_in = input_.size();
    }
    status = inflate(stream_.get(), Z_NO_FLUSH);
    if (status == Z_MEM_ERROR) throw std::bad_alloc();
    if (status != Z_OK && status != Z_STREAM_END) fail_damaged();
  }
  return count - stream_->avail_out;
}

void ZipEntryReader::read(char* target, uint64_t count) {
  if (count > entry_.size - produced_) fail_damaged();
  for (uint64_t at = 0; at < count; at += kChunkBytes) {
    const uint64_t size = std::min(kChunkBytes, count - at);
    if (!entry_.deflated) {
      entry_.stored.read(produced_, size, target + at);
    } else if (inflate_into(target + at, size) != size) {
      fail_damaged();
    }
    crc_ = add_to_crc(crc_, {target + at, size});
    produced_ += size;
  }
}

void ZipEntryReader::finish() {
  std::string rest;
  while (produced_ < entry_.size) {
    rest.resize(std::min(kChunkBytes, entry_.size - produced_));
    read(rest.data(), rest.size());
  }
  if (char more = 0; entry_.deflated && inflate_into(&more, 1) != 0) fail_damaged();
  if (crc_ != entry_.crc) fail("its checksum is wrong. The file is damaged.");
}

// Always zip64, so that small files take the same path as those beyond 4 GiB.
void ZipWriter::add(const std::string& name, const std::string& head, std::string_view body) {
  const uint64_t size = head.size() + body.size();
  const std::string common = packed(kZip64Version, kUtf8Flag, kStored, uint16_t{0}, kFirstOf1980,
                                    add_to_crc(add_to_crc(0, head), body), kSeeZip64, kSeeZip64,
                                    static_cast<uint16_t>(name.size()));
  const std::string local = absl::StrCat(kLocalHeader, common, packed(uint16_t{20}), name,
                                         packed(kZip64Extra, uint16_t{16}, size, size));
  const std::string no_comment_disk_or_attributes(10, '\0');
  absl::StrAppend(&directory_, kDirectoryEntry, packed(kZip64Version), common, packed(uint16_t{28}),
                  no_comment_disk_or_attributes, packed(kSeeZip64), name,
                  packed(kZip64Extra, uint16_t{24}, size, size, offset_));
  content_.add(local + head);
  content_.add_view(body);
  offset_ += local.size() + size;
  ++count_;
}

FileContent ZipWriter::finish() && {
  const uint64_t size = directory_.size();
  content_.add(std::move(directory_));
  // NumPy knows an empty archive by the end record at its very start.
  if (count_ > 0) {
    content_.add(kEnd64 + packed(uint64_t{44}, kZip64Version, kZip64Version, uint32_t{0},
                                 uint32_t{0}, count_, count_, size, offset_));
    content_.add(kEnd64Locator + packed(uint32_t{0}, offset_ + size, uint32_t{1}));
  }
  const auto count = static_cast<uint16_t>(std::min<uint64_t>(count_, UINT16_MAX));
  const auto narrowed = [](uint64_t value) {
    return static_cast<uint32_t>(std::min<uint64_t>(value, kSeeZip64));
  };
  content_.add(kEnd +
               packed(uint32_t{0}, count, count, narrowed(size), narrowed(offset_), uint16_t{0}));
  return std::move(content_);
}

}  // namespace plait::internal
