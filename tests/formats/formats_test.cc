// Files that earlier releases wrote still open, and still compute what they did. If this fails,
// mend the reader or add a migration. Never write the files again.
#include <gtest/gtest.h>

#include <map>
#include <string>

#include "plait/plait.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"

namespace plait::test {
namespace {

void expect_as_recorded(const std::string& stem, const std::string& form) {
  SCOPED_TRACE(stem + form);
  const Graph graph = value_of(load(stem + form));
  const std::map<std::string, Array> values = value_of(load_arrays(stem + "_values.safetensors"));
  const auto recorded = [&](const std::vector<NamedType>& names) {
    Arrays arrays;
    for (const NamedType& named : names) arrays.push_back(values.at(named.name));
    return arrays;
  };
  ASSERT_EQ(graph.inputs().size() + graph.outputs().size(), values.size());
  EXPECT_TRUE(is_close(run_reference(graph, recorded(graph.inputs())), recorded(graph.outputs())));
  EXPECT_EQ(to_text(graph), to_text(value_of(load(stem + ".pb"))));
}

TEST(Version1, EveryOpKeepsItsMeaning) {
  for (const char* form : {".pb", ".txt"}) {
    expect_as_recorded("tests/formats/version1/every_op", form);
  }
}

TEST(Version1, EveryFormOpensWithItsWeights) {
  for (const char* form : {".pb", ".txt", ".json", ".pbtxt"}) {
    expect_as_recorded("tests/formats/version1/layer", form);
  }
}

}  // namespace
}  // namespace plait::test
