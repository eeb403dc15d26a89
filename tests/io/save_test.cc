#include "plait/graph/io/save.h"

#include <sys/resource.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "absl/strings/str_replace.h"
#include "plait/graph/core/element.h"
#include "plait/graph/io/array_files.h"
#include "plait/graph/io/graph_files.h"
#include "plait/tests/io/sample.h"
#include "plait/tests/io/scratch.h"

namespace plait::internal {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

constexpr SaveOptions kSmallLimit{.inline_limit_bytes = 1024};

std::string read(const fs::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

void write(const fs::path& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

Graph with_weights(uint32_t seed) {
  GraphData graph;
  for (const DType dtype : kAllDTypes) add_constant(graph, noise({dtype, {1025}}, seed));
  add_constant(graph, noise({f32, {20000}}, seed));
  add_constant(graph, noise({f32, {256}}, seed));
  return Graph(graph);
}

TEST(Binary, TheBytesOfAVersionNeverChange) {
  const Graph graph = parse("graph { input %x: f32[2] %y = exp(%x) pinned output y = %y }");
  const std::string body =
      "\x22\x28"
      "\x0a\x0b\x0a\x01x\x12\x06\x08\x02\x12\x02\x08\x02"
      "\x12\x12\x0a\x03"
      "exp\x12\x01\x00\x1a\x06\x08\x02\x12\x02\x08\x02\x28\x01"
      "\x1a\x05\x0a\x01y\x10\x01"s;
  const std::string complete = "\xf8\x7f\x01";
  expect_identical(deserialize("\x08\x01" + body + complete), graph);
  const std::string second = "\x08\x02" + body + "\xf1\x7f\0\0\0\0\0\0\0\0"s + complete +
                             "\x85\x80\x01" + "\x68\x28\x4f\x16"s;
  EXPECT_EQ(value_or_throw(serialize(graph)), second);
  expect_identical(deserialize(second), graph);
}

// The same without a checksum, as version 1 is read.
std::string unchecked(const Graph& graph) {
  std::string bytes = value_or_throw(serialize(graph));
  bytes[1] = 1;
  return bytes;
}

std::string flipped(std::string bytes, size_t bit) {
  bytes[bit / 8] = static_cast<char>(bytes[bit / 8] ^ (1 << (bit % 8)));
  return bytes;
}

TEST(Binary, RefusesEveryFlippedBit) {
  GraphData graph = parse(kSample).data();
  add_constant(graph, noise({u8, {66000}}));
  const std::string bytes = value_or_throw(serialize(Graph(graph)));
  expect_identical(deserialize(bytes), Graph(graph));
  for (size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    const bool is_deep_in_the_weights = bit / 8 > 1500 && bit / 8 < bytes.size() - 100;
    if (is_deep_in_the_weights && bit % 1001 != 0) continue;
    const absl::Status status = deserialize(flipped(bytes, bit)).status();
    ASSERT_FALSE(status.ok()) << "bit " << bit;
    if (is_deep_in_the_weights) expect_error(status, "checksum");
  }
}

TEST(Binary, NamesWhatItHasOnlyRoomFor) {
  const auto with_graph = [](const std::string& graph) {
    return deserialize("\x08\x01\x22"s + static_cast<char>(graph.size()) + graph + "\xf8\x7f\x01")
        .status();
  };
  expect_error(with_graph("\x0a\x07\x0a\x01x\x12\x02\x08\x0a"), "complex numbers");
}

TEST(Binary, RefusesEveryTruncation) {
  const std::string bytes = value_or_throw(serialize(parse(kSample)));
  for (size_t size = 1; size < bytes.size(); ++size) {
    expect_error(deserialize(bytes.substr(0, size)).status(), "truncated");
  }
  expect_error(deserialize("").status(), "not a Plait graph");
}

TEST(Binary, DamageWithoutAChecksumGivesAnErrorOrAValidGraph) {
  const std::string bytes = unchecked(parse(kSample));
  for (size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    const absl::StatusOr<Graph> graph = deserialize(flipped(bytes, bit));
    EXPECT_NE(graph.status().code(), absl::StatusCode::kUnknown) << graph.status();
    if (graph.ok()) expect_identical(parse_text(to_text(*graph)), *graph);
  }
}

TEST(Binary, NamesWhatItDoesNotKnow) {
  const std::string bytes = unchecked(parse(kSample));
  expect_error(deserialize("\x08\x03 not protobuf").status(), "format version 3");
  expect_error(deserialize(absl::StrReplaceAll(bytes, {{"concat", "concot"}})).status(),
               "node 7: the op \"concot\" is unknown");
  expect_error(deserialize(absl::StrReplaceAll(bytes, {{"axis", "axes"}})).status(),
               "concat: has no attribute 'axes'");
}

TEST(Binary, StoresAFileNameOnce) {
  const std::string bytes = value_or_throw(serialize(parse(kSample)));
  EXPECT_EQ(bytes.find("model.cc"), bytes.rfind("model.cc"));
}

// The parameter is the file's name, which picks the form.
class Files : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    fs::remove_all(folder_);
    fs::create_directories(folder_);
  }
  void TearDown() override { fs::remove_all(folder_); }

  int64_t count_files() const { return std::distance(fs::directory_iterator(folder_), {}); }

  bool is_binary() const { return path_.extension() == ".pb"; }

  // The file that has the large constants.
  fs::path weights() const {
    for (const fs::path& file : fs::directory_iterator(folder_)) {
      if (file.extension() == ".safetensors") return file;
    }
    return path_;
  }

  const fs::path folder_ = fs::path(testing::TempDir()) / "plait_io_test";
  const fs::path path_ = folder_ / GetParam();
};

INSTANTIATE_TEST_SUITE_P(AllForms, Files,
                         testing::Values("g.pb", "my \"g\".txt", "my \"g\".json", "g.pbtxt"),
                         [](const auto& test) {
                           return fs::path(test.param).extension().string().substr(1);
                         });

using TextFiles = Files;
INSTANTIATE_TEST_SUITE_P(AllForms, TextFiles,
                         testing::Values("my \"g\".txt", "my \"g\".json", "g.pbtxt"),
                         [](const auto& test) {
                           return fs::path(test.param).extension().string().substr(1);
                         });

TEST_P(Files, OneFileIsOneGraph) {
  throw_if_error(save(with_weights(1), path_));
  fs::create_directory(folder_ / "elsewhere");
  fs::copy(path_, folder_ / "elsewhere/best");
  throw_if_error(save(with_weights(2), path_));
  EXPECT_EQ(count_files(), 2);
  expect_identical(load(folder_ / "elsewhere/best"), with_weights(1));
  expect_identical(load(path_), with_weights(2));
}

TEST_P(Files, TheLargestConstantsAreReadIntoPlace) {
  GraphData graph;
  for (const uint32_t seed : {1, 2}) add_constant(graph, noise({u8, {33 << 20}}, seed));
  throw_if_error(save(Graph(graph), path_));
  EXPECT_EQ(count_files(), is_binary() ? 1 : 2);
  expect_identical(with_memory_cap(80, [&] { return load(path_); }), Graph(graph));
}

TEST_P(Files, LoadTellsTheFormByContent) {
  throw_if_error(save(parse(kSample), path_));
  EXPECT_EQ(read(path_) == kSample, path_.extension() == ".txt");
  EXPECT_EQ(count_files(), 1);
  fs::rename(path_, folder_ / "other");
  expect_identical(load(folder_ / "other"), parse(kSample));
}

TEST_P(TextFiles, LargeConstantsGoBesideTheGraphIfAsked) {
  throw_if_error(save(with_weights(1), path_, kSmallLimit));
  const std::string bytes = read(path_);
  const bool is_wordy = path_.extension() == ".json" || path_.extension() == ".pbtxt";
  EXPECT_LT(bytes.size(), is_wordy ? 9000 : 3000);
  const Graph loaded = value_or_throw(load(path_));
  expect_identical(loaded, with_weights(1));
  if (path_.extension() == ".txt") expect_error(parse_text(bytes).status(), "Read it with load");

  // Over the very file that it came from.
  throw_if_error(save(loaded, path_, kSmallLimit));
  EXPECT_TRUE(read(path_) == bytes);
  EXPECT_EQ(count_files(), 2);
}

TEST_P(Files, ASharedWeightIsStoredOnce) {
  GraphData graph;
  const Array weight = noise({f32, {20000}});
  add_constant(graph, weight);
  add_constant(graph, weight);
  throw_if_error(save(Graph(graph), path_, kSmallLimit));
  EXPECT_LT(fs::file_size(weights()), 81000);
  expect_identical(load(path_), Graph(graph));
}

TEST_P(Files, ASaveRemovesNothingThatACopyNeeds) {
  throw_if_error(save(with_weights(1), path_, kSmallLimit));
  fs::copy(path_, folder_ / "copy");
  throw_if_error(save(with_weights(2), path_, kSmallLimit));
  fs::rename(path_, folder_ / "renamed");
  throw_if_error(save(with_weights(3), path_, kSmallLimit));
  expect_identical(load(folder_ / "copy"), with_weights(1));
  expect_identical(load(folder_ / "renamed"), with_weights(2));
  expect_identical(load(path_), with_weights(3));
  EXPECT_EQ(count_files(), is_binary() ? 3 : 6);
}

TEST_P(Files, AFlippedBitOfAWeightIsRefused) {
  throw_if_error(save(with_weights(1), path_, kSmallLimit));
  write(weights(), flipped(read(weights()), 8 * 50000));
  EXPECT_EQ(load(path_).status().code(), absl::StatusCode::kDataLoss);
}

TEST_P(Files, ALoadedGraphOutlivesChangesToItsFile) {
  for (const size_t size : {0, 200000}) {
    throw_if_error(save(with_weights(1), path_, kSmallLimit));
    const absl::StatusOr<Graph> loaded = load(path_);
    WeightsReader later(path_, Reading::on_use);
    const Graph deferred = read_graph(ByteSource::open(path_, nullptr), "g", later);
    write(weights(), std::string(size, 'x'));
    expect_identical(loaded, with_weights(1));
    expect_error(serialize(deferred).status(), "truncated or overwritten after it was opened");
  }
}

TEST_P(Files, WeightsStayAsPrivateAsTheyWere) {
  constexpr fs::perms kPrivate = fs::perms::owner_read | fs::perms::owner_write;
  for (const bool only_weights : {false, true}) {
    for (const SaveOptions& options : {kSmallLimit, SaveOptions()}) {
      SetUp();
      throw_if_error(save(with_weights(1), path_, kSmallLimit));
      const fs::path old_weights = weights();
      fs::permissions(only_weights ? old_weights : path_, kPrivate);
      throw_if_error(save(with_weights(2), path_, options));
      if (old_weights != path_) fs::remove(old_weights);
      EXPECT_EQ(fs::status(weights()).permissions(), kPrivate);
    }
  }
}

TEST_P(Files, AnotherFormatsFileIsNotReplaced) {
  throw_if_error(save_arrays({{"w", noise({f32, {3}})}}, folder_ / "w.npz"));
  const std::string checkpoint = read(folder_ / "w.npz");
  for (const std::string& content : {checkpoint, "\x08\x09\x12\x07pytorch"s, "GGUF\3"s}) {
    write(path_, content);
    expect_error(save(Graph(), path_), "it would replace");
    EXPECT_EQ(read(path_), content);
  }
  for (const char* name : {"c.safetensors", "m.onnx", "M.ONNX", "x.npy", "x.npz", "m.pt", "m.pth",
                           "m.safetensors.index.json", "g.html", "g.mlir", "train.py"}) {
    expect_error(save(Graph(), folder_ / name), "a name that ends in");
  }
  EXPECT_EQ(count_files(), 2);
  for (const char* name : {"graph", "graph.bin", "graph.v2"}) {
    EXPECT_TRUE(save(Graph(), folder_ / name).ok());
  }
}

TEST_P(Files, OpensBehindTheLinksOfADownloadCache) {
  throw_if_error(save(with_weights(1), path_, kSmallLimit));
  const fs::path side = weights();
  const fs::path snapshot = add_to_download_cache(folder_ / "hub", path_);
  if (side != path_) add_to_download_cache(folder_ / "hub", side);
  expect_identical(load(snapshot), with_weights(1));
}

TEST_P(Files, AGitLfsPointerIsNamed) {
  throw_if_error(save(with_weights(1), path_, kSmallLimit));
  write(weights(), kLfsPointer);
  expect_error(load(path_).status(), "Git LFS pointer");
}

TEST_P(Files, AFailedSaveLeavesTheOldGraphWhole) {
  throw_if_error(save(with_weights(1), path_, kSmallLimit));
  GraphData next = with_weights(2).data();
  next.transforms.emplace_back(200000, 'x');

  // Like a full disk: first while the weights are written, then while the graph is.
  for (const rlim_t room : {1000, 150000}) {
    rlimit before{};
    ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &before), 0);
    const rlimit full{room, before.rlim_max};
    const auto handler = std::signal(SIGXFSZ, SIG_IGN);
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &full), 0);
    const absl::Status status = save(Graph(next), path_, kSmallLimit);
    setrlimit(RLIMIT_FSIZE, &before);
    std::signal(SIGXFSZ, handler);

    expect_error(status, "cannot write");
    expect_identical(load(path_), with_weights(1));
    EXPECT_EQ(count_files(), is_binary() ? 1 : 2);
  }
}

TEST_P(TextFiles, RefusesDamagedOrMissingWeights) {
  throw_if_error(save(with_weights(1), path_, kSmallLimit));
  const fs::path file = weights();
  const std::string bytes = read(file);
  for (const size_t size : {size_t{0}, size_t{7}, size_t{100}, bytes.size() - 1}) {
    write(file, bytes.substr(0, size));
    expect_error(load(path_).status(), "truncated");
  }
  const std::array<const char*, 3> edits[] = {{"\"I32\"", "\"U32\"", "is u32[1025], not i32[1025]"},
                                              {"\"I32\"", "\"U16\"", "element type U16"},
                                              {"[1025]", "[1024]", "do not fit"},
                                              {"[1025]", "[-102]", "other than a size"},
                                              {"constant.0", "constant.x", "has no tensor"},
                                              {"{\"", "[\"", "no JSON header"}};
  for (const auto& [from, to, message] : edits) {
    write(file, absl::StrReplaceAll(bytes, {{from, to}}));
    expect_error(load(path_).status(), message);
  }
  fs::remove(file);
  EXPECT_EQ(load(path_).status().code(), absl::StatusCode::kNotFound);
}

TEST_P(TextFiles, RefusesWeightsOutsideTheFolder) {
  throw_if_error(save(with_weights(1), path_, kSmallLimit));
  const fs::path file = weights();
  const fs::path inner = folder_ / "inner";
  fs::create_directory(inner);
  fs::copy(path_, inner / "g");
  fs::create_symlink(file, inner / file.filename());
  expect_error(load(inner / "g").status(), "own folder");

  for (const std::string& name : {"../w"s, ".."s, ""s, (folder_ / "w").string()}) {
    write(inner / "g", "weights \"" + name + "\" graph {}");
    expect_error(load(inner / "g").status(), "own folder");
  }
}

TEST_P(Files, FollowsALinkToTheGraph) {
  throw_if_error(save(with_weights(1), path_, kSmallLimit));
  fs::permissions(path_, fs::perms::owner_read | fs::perms::owner_write);
  const fs::path link = folder_ / "inner" / GetParam();
  fs::create_directory(link.parent_path());
  fs::create_symlink(path_, link);
  throw_if_error(save(with_weights(2), link, kSmallLimit));
  expect_identical(load(link), with_weights(2));
  expect_identical(load(path_), with_weights(2));
  EXPECT_EQ(fs::status(path_).permissions() & fs::perms::others_read, fs::perms::none);
}

TEST_P(Files, BadArgumentsAreErrors) {
  EXPECT_EQ(load(path_).status().code(), absl::StatusCode::kNotFound);
  expect_error(load(folder_).status(), "cannot read");
  expect_error(save(Graph(), folder_), "not a regular file");
  expect_error(save(Graph(), folder_ / "missing" / GetParam()), "No such file");
  expect_error(save(Graph(), ""), "the path is empty");
  expect_error(save(Graph(), path_, {.inline_limit_bytes = -1}), "negative");
  write(path_, "graph {\n oops");
  expect_error(load(path_).status(), path_.string() + ":2:2: expected");
}

// The file is sparse, and too large to copy into memory.
TEST_P(Files, WeightsThatMemoryCannotHoldWaitForTheirUse) {
  const std::string header =
      R"({"w":{"dtype":"U8","shape":[8796093022208],"data_offsets":[0,8796093022208]}})";
  write(folder_ / "w", static_cast<char>(header.size()) + std::string(7, '\0') + header);
  std::error_code error;
  fs::resize_file(folder_ / "w", 8 + header.size() + 8796093022208, error);
  if (error) GTEST_SKIP() << "needs a file system with sparse files of 8 TiB";
  write(path_, R"(weights "w" graph { %w: u8[8796093022208] = constant() {value=external("w")} })");
  const Graph graph = value_or_throw(load(path_));
  EXPECT_TRUE(verify(graph).ok());
  expect_error(serialize(graph).status(), "bytes of memory in this machine");
}

TEST(Binary, HoldsConstantsBeyondTheLimitOfProtobuf) {
  if (std::getenv("PLAIT_LARGE_TESTS") == nullptr) GTEST_SKIP() << "needs PLAIT_LARGE_TESTS=1";
  const ScratchFolder folder;
  GraphData graph;
  add_constant(graph, noise({f32, {(int64_t{1} << 30) + 3}}));
  throw_if_error(save(Graph(graph), folder.path() / "g.pb"));
  expect_identical(load(folder.path() / "g.pb"), Graph(graph));
}

}  // namespace
}  // namespace plait::internal
