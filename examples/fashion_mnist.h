// Reads Fashion-MNIST, or any data set in MNIST's IDX files.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace fashion_mnist {

inline constexpr int64_t kSide = 28;
inline constexpr int64_t kPixels = kSide * kSide;
inline constexpr int64_t kClasses = 10;

struct Dataset {
  std::vector<uint8_t> images;  // kPixels for each label, row by row
  std::vector<uint8_t> labels;  // below kClasses

  int64_t size() const { return std::ssize(labels); }
};

// `split` is "train" or "t10k". The files may be gzipped. The result is never empty.
absl::StatusOr<Dataset> read(const std::filesystem::path& folder, const std::string& split);

}  // namespace fashion_mnist
