#include "plait/graph/io/save.h"

#include <sys/resource.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "absl/strings/str_replace.h"
#include "plait/graph/element.h"
#include "plait/tests/io/sample.h"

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
  add_constant(graph, noise({f32, {256}}, seed));
  return Graph(graph);
}

TEST(Binary, Version1NeverChanges) {
  const Graph graph = parse("graph { input %x: f32[2] %y = exp(%x) pinned output y = %y }");
  const std::string bytes =
      "\x08\x01\x22\x28"
      "\x0a\x0b\x0a\x01x\x12\x06\x08\x02\x12\x02\x08\x02"
      "\x12\x12\x0a\x03"
      "exp\x12\x01\x00\x1a\x06\x08\x02\x12\x02\x08\x02\x28\x01"
      "\x1a\x05\x0a\x01y\x10\x01"
      "\xf8\x7f\x01"s;
  EXPECT_EQ(value_or_throw(serialize(graph)), bytes);
  expect_identical(deserialize(bytes), graph);
}

TEST(Binary, RefusesEveryTruncation) {
  const std::string bytes = value_or_throw(serialize(parse(kSample)));
  for (size_t size = 1; size < bytes.size(); ++size) {
    expect_error(deserialize(bytes.substr(0, size)).status(), "truncated");
  }
  expect_error(deserialize("").status(), "not a Plait graph");
}

TEST(Binary, DamageGivesAnErrorOrAValidGraph) {
  const std::string bytes = value_or_throw(serialize(parse(kSample)));
  for (size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    std::string damaged = bytes;
    damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ (1 << (bit % 8)));
    const absl::StatusOr<Graph> graph = deserialize(damaged);
    EXPECT_NE(graph.status().code(), absl::StatusCode::kUnknown) << graph.status();
    if (graph.ok()) expect_identical(parse_text(to_text(*graph)), *graph);
  }
}

TEST(Binary, NamesWhatItDoesNotKnow) {
  const std::string bytes = value_or_throw(serialize(parse(kSample)));
  expect_error(deserialize("\x08\x02 not protobuf").status(), "format version 2");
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

  fs::path weights() const {
    for (const fs::path& file : fs::directory_iterator(folder_)) {
      if (file.extension() == ".safetensors") return file;
    }
    return {};
  }

  const fs::path folder_ = fs::path(testing::TempDir()) / "plait_io_test";
  const fs::path path_ = folder_ / GetParam();
};

INSTANTIATE_TEST_SUITE_P(AllForms, Files,
                         testing::Values("g.pb", "my \"g\".txt", "my \"g\".json", "g.pbtxt"),
                         [](const auto& test) {
                           return fs::path(test.param).extension().string().substr(1);
                         });

TEST_P(Files, LoadTellsTheFormByContent) {
  throw_if_error(save(parse(kSample), path_));
  EXPECT_EQ(read(path_) == kSample, path_.extension() == ".txt");
  EXPECT_EQ(count_files(), 1);
  fs::rename(path_, folder_ / "other");
  expect_identical(load(folder_ / "other"), parse(kSample));
}

TEST_P(Files, LargeConstantsGoBesideTheGraph) {
  throw_if_error(save(with_weights(1), path_, kSmallLimit));
  const std::string bytes = read(path_);
  const bool is_wordy = path_.extension() == ".json" || path_.extension() == ".pbtxt";
  EXPECT_LT(bytes.size(), is_wordy ? 9000 : 3000);
  const Graph loaded = value_or_throw(load(path_));
  expect_identical(loaded, with_weights(1));
  if (path_.extension() == ".txt") expect_error(parse_text(bytes).status(), "Read it with load");
  if (path_.extension() == ".pb") expect_error(deserialize(bytes).status(), "Read it with load");

  // Over the very file that it maps.
  throw_if_error(save(loaded, path_, kSmallLimit));
  EXPECT_TRUE(read(path_) == bytes);
  EXPECT_EQ(count_files(), 2);
}

TEST_P(Files, ASharedWeightIsStoredOnce) {
  GraphData graph;
  const Array weight = noise({f32, {1000}});
  add_constant(graph, weight);
  add_constant(graph, weight);
  throw_if_error(save(Graph(graph), path_, kSmallLimit));
  EXPECT_LT(fs::file_size(weights()), 5000);
  expect_identical(load(path_), Graph(graph));
}

TEST_P(Files, ASaveRemovesOnlyTheWeightsThatItReplaces) {
  throw_if_error(save(with_weights(1), path_, kSmallLimit));
  const absl::StatusOr<Graph> first = load(path_);
  throw_if_error(save(with_weights(2), path_, kSmallLimit));
  EXPECT_EQ(count_files(), 2);
  expect_identical(first, with_weights(1));

  fs::rename(path_, folder_ / "backup");
  throw_if_error(save(with_weights(3), path_, kSmallLimit));
  expect_identical(load(folder_ / "backup"), with_weights(2));
  expect_identical(load(path_), with_weights(3));
}

TEST_P(Files, AFailedSaveLeavesTheOldGraphWhole) {
  throw_if_error(save(with_weights(1), path_, kSmallLimit));
  GraphData next = with_weights(2).data();
  next.transforms.emplace_back(200000, 'x');

  // Like a full disk: first while the weights are written, then while the graph is.
  for (const rlim_t room : {1000, 100000}) {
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
    EXPECT_EQ(count_files(), 2);
  }
}

TEST_P(Files, RefusesDamagedOrMissingWeights) {
  throw_if_error(save(with_weights(1), path_, kSmallLimit));
  const fs::path file = weights();
  const std::string bytes = read(file);
  for (const size_t size : {size_t{0}, size_t{7}, size_t{100}, bytes.size() - 1}) {
    write(file, bytes.substr(0, size));
    expect_error(load(path_).status(), "truncated");
  }
  const std::array<const char*, 3> edits[] = {{"\"I32\"", "\"U32\"", "is u32[1025], not i32[1025]"},
                                              {"\"I32\"", "\"I16\"", "element type I16"},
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

TEST_P(Files, RefusesWeightsOutsideTheFolder) {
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
TEST_P(Files, LoadDoesNotReadWeights) {
  const std::string header =
      R"({"__metadata__":{},"w":{"dtype":"U8","shape":[68719476736],"data_offsets":[0,68719476736]}})";
  write(folder_ / "w", static_cast<char>(header.size()) + std::string(7, '\0') + header);
  fs::resize_file(folder_ / "w", 8 + header.size() + 68719476736);
  write(path_, R"(weights "w" graph { %w: u8[68719476736] = constant() {value=external("w")} })");
  const Graph graph = value_or_throw(load(path_));
  EXPECT_TRUE(verify(graph).ok());
  expect_error(serialize(graph).status(), "limit of 2 GiB");
}

}  // namespace
}  // namespace plait::internal
