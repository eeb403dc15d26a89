#include "plait/tests/oracle/examples.h"

namespace plait::test {

Mapping every_input_mapped(const Sample& sample) {
  Mapping mapping = {.batch = 2};
  mapping.axes.assign(sample.inputs.size(), 0);
  return mapping;
}

Arrays examples_of(const Sample& sample) {
  return inputs_of(vmapped(sample, every_input_mapped(sample)));
}

std::string array_name(const Sample& sample, const std::string& role, size_t index) {
  return sample.name + "/" + role + "." + std::to_string(index);
}

}  // namespace plait::test
