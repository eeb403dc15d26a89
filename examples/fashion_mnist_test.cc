#include "plait/examples/fashion_mnist.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <zlib.h>

#include <fstream>

namespace fashion_mnist {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

constexpr char kImages[] = "train-images-idx3-ubyte.gz";
constexpr char kLabels[] = "train-labels-idx1-ubyte";

std::string idx(const std::vector<uint32_t>& header, const std::string& data) {
  std::string bytes;
  for (const uint32_t word : header) {
    for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(word >> shift);
  }
  return bytes + data;
}

// Starts with two examples: gzipped images and plain labels.
class FashionMnistTest : public testing::Test {
 protected:
  void SetUp() override {
    fs::create_directories(folder_);
    write_images(idx({0x803, 2, 28, 28}, std::string(kPixels, 1) + std::string(kPixels, 2)));
    write_labels(idx({0x801, 2}, {3, 9}));
  }
  void TearDown() override { fs::remove_all(folder_); }

  void write_images(const std::string& bytes) const {
    gzFile file = gzopen((folder_ / kImages).c_str(), "wb");
    gzwrite(file, bytes.data(), bytes.size());
    gzclose(file);
  }
  void write_labels(const std::string& bytes) const { std::ofstream(folder_ / kLabels) << bytes; }
  std::string error() const { return std::string(read(folder_, "train").status().message()); }

  const fs::path folder_ = fs::path(testing::TempDir()) / "fashion_mnist";
};

TEST_F(FashionMnistTest, ReadsGzippedAndPlainFiles) {
  const absl::StatusOr<Dataset> data = read(folder_, "train");
  ASSERT_TRUE(data.ok()) << data.status();
  EXPECT_THAT(data->labels, testing::ElementsAre(3, 9));
  ASSERT_EQ(data->images.size(), 2 * kPixels);
  EXPECT_EQ(data->images[kPixels - 1], 1);
  EXPECT_EQ(data->images[kPixels], 2);
}

TEST_F(FashionMnistTest, NamesAFileThatIsCutShortOrMissing) {
  fs::resize_file(folder_ / kImages, fs::file_size(folder_ / kImages) - 6);
  EXPECT_THAT(error(), HasSubstr("ubyte.gz: unexpected end of file"));
  fs::remove(folder_ / kImages);
  EXPECT_THAT(error(), HasSubstr("ubyte.gz: No such file"));
}

TEST_F(FashionMnistTest, RejectsWrongHeaders) {
  write_images("<html>Not found</html>");
  EXPECT_THAT(error(), HasSubstr("is not an IDX file"));
  write_images(idx({0x803, 2, 32, 32}, ""));
  EXPECT_THAT(error(), HasSubstr("has size 32 on axis 1, not 28"));
  write_images(idx({0x803, 0, 28, 28}, ""));
  EXPECT_THAT(error(), HasSubstr("holds no examples"));
  write_images(idx({0x803, 0xffffffff, 28, 28}, "abc"));
  EXPECT_THAT(error(), HasSubstr("has 3 bytes of data"));
}

TEST_F(FashionMnistTest, RejectsLabelsThatDoNotFit) {
  write_labels(idx({0x801, 3}, {1, 2, 3}));
  EXPECT_THAT(error(), HasSubstr("2 images but 3 labels"));
  write_labels(idx({0x801, 2}, {1, 10}));
  EXPECT_THAT(error(), HasSubstr("the label 10"));
}

}  // namespace
}  // namespace fashion_mnist
