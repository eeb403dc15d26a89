#pragma once

#include "plait/graph/core/type.h"

namespace plait::internal {

// The fill of a node whose first result has this type. Half types are warm and wide floats blue,
// which colour-blind readers can tell apart.
constexpr const char* color_of(DType dtype) {
  switch (dtype) {
    case f64:
      return "#9fbcf0";
    case f32:
      return "#cfe4fb";
    case f16:
      return "#ffd3a1";
    case bf16:
      return "#fbeb9c";
    case i64:
      return "#b4e0c4";
    case i32:
      return "#d9f2dc";
    case i16:
      return "#c5ece8";
    case i8:
      return "#e3f0b8";
    case u32:
      return "#d9cdf3";
    case u8:
      return "#f3d5ea";
    case boolean:
      break;
  }
  return "#e1e3e7";
}

}  // namespace plait::internal
