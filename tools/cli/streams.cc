#include "plait/tools/cli/streams.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/io/file.h"
#include "plait/graph/io/file_kinds.h"

namespace plait::internal::cli {
namespace {

namespace fs = std::filesystem;

// The standard streams may have been left non-blocking by another program.
bool should_retry(int descriptor) {
  if (errno != EAGAIN) return errno == EINTR;
  pollfd ready{.fd = descriptor, .events = POLLOUT};
  ::poll(&ready, 1, -1);
  return true;
}

// Returns 0 or an errno.
int write_to(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && !should_retry(descriptor)) return errno;
    if (count > 0) bytes.remove_prefix(count);
  }
  return 0;
}

}  // namespace

std::string input_name(const std::string& path) {
  return path == kStandardStream ? "<stdin>" : path;
}

ByteSource open_input(const std::string& path, StartCheck check) {
  if (path.empty()) fail("a file name is empty.");
  if (path != kStandardStream) return ByteSource::open(path, check);
  static bool was_read = false;
  if (std::exchange(was_read, true)) fail("standard input (-) can be read only once.");
  return ByteSource::open(STDIN_FILENO, input_name(path), check);
}

bool is_standard_output(const std::string& path) {
  return path == kStandardStream || path == "/dev/stdout";
}

bool is_stream(const std::string& path) {
  std::error_code ignored;
  return is_standard_output(path) || fs::is_other(fs::status(path, ignored));
}

void check_output(const std::string& path, bool is_binary) {
  if (is_binary && is_standard_output(path) && output_is_terminal()) {
    fail("the output is binary, and standard output is a terminal. Redirect it, or give -o FILE.");
  }
  if (is_stream(path)) return;
  std::error_code ignored;
  if (fs::is_directory(path, ignored) || path.ends_with('/')) fail_to("write", path, EISDIR);
  const fs::path folder = fs::path(resolve_path(path)).parent_path() / ".";
  if (::access(folder.c_str(), W_OK) != 0) fail_to("write", path);
}

void write_output(const std::string& path, const std::vector<std::string_view>& pieces) {
  if (!is_stream(path)) {
    check_output(path, /*is_binary=*/false);
    replace_file(resolve_path(path), pieces);
    return;
  }
  const bool is_standard = is_standard_output(path);
  const int descriptor = is_standard ? STDOUT_FILENO : ::open(path.c_str(), O_WRONLY | O_CLOEXEC);
  if (descriptor < 0) fail_to("write", path);
  const absl::Cleanup close = [&] {
    if (!is_standard) ::close(descriptor);
  };
  for (const std::string_view piece : pieces) {
    const int error = write_to(descriptor, piece);
    if (error == EPIPE) return;
    if (error != 0) fail_to("write", is_standard ? "standard output" : path, error);
  }
}

void check_report_output(const std::string& path) {
  check_output(path, /*is_binary=*/false);
  if (!is_stream(path)) check_path_suits_report(path);
}

void write_report(const std::string& path, std::string_view text) {
  check_report_output(path);
  write_output(path, {text});
}

void print_aside(std::string_view text) { write_to(STDERR_FILENO, text); }

void complain(const std::string& message) {
  // A message may hold names from a file, which must not steer the terminal.
  std::string text = "plait: ";
  for (const char byte : message) {
    if (absl::ascii_iscntrl(byte) && byte != '\n' && byte != '\t') {
      absl::StrAppend(&text, "\\x", absl::Hex(byte, absl::kZeroPad2));
    } else {
      text += byte;
    }
  }
  print_aside(text + "\n");
}

bool output_is_terminal() { return ::isatty(STDOUT_FILENO) == 1; }

bool output_is_file() {
  struct stat status{};
  return ::fstat(STDOUT_FILENO, &status) == 0 && S_ISREG(status.st_mode);
}

}  // namespace plait::internal::cli
