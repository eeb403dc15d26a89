#include "plait/debug/values/print.h"

#include <algorithm>
#include <ostream>

#include "plait/debug/values/elements.h"
#include "plait/graph/core/buffer.h"
#include "plait/graph/core/fail.h"

namespace plait {
namespace internal {
namespace {

class ArrayPrinter {
 public:
  ArrayPrinter(const Array& array, int64_t edge) : array_(array), edge_(edge) {}

  std::string print() {
    print_axis(0, 0);  // only to find the width
    if (array_.type().rank() < 2) width_ = 0;
    is_measured_ = true;
    return print_axis(0, 0);
  }

 private:
  std::string print_axis(size_t axis, int64_t offset) {
    const Shape& shape = array_.shape();
    if (axis == shape.size()) {
      const std::string element = format_element(array_, offset);
      if (!is_measured_) width_ = std::max(width_, element.size());
      return std::string(width_ - std::min(width_, element.size()), ' ') + element;
    }
    const size_t inner = shape.size() - axis - 1;
    const std::string comma =
        inner == 0 ? ", " : (inner == 1 ? ",\n" : ",\n\n") + std::string(axis + 1, ' ');
    std::string text = "[";
    for (int64_t i = 0; i < shape[axis]; ++i) {
      if (i > 0) text += comma;
      if (i == edge_ && shape[axis] - edge_ > edge_) {
        text += "..." + comma;
        i = shape[axis] - edge_;
      }
      text += print_axis(axis + 1, offset * shape[axis] + i);
    }
    return text + "]";
  }

  const Array& array_;
  int64_t edge_;
  size_t width_ = 0;
  bool is_measured_ = false;
};

std::string elements_as_text(const Array& array, const PrintOptions& options) {
  const int64_t count = array.type().num_elements();
  if (count == 0) return "[]";
  if (count <= options.max_elements) return ArrayPrinter(array, INT64_MAX).print();
  return ArrayPrinter(array, std::max<int64_t>(options.edge, 1)).print() + "\n" +
         summarize_elements(array);
}

}  // namespace
}  // namespace internal

std::string to_text(const Array& array, const PrintOptions& options) {
  const absl::StatusOr<std::string> text = internal::guarded(
      [&] { return internal::elements_as_text(internal::on_host(array), options); });
  if (!text.ok())
    return absl::StrCat(to_string(array.type()), " that cannot be read: ", text.status().message());
  return absl::StrCat(to_string(array.type()), text->find('\n') == std::string::npos ? " " : "\n",
                      *text);
}

std::ostream& operator<<(std::ostream& out, const Array& array) { return out << to_text(array); }

}  // namespace plait
