#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

#include "plait/graph/io/file.h"

namespace plait::internal {

// A new folder that only this user can open. It is removed with all that is in it.
class TemporaryFolder {
 public:
  TemporaryFolder() : path_(std::filesystem::temp_directory_path() / "plait-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) fail_to("make the folder", path_);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace plait::internal
