#include "plait/graph/io/file_kinds.h"

#include <array>
#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/io/file.h"
#include "plait/graph/io/forms.h"
#include "plait/graph/io/npy.h"
#include "plait/graph/io/safetensors.h"
#include "plait/graph/io/scanner.h"

namespace plait::internal {
namespace {

// Room for the comments before a graph that was typed.
constexpr size_t kLongStartBytes = 4096;

struct Format {
  const char* kind;
  const char* endings;
};

constexpr auto kDataFormats = std::to_array<Format>(
    {{"a file of arrays", ".safetensors .index.json .npy .npz"},
     {"an ONNX model", ".onnx .onnx_data .onnx.data .ort"},
     {"a PyTorch file", ".pt .pth .pt2 .ptl .pte .ckpt"},
     {"a pickle", ".pkl .pickle .joblib"},
     {"another library's model", ".gguf .h5 .hdf5 .keras .tflite .mlmodel .msgpack"},
     {"an archive", ".zip .tar .gz .tgz .xz .bz2 .zst"},
     {"a table", ".csv .tsv .parquet"},
     {"source code", ".py .ipynb .c .cc .cpp .cu .h .proto"}});

constexpr auto kReportFormats = std::to_array<Format>(
    {{"a drawing", ".dot .gv .html .htm .svg .png .pdf"}, {"an MLIR module", ".mlir .mlirbc"}});

constexpr auto kGraphFormats = std::to_array<Format>({{"a graph", ".pb .pbtxt"}});

constexpr auto kCompressors =
    std::to_array<std::pair<std::string_view, const char*>>({{"\x1f\x8b", "gzip"},
                                                             {"BZh", "bzip2"},
                                                             {"\xfd"
                                                              "7zXZ",
                                                              "xz"},
                                                             {"\x28\xb5\x2f\xfd", "zstd"}});

template <size_t kCount>
void check_name_is_none_of(const std::array<Format, kCount>& formats, const std::string& path,
                           const char* content, const char* advice) {
  for (const auto& [kind, endings] : formats) {
    for (const absl::string_view ending : absl::StrSplit(endings, ' ')) {
      if (!absl::EndsWithIgnoreCase(path, ending)) continue;
      fail("cannot write ", content, " to ", path, ": a name that ends in ", ending, " is for ",
           kind, ". ", advice);
    }
  }
}

// Empty if there is no regular file to read.
std::string start_of(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return "";
  return guarded([&] { return read_file(path, kLongStartBytes); }).value_or("");
}

// It starts with its version under the tag that Plait's has, but no version of Plait's is followed
// by these fields.
bool looks_like_onnx(std::string_view start) {
  return is_binary_form(start) && start.size() > 2 && start[1] >= 3 &&
         std::string_view("\x12\x28\x32\x3a\x42").find(start[2]) != std::string_view::npos;
}

[[noreturn]] void fail_to_replace(const std::string& path, const char* kind, const char* content) {
  fail("cannot write ", content, " to ", path, ": it would replace ", kind,
       ". Choose another name, or remove the file first.");
}

}  // namespace

void check_is_no_stand_in(std::string_view start) {
  if (is_lfs_pointer(start)) fail(kLfsPointerAdvice);
  for (const auto& [magic, program] : kCompressors) {
    if (start.starts_with(magic))
      fail("the file is compressed. Unpack it with '", program, " -d'.");
  }
  const std::string head(start.substr(0, kMagicBytes));
  const std::string lower = absl::AsciiStrToLower(absl::StripLeadingAsciiWhitespace(head));
  if (lower.starts_with("<!doctype html") || lower.starts_with("<html")) {
    fail("this is a web page. Download the file itself, not the page that shows it.");
  }
  if (head.size() == kMagicBytes && head.find_first_not_of('\0') == std::string::npos) {
    fail("the file starts with zeros only, as an unfinished download or copy does.");
  }
}

const char* kind_of_data(std::string_view start) {
  if (looks_like_safetensors(start) || looks_like_npy(start)) return "a file of arrays";
  if (start.starts_with("PK\3\4")) return "a zip archive, such as a checkpoint";
  if (looks_like_pickle(start)) return "a pickle";
  if (looks_like_onnx(start)) return "an ONNX model";
  if (start.starts_with("GGUF") || start.starts_with("\x89HDF")) return "another library's model";
  return nullptr;
}

bool looks_like_graph(std::string_view start) {
  if (is_binary_form(start)) return true;
  return guarded([&] {
           Scanner in(start);
           if (in.accept('{')) return start.find("\"plait\":") != std::string_view::npos;
           const std::string_view word = in.peek_word();
           return word == "plait" || word == "weights" || word == "graph" ||
                  word == "format_version";
         })
      .value_or(false);
}

// Protocols 2 to 5. The length of a safetensors header may start alike.
bool looks_like_pickle(std::string_view start) {
  return start.size() > 8 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
}

void check_path_suits_graph(const std::string& path) {
  constexpr const char* kAdvice = "A graph's ends in .pb, .txt, .json or .pbtxt.";
  check_name_is_none_of(kDataFormats, path, "a graph", kAdvice);
  check_name_is_none_of(kReportFormats, path, "a graph", kAdvice);
  if (const char* kind = kind_of_data(start_of(path))) fail_to_replace(path, kind, "a graph");
}

void check_path_suits_report(const std::string& path) {
  constexpr const char* kContent = "this output";
  check_name_is_none_of(kDataFormats, path, kContent, "Choose another.");
  check_name_is_none_of(kGraphFormats, path, kContent, "Choose another.");
  const std::string start = start_of(path);
  if (const char* kind = kind_of_data(start)) fail_to_replace(path, kind, kContent);
  if (looks_like_graph(start)) fail_to_replace(path, "a graph", kContent);
}

}  // namespace plait::internal
