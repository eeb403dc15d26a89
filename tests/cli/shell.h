// A scratch folder, and a shell in it that has `plait` on its path.
#pragma once

#include <gmock/gmock.h>

#include <filesystem>
#include <string>
#include <vector>

#include "nlohmann/json.hpp"
#include "plait/tests/support/arrays.h"

namespace plait::test {

struct Outcome {
  int status = 0;
  std::string out;
  std::string err;
};

// The status, and for each of `parts` that the output has it: standard error if the status is 2.
::testing::AssertionResult gives(const Outcome& outcome, int status,
                                 const std::vector<std::string>& parts = {});

// The folder starts with model.txt and model.pb, which hold sum(relu(x @ w)). $NUMPY is the folder
// of files that NumPy wrote.
class Shell : public ::testing::Test {
 protected:
  Shell();
  ~Shell() override;

  Outcome run(const std::string& command) const;
  // With a terminal for standard output, which must not be given more than it can buffer.
  Outcome run_on_terminal(const std::string& command) const;
  // Standard output of a command that must succeed.
  std::string output_of(const std::string& command) const;
  // Throws unless that is strictly valid.
  nlohmann::json json_of(const std::string& command) const;

  std::string path(const std::string& name) const { return folder_ / name; }
  void write(const std::string& name, const std::string& bytes) const;
  std::string read(const std::string& name) const;
  Array array_in(const std::string& file, const std::string& name) const;

 private:
  std::filesystem::path folder_;
};

}  // namespace plait::test
