// The files in numpy/ are NumPy's own. numpy/write.py wrote them.
#include "plait/graph/io/array_files.h"

#include <sys/resource.h>
#include <sys/stat.h>

#include <cmath>
#include <csignal>
#include <filesystem>
#include <numeric>

#include "absl/strings/str_replace.h"
#include "plait/graph/core/buffer.h"
#include "plait/graph/core/element.h"
#include "plait/graph/io/array_forms.h"
#include "plait/graph/io/npy.h"
#include "plait/graph/io/zip.h"
#include "plait/tests/io/sample.h"
#include "plait/tests/io/scratch.h"

namespace plait::internal {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

std::string fixture(const std::string& name) { return "tests/io/numpy/" + name; }

Array array_of(const TensorType& type, const std::vector<double>& values) {
  return value_or_throw(Array::from_values(type, values));
}

Array cube() {
  std::vector<double> values(24);
  std::iota(values.begin(), values.end(), 0);
  return array_of({f32, {2, 3, 4}}, values);
}

NamedArrays mixed() {
  return {{"cube", cube()},
          {"fortran", cube()},
          {"f64", array_of({f64, {3}}, {0.5, -2, INFINITY})},
          {"f16", array_of({f16, {3}}, {0.5, -2, INFINITY})},
          {"i64", value_or_throw(Array::from_values({i64, {2}}, Ints{-(int64_t{1} << 62) - 1, 7}))},
          {"i32", array_of({i32, {2}}, {-70000, 7})},
          {"u32", array_of({u32, {2}}, {4294967295, 7})},
          {"u8", array_of({u8, {2}}, {255, 7})},
          {"bool", array_of({boolean, {2, 2}}, {1, 0, 1, 1})},
          {"scalar", array_of({f64, {}}, {2.5})},
          {"empty", array_of({f32, {0, 3}}, {})},
          {"layer/größe.0", array_of({i32, {1}}, {1})}};
}

void expect_arrays(const absl::StatusOr<NamedArrays>& actual, const NamedArrays& expected) {
  ASSERT_TRUE(actual.ok()) << actual.status();
  ASSERT_EQ(actual->size(), expected.size());
  for (const auto& [name, array] : expected) {
    ASSERT_TRUE(actual->contains(name)) << name;
    EXPECT_TRUE(same_bits(actual->at(name), array)) << name;
  }
}

absl::StatusOr<NamedArrays> decode(const std::string& bytes) {
  return guarded([&] { return decode_arrays(bytes, "x"); });
}

std::string npy_with_header(const std::string& header, const std::string& data) {
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + data;
}

std::string safetensors_with_header(const std::string& header, size_t data_bytes) {
  return static_cast<char>(header.size()) + std::string(7, '\0') + header +
         std::string(data_bytes, '\0');
}

TEST(Numpy, EveryLayoutOfAnArrayReadsAlike) {
  for (const std::string name : {"cube", "fortran", "big_endian", "version2", "version3"}) {
    expect_arrays(load_arrays(fixture(name + ".npy")), {{name, cube()}});
  }
}

TEST(Numpy, EveryKindOfArchiveReadsAlike) {
  for (const std::string name : {"mixed", "compressed", "zip64", "streamed"}) {
    SCOPED_TRACE(name);
    expect_arrays(load_arrays(fixture(name + ".npz")), mixed());
  }
  expect_arrays(load_arrays(fixture("nothing.npz")), {});
}

TEST(Numpy, NarrowIntegersKeepTheirSigns) {
  expect_arrays(load_arrays(fixture("int16.npy")), {{"int16", array_of({i16, {2}}, {0, 0})}});
  expect_arrays(
      decode(npy_with_header("{'descr':'>i2','fortran_order':False,'shape':(1,)}", "\xfe\x01")),
      {{"x", array_of({i16, {1}}, {-511})}});
  expect_arrays(
      decode(npy_with_header("{'descr':'|i1','fortran_order':False,'shape':(1,)}", "\xfe")),
      {{"x", array_of({i8, {1}}, {-2})}});
}

TEST(Numpy, WhatPlaitLacksIsRefusedByName) {
  expect_error(
      decode(npy_with_header("{'descr':'<u2','fortran_order':False,'shape':(1,)}", "12")).status(),
      "it has the element type uint16");
  expect_error(load_arrays(fixture("complex.npy")).status(), "complex64, which Plait lacks");
  expect_error(load_arrays(fixture("strings.npy")).status(), "string, which Plait lacks");
  expect_error(load_arrays(fixture("structured.npy")).status(), "structured");
  expect_error(load_arrays(fixture("objects.npz")).status(), "\"config\": it holds pickled");
  expect_error(load_arrays(fixture("pickle.bin")).status(), "it is a pickle");
  expect_error(load_arrays(fixture("write.py")).status(), "not a safetensors, .npy or .npz");
}

TEST(Numpy, HeadersOfOtherWriters) {
  expect_arrays(
      decode(npy_with_header(R"({"shape":(3L,),"fortran_order":False,"descr":"b1"})", "\2\0\1"s)),
      {{"x", array_of({boolean, {3}}, {1, 0, 1})}});
}

TEST(Numpy, AHeaderThatLiesIsRefused) {
  const auto with_shape = [](const std::string& shape) {
    return decode(
               npy_with_header("{'descr': '<f4', 'fortran_order': False, " + shape + "}", "1234"))
        .status();
  };
  EXPECT_TRUE(with_shape("'shape': ()").ok());
  expect_error(with_shape("'shape': (1000000000000000,)"), "4000000000000000 bytes, but 4 follow");
  expect_error(with_shape("'shape': (4294967296, 4294967296)"), "too large");
  expect_error(with_shape("'shape': (0,)"), "0 bytes, but 4 follow");
  expect_error(with_shape("'shape': (-1,)"), "malformed");
  expect_error(with_shape("'shape': (), 'shape': ()"), "malformed");
  expect_error(with_shape(""), "malformed");
}

TEST(Numpy, ADamagedArchiveNeverGivesOtherArrays) {
  for (const std::string name : {"mixed.npz", "zip64.npz"}) {
    const std::string bytes = read_file(fixture(name));
    for (size_t at = 0; at < bytes.size(); ++at) {
      std::string damaged = bytes;
      damaged[at] = static_cast<char>(~damaged[at]);
      const absl::StatusOr<NamedArrays> arrays = decode(damaged);
      SCOPED_TRACE(absl::StrCat(name, " at ", at));
      if (arrays.ok()) {
        expect_arrays(arrays, mixed());
      } else {
        EXPECT_EQ(arrays.status().code(), absl::StatusCode::kInvalidArgument);
      }
    }
  }
}

TEST(Safetensors, EveryByteBelongsToOneTensor) {
  const auto entry = [](const char* name, int begin) {
    return absl::StrCat("\"", name, R"(":{"dtype":"U8","shape":[4],"data_offsets":[)", begin, ",",
                        begin + 4, "]}");
  };
  const auto status = [](const std::string& entries, size_t data_bytes) {
    return decode(safetensors_with_header("{" + entries + "}", data_bytes)).status();
  };
  EXPECT_TRUE(status(entry("a", 4) + "," + entry("b", 0) + R"(,"__metadata__":{})", 8).ok());
  expect_error(status(entry("a", 0) + "," + entry("b", 0), 4), "does not start where");
  expect_error(status(entry("a", 0) + "," + entry("a", 4), 8), "has \"a\" twice");
  expect_error(status(entry("a", 0), 5), "1 bytes after its last tensor");
  expect_error(status(absl::StrReplaceAll(entry("a", 0), {{"U8", "F8_E5M2"}}), 4),
               "F8_E5M2, which Plait lacks");
}

TEST(Entries, OneThatPlaitLacksIsAnErrorOnlyToUse) {
  ZipWriter zip;
  zip.add("q.npy", npy_with_header("{'descr':'<u2','fortran_order':False,'shape':(2,)}", ""),
          "1234");
  zip.add("x.npy", npy_header({u8, {4}}), std::string_view("\0\0\0\0", 4));
  const std::string safetensors =
      safetensors_with_header(R"({"q":{"dtype":"U16","shape":[2],"data_offsets":[0,4]},)"
                              R"("x":{"dtype":"U8","shape":[4],"data_offsets":[4,8]}})",
                              8);
  const ScratchFolder folder;
  for (const std::string& bytes : {safetensors, std::move(zip).finish().joined()}) {
    const NamedArrays arrays = value_or_throw(decode(bytes));
    EXPECT_TRUE(same_bits(arrays.at("x"), array_of({u8, {4}}, {0, 0, 0, 0})));
    expect_error(arrays.at("q").to_vector<float>().status(), "16, which Plait lacks");
    expect_error(save_arrays(arrays, folder.path() / "again.npz"), "\"q\"");
  }
}

TEST(Shards, AnIndexGivesTheArraysOfAllItsFiles) {
  const ScratchFolder folder;
  const NamedArrays first = {{"h.0", noise({f32, {3}}, 1)}, {"h.1", noise({bf16, {2}}, 2)}};
  NamedArrays all = {{"h.10", noise({i64, {5}}, 3)}};
  throw_if_error(save_arrays(first, folder.path() / "m-1.safetensors"));
  throw_if_error(save_arrays(all, folder.path() / "m-2.safetensors"));
  all.insert(first.begin(), first.end());
  const auto index_with = [&](const std::string& last) {
    return folder.write("m.safetensors.index.json", R"({"metadata": {"total_size": 56},
        "weight_map": {"h.0": "m-1.safetensors", "h.1": "m-1.safetensors", )" +
                                                        last + "}}");
  };
  expect_error(load_arrays(index_with(R"("h.2": "m-2.safetensors")")).status(), "has no \"h.2\"");
  expect_error(load_arrays(index_with(R"("h.10": "m-3.safetensors")")).status(), "No such file");
  expect_error(load_arrays(index_with(R"("h.10": "../m-2.safetensors")")).status(), "own folder");
  folder.write("pointer", kLfsPointer);
  expect_error(load_arrays(index_with(R"("h.10": "pointer")")).status(), "Git LFS pointer");
  expect_error(load_arrays(folder.path() / "pointer").status(), "Git LFS pointer");
  expect_error(load_arrays(folder.write("config.json", "{}")).status(), "no \"weight_map\"");

  const std::string index = index_with(R"("h.10": "m-2.safetensors")");
  expect_arrays(load_arrays(index), all);
  add_to_download_cache(folder.path() / "hub", folder.path() / "m-1.safetensors");
  add_to_download_cache(folder.path() / "hub", folder.path() / "m-2.safetensors");
  expect_arrays(load_arrays(add_to_download_cache(folder.path() / "hub", index)), all);
}

TEST(Shards, ASlipInTheIndexHasItsPlace) {
  expect_error(decode("{\"weight_map\": {\n\"x\": \"a\",\n}}").status(),
               "3:1: the index of the checkpoint is not valid JSON");
  expect_error(decode("\xff\xfe{\0\n\0"s).status(), "UTF-16");
}

TEST(Numpy, AnArchiveThatTheFinderMadeOpens) {
  const Array array = cube();
  ZipWriter zip;
  zip.add("x.npy", npy_header(array.type()), bytes_of(array));
  zip.add("__MACOSX/._x.npy", "\0\5\26\7"s, "");
  expect_arrays(decode(std::move(zip).finish().joined()), {{"x", array}});
}

TEST(Numpy, AnArrayInFortranOrderMayBeLong) {
  std::string bytes;
  std::vector<uint8_t> expected(3 * 5000);
  for (int i = 0; i < 3 * 5000; ++i) {
    bytes += static_cast<char>(i % 251);
    expected[i % 3 * 5000 + i / 3] = i % 251;
  }
  expect_arrays(
      decode(npy_with_header("{'descr':'u1','fortran_order':True,'shape':(3,5000)}", bytes)),
      {{"x", value_or_throw(Array::from_values({u8, {3, 5000}}, expected))}});
}

class ArrayFiles : public testing::Test {
 protected:
  ArrayFiles() {
    fs::remove_all(folder_);
    fs::create_directories(folder_);
  }
  std::string path(const std::string& name) const { return folder_ / name; }
  auto count_files() const { return std::distance(fs::directory_iterator(folder_), {}); }

  const fs::path folder_ = fs::path(testing::TempDir()) / "plait_array_files_test";
};

TEST_F(ArrayFiles, WhatIsSavedLoadsBitForBit) {
  NamedArrays arrays = mixed();
  for (const DType dtype : kAllDTypes) arrays["noise " + to_string(dtype)] = noise({dtype, {5, 7}});
  throw_if_error(save_arrays(arrays, path("a.safetensors")));
  expect_arrays(load_arrays(path("a.safetensors")), arrays);
  arrays.erase("noise bf16");
  throw_if_error(save_arrays(arrays, path("a.npz")));
  expect_arrays(load_arrays(path("a.npz")), arrays);
  for (const auto& [name, array] : arrays) {
    throw_if_error(save_arrays({{name, array}}, path("one.npy")));
    expect_arrays(load_arrays(path("one.npy")), {{"one", array}});
  }
}

TEST_F(ArrayFiles, SavesTheBytesThatNumpyDoes) {
  throw_if_error(save_arrays({{"x", cube()}}, path("x.npy")));
  EXPECT_EQ(read_file(path("x.npy")), read_file(fixture("cube.npy")));
  throw_if_error(save_arrays({}, path("x.npz")));
  EXPECT_EQ(read_file(path("x.npz")), read_file(fixture("nothing.npz")));
}

TEST_F(ArrayFiles, ATruncatedFileIsRefused) {
  throw_if_error(save_arrays(mixed(), path("a.safetensors")));
  for (const std::string& file :
       {path("a.safetensors"), fixture("version3.npy"), fixture("zip64.npz")}) {
    const std::string bytes = read_file(file);
    for (size_t size = 1; size < bytes.size(); ++size) {
      expect_error(decode(bytes.substr(0, size)).status(), "truncated");
    }
  }
  expect_error(decode("").status(), "empty");
}

TEST_F(ArrayFiles, LoadedArraysAreTheCallersOwn) {
  throw_if_error(save_arrays({{"x", cube()}}, path("a.safetensors")));
  Array x = value_or_throw(load_arrays(path("a.safetensors"))).at("x");
  fs::resize_file(path("a.safetensors"), 0);
  EXPECT_TRUE(same_bits(x, cube()));
  EXPECT_TRUE(x.copy_from(noise(x.type())).ok());
}

TEST_F(ArrayFiles, WhatAFormatCannotHoldIsRefused) {
  const Array half = noise({bf16, {2}});
  expect_error(save_arrays({{"w", half}}, path("a.npy")), "\"w\" is bf16, which NumPy lacks");
  expect_error(save_arrays({{"w", half}}, path("a.npz")), "\"w\" is bf16, which NumPy lacks");
  expect_error(save_arrays(mixed(), path("a.npy")), "holds one array, not 12");
  expect_error(save_arrays(mixed(), path("a.bin")), "must end in .safetensors, .npz or .npy");
  expect_error(save_arrays({{"\xff", half}}, path("a.safetensors")), "not UTF-8");
  expect_error(save_arrays({{"__metadata__", half}}, path("a.safetensors")), "does not allow");
  expect_error(save_arrays({{"a\0b"s, cube()}}, path("a.npz")), "does not allow");
  EXPECT_EQ(count_files(), 0);
  ASSERT_EQ(mkfifo(path("pipe.npz").c_str(), 0600), 0);
  expect_error(save_arrays(mixed(), path("pipe.npz")), "not a regular file");
}

TEST_F(ArrayFiles, AFailedSaveLeavesTheOldFile) {
  throw_if_error(save_arrays(mixed(), path("a.npz")));
  rlimit old{};
  getrlimit(RLIMIT_FSIZE, &old);
  const rlimit small{.rlim_cur = 1000, .rlim_max = old.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const absl::Status status = save_arrays({{"x", noise({f32, {1000}})}}, path("a.npz"));
  setrlimit(RLIMIT_FSIZE, &old);
  expect_error(status, "cannot write");
  expect_arrays(load_arrays(path("a.npz")), mixed());
  EXPECT_EQ(count_files(), 1);
}

}  // namespace
}  // namespace plait::internal
