#include "plait/tests/fuzz/mutations.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "google/protobuf/unknown_field_set.h"

namespace plait::internal::fuzz {
namespace {

using google::protobuf::UnknownField;
using google::protobuf::UnknownFieldSet;

int64_t edge_value(std::minstd_rand& random) {
  constexpr auto kEdges =
      std::to_array<int64_t>({0, 1, 2, 3, -1, -2, 65, 1 << 20, 1 << 30, INT32_MAX, int64_t{1} << 32,
                              int64_t{1} << 56, int64_t{1} << 62, INT64_MAX, INT64_MIN});
  return kEdges.at(random() % kEdges.size());
}

bool mutate_header(std::string& file, size_t length_offset, std::minstd_rand& random) {
  const size_t before = file.size();
  uint16_t length = 0;
  if (!mutate_number(file, random) || file.size() < length_offset + sizeof(length)) return false;
  std::memcpy(&length, &file[length_offset], sizeof(length));
  length += file.size() - before;
  std::memcpy(&file[length_offset], &length, sizeof(length));
  return true;
}

// Takes `bytes` for the elements of an i64 tensor.
bool mutate_element(std::string& bytes, std::minstd_rand& random) {
  const int64_t value = edge_value(random);
  if (bytes.empty() || bytes.size() % sizeof(value) != 0) return false;
  const size_t index = random() % (bytes.size() / sizeof(value));
  std::memcpy(&bytes[index * sizeof(value)], &value, sizeof(value));
  return true;
}

}  // namespace

bool mutate_number(std::string& text, std::minstd_rand& random) {
  constexpr const char* kDigits = "0123456789";
  constexpr std::array kNotI64 = {"18446744073709551615", "1e308", "nan"};
  const size_t start = text.find_first_of(kDigits, random() % (text.size() + 1));
  if (start == std::string::npos) return false;
  const size_t end = std::min(text.find_first_not_of(kDigits, start), text.size());
  text.replace(start, end - start,
               random() % 8 == 0 ? kNotI64.at(random() % kNotI64.size())
                                 : std::to_string(edge_value(random)));
  return true;
}

bool mutate_safetensors_header(std::string& file, std::minstd_rand& random) {
  return mutate_header(file, 0, random);
}

bool mutate_npy_header(std::string& file, std::minstd_rand& random) {
  return mutate_header(file, 8, random);
}

bool mutate_field(std::string& message, std::minstd_rand& random) {
  UnknownFieldSet fields;
  if (!fields.ParseFromString(message) || fields.empty()) return false;
  // The longer of two, since the graph is one field among several short ones.
  const auto pick = [&] { return static_cast<int>(random() % fields.field_count()); };
  const auto size_of = [&](int index) {
    const UnknownField& field = fields.field(index);
    const bool has_bytes = field.type() == UnknownField::TYPE_LENGTH_DELIMITED;
    return has_bytes ? field.length_delimited().size() : 16;
  };
  const int index = std::ranges::max({pick(), pick()}, {}, size_of);
  UnknownField& field = *fields.mutable_field(index);
  const auto choice = random() % 16;
  if (choice == 0) {
    fields.DeleteSubrange(index, 1);
  } else if (choice == 1) {
    fields.AddField(UnknownField(field));
  } else if (field.type() == UnknownField::TYPE_VARINT) {
    field.set_varint(edge_value(random));
  } else if (field.type() == UnknownField::TYPE_FIXED32) {
    constexpr std::array kFloatBits = {0U, 0xbf800000U, 0x7f7fffffU, 0x7f800000U, 0x7fc00000U};
    field.set_fixed32(kFloatBits.at(random() % kFloatBits.size()));
  } else if (field.type() != UnknownField::TYPE_LENGTH_DELIMITED ||
             !(mutate_field(*field.mutable_length_delimited(), random) ||
               mutate_element(*field.mutable_length_delimited(), random))) {
    return false;
  }
  return fields.SerializeToString(&message);
}

}  // namespace plait::internal::fuzz
