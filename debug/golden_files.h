// Comparing a value with a golden file, for GoogleTest and for pytest.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "plait/debug/values/compare.h"
#include "plait/graph/graph.h"

namespace plait::internal {

// It refers to the value that it was made of.
struct GoldenSubject {
  // How the value differs from the file, or "". Throws if the file cannot be read.
  std::function<std::string(const std::string& file)> compare;
  std::function<void(const std::string& file)> write;
};

GoldenSubject golden_subject(const Graph& graph);
GoldenSubject golden_subject(std::string_view text);
// One array without a name matches the only one in the file.
GoldenSubject golden_subject(const std::map<std::string, Array>& arrays,
                             const CompareOptions& tolerance);

// Why the file does not hold the subject, as the end of a sentence that names it. Or else "".
std::string find_golden_mismatch(const std::string& file, const GoldenSubject& subject);

// Makes the file hold the subject. Returns why it did not, or "".
std::string update_golden(const std::string& file, const GoldenSubject& subject);

// By PLAIT_UPDATE_GOLDEN.
bool is_update_requested();

}  // namespace plait::internal
