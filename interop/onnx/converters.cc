#include "plait/interop/onnx/converters.h"

#include <algorithm>

namespace plait::internal::onnx {
namespace {

Converters collect_converters() {
  Converters all;
  for (const Converters& group :
       {activation_converters(), arithmetic_converters(), attention_converters(),
        control_converters(), creation_converters(), fourier_converters(), indexing_converters(),
        normalization_converters(), product_converters(), recurrent_converters(),
        reduction_converters(), resize_converters(), sampling_converters(), sequence_converters(),
        shape_converters(), window_converters()}) {
    all.insert(all.end(), group.begin(), group.end());
  }
  std::ranges::sort(all, {}, &Converter::op);
  return all;
}

}  // namespace

const Converters& all_converters() {
  static const auto* const all = new Converters(collect_converters());
  return *all;
}

const Converter* find_converter(std::string_view op) {
  const Converters& all = all_converters();
  const auto found = std::ranges::lower_bound(all, op, {}, &Converter::op);
  return found != all.end() && found->op == op ? &*found : nullptr;
}

}  // namespace plait::internal::onnx
