#include "plait/tests/stablehlo/cases.h"

#include <map>

#include "plait/plait.h"
#include "plait/tests/laws/variants.h"
#include "plait/tests/support/backends.h"

namespace plait::test {
namespace {

Samples variants_of(const Sample& sample, const std::string& variant) {
  if (sample.large != (variant == "large")) return {};
  if (variant == "large") return {sample, derivative_of(in_dtype(sample, bf16))};
  if (variant == "derivative") return {derivative_of(sample)};
  if (variant == "per_sample") return {per_sample_gradient_of(sample, bf16)};
  if (variant == "vmap") {
    Mapping all = {.batch = 3};
    all.axes.assign(sample.inputs.size(), 0);
    const Sample of_three = derivative_of(vmapped(sample, all));
    all.batch = 0;
    return {vmapped(of_three, per_sample_mapping(of_three)), derivative_of(vmapped(sample, all))};
  }
  const std::map<std::string, DType> dtypes = {
      {"f32", f32}, {"f64", f64}, {"f16", f16}, {"bf16", bf16}};
  return {in_dtype(sample, dtypes.at(variant))};
}

}  // namespace

Batches sample_cases(const std::string& variant) {
  constexpr size_t kCasesInAModule = 24;
  Batches batches(1);
  for (const Sample& sample : all_samples()) {
    if (sample.has_custom_call()) continue;
    for (const Sample& form : variants_of(sample, variant)) {
      if (batches.back().size() == kCasesInAModule) batches.emplace_back();
      batches.back().push_back({.trial = trial_of(form), .terms_are_near_one = !sample.large});
    }
  }
  return batches;
}

Batches split_convolution_cases() {
  const Function layer = [](const Tensors& in) -> Tensors {
    return {conv2d(in[0], in[1], in[2], {.stride = 2})};
  };
  const Arrays inputs = {random_array({f32, {20, 16, 50, 100}}, 1),
                         random_array({f32, {33, 16, 3, 3}}, 2), random_array({f32, {33}}, 3)};
  Batches batches;
  for (const DType half : {f16, bf16}) {
    const VjpGraphs passes = value_of(vjp(value_of(capture(autocast(layer, half), inputs))));
    const Arrays outputs = run_reference(passes.forward, inputs);
    const Arrays handed_over = {outputs[1], outputs[2], random_array(outputs[0].type(), 4)};
    batches.push_back({{.trial = {"forward", passes.forward, inputs}, .expected = outputs}});
    batches.push_back({{.trial = {"backward", passes.backward, handed_over}}});
  }
  return batches;
}

}  // namespace plait::test
